"""In the process that runs the tests: attaches each test's verdict to its native run."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pytest

from pytest_perfidious.counters.catalogue import Catalogue
from pytest_perfidious.counters.source import Engine
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.results import Result
from pytest_perfidious.measuring.meters import (
    METER,
    CountingMeter,
    Meter,
    ReplayMeter,
    counted_body,
    install_meter,
    remove_meter,
)
from pytest_perfidious.measuring.protocol import Outcome
from pytest_perfidious.measuring.sources import make_catalogue, recorder_in_place
from pytest_perfidious.measuring.tally import Pass
from pytest_perfidious.session.assessor import Assessor
from pytest_perfidious.session.cases import Case, make_case, make_rules
from pytest_perfidious.session.inventory import Inventory, gated_id
from pytest_perfidious.session.settings import Settings
from pytest_perfidious.session.usage import usage_errors

#: The attribute of a test's report that carries our results, as JSON text.
VERDICT = "perfidious"

_CASE = pytest.StashKey[Case]()
_CALLED = pytest.StashKey[bool]()
_PROPERTY = "perf:"
_FAILED_NATIVELY = (
    "This test passed when it was run alone to be measured, and has now failed. If it cannot run "
    'twice, mark it @pytest.mark.counters(isolation="none") to count this one run instead.'
)
_LAZY_RESULT = (
    "the function returned a lazy `{}` object, whose work is outside the call's count. Pass a "
    "function that uses it up, such as `lambda: list(rows())`, or an `async def` one that does"
)


class Gating:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        engine: Engine,
        baselines: Baselines,
        commit: str | None,
        inventory: Inventory,
    ) -> None:
        self._config, self._settings = config, settings
        self._baselines, self._inventory = baselines, inventory
        self._catalogue = Catalogue(engine)
        self._assessor = Assessor(config, settings, engine, baselines, commit)
        config.add_cleanup(self._assessor.close)
        self._runs_tests = not (config.option.collectonly or config.getoption("setuponly", False))
        if self._runs_tests and settings.isolation != "none":
            self._assessor.measurer.start(0)

    def pending(self, items: Iterable[pytest.Item]) -> list[Case]:
        """The cases among these tests that have yet to be measured ahead."""
        cases = (item.stash.get(_CASE, None) for item in items if self._runs_tests)
        return [case for case in cases if case and not (case.measured or case.subject.in_place)]

    def measure(self, items: Iterable[pytest.Item]) -> None:
        with usage_errors(self._config):
            self._assessor.assess(self.pending(items))
        self._inventory.measuring_seconds = self._assessor.measurer.seconds
        self._inventory.thread = self._assessor.measurer.thread
        self._inventory.repeated_seconds = self._assessor.measurer.repeated_seconds

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        with usage_errors(self._config):
            catalogue = self._catalogue = make_catalogue(self._config, self._catalogue.engine)
            catalogue.resolve(self._settings.events_for(()))
            self._assessor.use(catalogue, make_rules(self._settings, catalogue))
            files = set()
            for item in session.items:
                if case := make_case(item, self._settings, catalogue):
                    item.stash[_CASE] = case
                    self._inventory.marked.add(case.subject.node_id)
                    files.add(case.subject.file)
            if self._settings.against is None:
                self._baselines.check(sorted(files))
        self._inventory.tolerances = str(self._assessor.rules.tolerances)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Measure everything first, so that no fixture exists in both processes at once."""
        aborts = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not aborts and not hasattr(self._config, "workerinput"):
            try:
                self.measure(session.items)
            finally:
                self._assessor.close()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if case := item.stash.get(_CASE, None):
            install_meter(item, self._meter(case))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        case = item.stash.get(_CASE, None)
        in_place = case and case.subject.in_place and case.tally.body
        try:
            with counted_body(item, item.stash[METER]) if in_place else nullcontext():
                return (yield)
        finally:
            # Subtests make reports of their own before this point.
            item.stash[_CALLED] = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        case = item.stash.get(_CASE, None)
        own_call = call.when == "call" and item.stash.get(_CALLED, False)
        if own_call:
            item.stash[_CALLED] = False
        if own_call and report.passed and not hasattr(report, "wasxfail"):
            self._attach(item, report, self._results(item, case) if case else [])
        elif report.failed and case and call.when != "teardown" and _passed_alone(case):
            report.sections.append(("perfidious", _FAILED_NATIVELY))
        if call.when == "teardown":
            remove_meter(item)
        return report

    def _meter(self, case: Case) -> Meter:
        io = self._catalogue.resolve("io-reads") if self._settings.io else ()
        events = tuple(dict.fromkeys(case.tally.events + io))
        make_recorder = partial(recorder_in_place, self._config, self._catalogue, events)
        if case.subject.in_place:
            return CountingMeter(make_recorder, case.tally.warmup)
        if case.tally.body:
            return ReplayMeter(make_recorder, {})
        gated = {
            name: {f.event.name: f.value for f in self._assessor.judge(case, name).figures}
            for name in case.tally.region_names
        }
        return ReplayMeter(make_recorder, case.tally.readings(gated))

    def _results(self, item: pytest.Item, case: Case) -> list[Result]:
        meter = item.stash[METER]
        if isinstance(meter, CountingMeter):
            case.tally.passes[:] = [Pass(case.tally.events, Outcome(meter.regions(passed=True)))]
            case.tally.obstacle = meter.obstacle
        elif not case.measured:
            return []
        if meter.lazy_result and not case.tally.body:
            problem = _LAZY_RESULT.format(meter.lazy_result)
            if "perf" in getattr(item, "fixturenames", ()):
                case.tally.refusal = problem
            # The peers time only the call too, and their tests must run as they are.
            elif self._settings.save:
                case.tally.advice = (problem,)
        # The regions are those that the real run entered: only they are the test's.
        regions: dict[str | None, int | None] = dict(meter.entered)
        if not case.subject.in_place and (
            case.tally.body or (case.tally.body_if_no_region and not regions)
        ):
            regions = {None: None}
        if not regions:
            return self._assessor.judge_idle(case)
        return [self._assessor.judge(case, name, entered) for name, entered in regions.items()]

    def _attach(self, item: pytest.Item, report: pytest.TestReport, results: list[Result]) -> None:
        if worker := getattr(self._config, "workerinput", {}).get("workerid"):
            results = [replace(result, worker=worker) for result in results]
        data = {"test": gated_id(item), "results": [result.to_json() for result in results]}
        setattr(report, VERDICT, json.dumps(data))
        if failures := [result.failure for result in results if result.failure]:
            report.outcome = "failed"
            report.longrepr = "\n\n".join(failures)
        if results and self._config.getoption("xmlpath", None):
            kept = [pair for pair in item.user_properties if not str(pair[0]).startswith(_PROPERTY)]
            item.user_properties[:] = report.user_properties[:] = kept + _properties(results)


def _passed_alone(case: Case) -> bool:
    passes = case.tally.passes
    return case.measured and bool(passes) and not (case.tally.obstacle or passes[0].outcome.error)


def _properties(results: list[Result]) -> list[tuple[str, object]]:
    properties: list[tuple[str, object]] = []
    for result in results:
        prefix = _PROPERTY if result.region is None else f"{_PROPERTY}{result.region}:"
        properties.append((f"{prefix}status", result.status))
        for figure in result.figures:
            name = f"{prefix}{figure.event.name}{':modelled' if figure.event.modelled else ''}"
            properties.append((name, figure.value))
            if figure.baseline is not None:
                properties.append((f"{name}:baseline", figure.baseline))
    return properties
