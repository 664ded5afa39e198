"""Runs one pass of one test, in the fork that was made for it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NoReturn

import pytest

from pytest_perfidious.counters.source import Source
from pytest_perfidious.measuring import steadying
from pytest_perfidious.measuring.imports import leave_out_loading
from pytest_perfidious.measuring.marks import wide_fixtures
from pytest_perfidious.measuring.meters import CountingMeter, counted_body, install_meter
from pytest_perfidious.measuring.protocol import TIMELINE, Outcome, Run, TimeLimit
from pytest_perfidious.measuring.recorder import Recorder

# Plugins publish results from these hooks, and a measuring pass is not a result.
_REPORTING_HOOKS = (
    "pytest_runtest_logstart",
    "pytest_runtest_logreport",
    "pytest_runtest_logfinish",
    "pytest_exception_interact",
    "pytest_warning_recorded",
)


@contextmanager
def share_fixtures(item: pytest.Item) -> Iterator[None]:
    """Hold the test's wide fixtures, so that its forks find them set up."""
    stack = item.session._setupstate
    if isinstance(item, pytest.Function):
        names = list(item.fixturenames)
        item.fixturenames[:] = wide_fixtures(item)
        # pytest keeps a fixture's error, and raises it again for each test that needs it.
        with suppress(Exception, pytest.skip.Exception, pytest.fail.Exception):
            stack.setup(item)
        stack.teardown_exact(item.parent)  # type: ignore[arg-type]
        item.fixturenames[:] = names
        item._initrequest()
    owner = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == owner:
            stack.teardown_exact(None)


class TestRunner:
    """A pytest plugin. It is made before forking, so that a fork has little left to do."""

    def __init__(self, config: pytest.Config, source: Source, send: Callable[[Any], None]) -> None:
        self._source, self._send = source, send
        self._job: Run
        self._meter: CountingMeter | None = None
        self._recorder: Recorder | None = None
        self._error: str | None = None
        self._skipped = False
        self._attempts = 0
        self._wide_fixtures: dict[str, float] = {}
        manager = config.pluginmanager
        others = manager.get_plugins()
        manager.register(self)
        for hook in _REPORTING_HOOKS:
            setattr(manager.hook, hook, manager.subset_hook_caller(hook, others))
        leave_out_loading(lambda: self._recorder)

    def run(self, item: pytest.Item, job: Run, inherited: bool) -> NoReturn:
        """`inherited` wide fixtures belong to the parent process, and are left standing."""
        self._job, pid, started = job, os.getpid(), time.perf_counter()
        self._wide_fixtures.clear()
        following: Any = item.parent if inherited else None
        steadying.seed_random(1)
        self._source.prepare(job.events)
        try:
            steadying.call_on_roomy_stack(
                lambda: item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            )
        finally:
            # A child that the test forked may fall through to here.
            if os.getpid() != pid:
                os._exit(0)
            item.session._setupstate.teardown_exact(following)
        meter = self._meter
        assert meter
        self._send(
            Outcome(
                meter.regions(passed=self._error is None),
                error=self._error,
                skipped=self._skipped,
                obstacle=meter.obstacle,
                waiting_for=meter.waiting_for if self._error else None,
                rerun=self._attempts > 1,
                default_warmup=meter.default_warmup,
                seconds=time.perf_counter() - started,
                wide_fixtures=self._wide_fixtures,
            )
        )
        os._exit(0)

    def _open_recorder(self) -> Recorder:
        events = self._job.events
        counter = self._source.open(events)
        if self._source.name == TIMELINE:
            from pytest_perfidious.measuring.timelines import TimelineRecorder

            self._recorder = TimelineRecorder(counter, steadying.settle)
        else:
            self._recorder = Recorder(events, counter, steadying.settle, steadying.settle)
        return self._recorder

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._attempts += 1
        self._error = None
        self._meter = CountingMeter(
            self._open_recorder, self._job.warmup, self._job.known, self._job.swap_warmup
        )
        install_meter(item, self._meter)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        assert self._meter
        with counted_body(item, self._meter) if self._job.body else nullcontext():
            steadying.settle()
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        # `request.getfixturevalue` can bring us here in the middle of a count.
        if not (self._recorder and self._recorder.counting):
            steadying.settle()
        started = time.perf_counter()
        try:
            return (yield)
        finally:
            if fixturedef.scope != "function":
                self._wide_fixtures[fixturedef.argname] = time.perf_counter() - started

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (
            report.passed
            or report.when == "teardown"
            or report.outcome not in ("failed", "skipped")
        ):
            return
        self._skipped = report.skipped
        crash = getattr(report.longrepr, "reprcrash", None)
        if isinstance(report.longrepr, tuple):
            message = report.longrepr[-1]
        else:
            message = crash.message if crash else report.longreprtext
        self._error = self._error or (message.strip().splitlines() or ["failed"])[0]

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool:
        """pytest-timeout's limit is meant for native speed, so the client applies a longer one."""
        self._send(TimeLimit(settings.timeout))
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> bool:
        return True
