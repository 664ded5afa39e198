"""Finds the custom sources that conftest files and installed plugins offer."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import pluggy

from pytest_perfidious.counters.catalogue import ENGINES, Catalogue, get_engine
from pytest_perfidious.counters.source import Source

if TYPE_CHECKING:
    from pytest_perfidious.sources.counter_source import CounterSource

HOOK = "pytest_perfidious_sources"


def load_sources(manager: pluggy.PluginManager) -> list[Source]:
    """The sources of the plugins loaded so far. Raises `SettingError` if names clash."""
    hook = getattr(manager.hook, HOOK, None)
    plugins = {impl.plugin_name: impl.plugin for impl in hook.get_hookimpls()} if hook else {}
    if not plugins:
        return []
    # Most runs have no custom source, and need none of these.
    from pytest_perfidious.sources.adapter import FailedHook
    from pytest_perfidious.sources.directory import register
    from pytest_perfidious.sources.guard import SourceFault, guarded

    offered: dict[int, tuple[str, CounterSource]] = {}
    failed: list[Source] = []
    for name, plugin in plugins.items():
        # One plugin at a time, so that a failure has a name and leaves the others alone.
        alone = manager.subset_hook_caller(HOOK, [p for p in plugins.values() if p is not plugin])
        call = partial(_call, alone, manager.get_plugin("pytestconfig"))
        try:
            for source in guarded(f"{HOOK} in {name}", call):
                offered.setdefault(id(source), (name, source))
        except SourceFault as fault:
            failed.append(FailedHook(name, str(fault)))
    first, *others = map(get_engine, ENGINES)
    return register(list(offered.values()), [*Catalogue(first).sources(), *others]) + failed


def _call(hook: pluggy.HookCaller, config: object) -> list[CounterSource]:
    from pytest_perfidious.sources.counter_source import CounterSource

    sources = []
    for result in hook(config=config):
        sources += [result] if isinstance(result, CounterSource) else list(result)
    for source in sources:
        if not isinstance(source, CounterSource):
            raise TypeError(f"{source!r} is not a CounterSource")
        if not hasattr(source, "counters"):
            raise TypeError(f"{type(source).__name__}.__init__ must call super().__init__(name)")
    return sources
