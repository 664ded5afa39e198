"""Sets a run up: chooses the engine, and registers the plugins that this process needs."""

from __future__ import annotations

import pytest

from pytest_perfidious.counters.catalogue import ENGINES, choose_engine, get_engine
from pytest_perfidious.counters.source import Engine
from pytest_perfidious.gate.baselines import Baselines, engines_with_baselines
from pytest_perfidious.gate.environment import Environment
from pytest_perfidious.session.settings import Settings, check_for_measuring, read_settings
from pytest_perfidious.session.usage import usage_errors


def start(config: pytest.Config, measuring: bool, handles: bool) -> None:
    with usage_errors(config):
        settings = read_settings(config)
        if measuring:
            _start_measuring(config, settings)
        elif any(value for name, value in vars(config.option).items() if name.startswith("perf_")):
            config.pluginmanager.register(_Idle())
        if handles:
            from pytest_perfidious.session.handles import HandlesPlugin

            config.pluginmanager.register(HandlesPlugin(config))


class _Idle:
    def pytest_report_header(self) -> str:
        return "perf: not measuring, since the options given only configure. Add --perf."


def _start_measuring(config: pytest.Config, settings: Settings) -> None:
    orders = getattr(config, "workerinput", {}).get("perfidious")
    if orders:
        engine = choose_engine(orders["engine"])
        baselines = Baselines.from_snapshot(orders["baselines"], _environment(engine))
    else:
        engine = _choose_engine(settings)
        check_for_measuring(settings, config)
        baselines = Baselines(settings.baselines, _environment(engine))

    # These need the native code, which only a machine that has an engine is sure to have.
    from pytest_perfidious.measuring.peers import PeerFixtures
    from pytest_perfidious.session.conclusion import Conclusion
    from pytest_perfidious.session.gating import Gating
    from pytest_perfidious.session.inventory import Inventory
    from pytest_perfidious.session.workers import Controller, Worker

    commit = orders["commit"] if orders else None
    if settings.against is not None and not orders:
        from pytest_perfidious.session.revision import resolve_revision

        commit = resolve_revision(config.rootpath, settings.against)
    register = config.pluginmanager.register
    inventory = Inventory(config)
    register(PeerFixtures())
    register(inventory)
    distributes = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    if distributes and not orders and not config.option.collectonly:
        register(Controller(baselines, commit, inventory))
    else:
        gating = Gating(config, settings, engine, baselines, commit, inventory)
        register(gating)
        if orders:
            register(Worker(config, gating, inventory))
    if not orders:
        register(Conclusion(config, settings, baselines, inventory))


def _choose_engine(settings: Settings) -> Engine:
    preferred: list[str] = []
    if settings.engine == "auto" and settings.against is None:
        engines = map(get_engine, ENGINES)
        here = (_environment(engine) for engine in engines if engine.unavailable() is None)
        preferred = engines_with_baselines(settings.baselines, here)
    return choose_engine(settings.engine, preferred)


def _environment(engine: Engine) -> Environment:
    return Environment.current(engine.name, engine.identity())
