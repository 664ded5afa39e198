"""Gathers the verdicts of a run, judges the whole, and writes baselines and reports."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator
from dataclasses import replace

import pytest

from pytest_perfidious.errors import PerfidiousError
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.results import Result
from pytest_perfidious.gate.runs import Report, Run, conclude
from pytest_perfidious.gate.tolerances import parse_tolerances
from pytest_perfidious.reports import terminal
from pytest_perfidious.session.cases import make_rules
from pytest_perfidious.session.gating import VERDICT
from pytest_perfidious.session.inventory import Inventory
from pytest_perfidious.session.publishing import check_reports, publish
from pytest_perfidious.session.settings import Settings

# Below this, nobody is waiting.
_SLOW_SECONDS = 2.0


class Conclusion:
    def __init__(
        self, config: pytest.Config, settings: Settings, baselines: Baselines, inventory: Inventory
    ) -> None:
        self._config, self._settings = config, settings
        self._baselines, self._inventory = baselines, inventory
        # By pytest's node id: the gated id and results of each test that passed on its own account.
        self._passed: dict[str, tuple[str, list[Result]]] = {}
        self._failed: set[str] = set()
        self._report: Report | None = None
        self._annotations: list[str] = []
        self._error: str | None = None
        check_reports(settings.reports, settings.period)

    def pytest_report_header(self) -> str:
        against = f", against {self._settings.against}" if self._settings.against else ""
        return f"perf: {self._baselines.environment.title}{against}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._failed.discard(report.nodeid)
            self._passed.pop(report.nodeid, None)
        if text := getattr(report, VERDICT, None):
            data = json.loads(text)
            self._passed[report.nodeid] = data["test"], list(map(Result.from_json, data["results"]))
            delattr(report, VERDICT)
        elif report.failed:
            # A failed subtest or teardown: the count of a broken test is not one to keep.
            self._failed.add(report.nodeid)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        yield
        option, code = self._config.option, pytest.ExitCode
        ran = exitstatus in (code.OK, code.TESTS_FAILED) or (
            exitstatus == code.INTERRUPTED and self._passed
        )
        if not ran or option.collectonly or self._config.getoption("setuponly", False):
            return
        try:
            self._report = self._conclude(interrupted=exitstatus == code.INTERRUPTED)
            self._annotations = publish(self._report, self._settings.reports, self._config.rootpath)
        except PerfidiousError as error:
            self._error = str(error)
            session.exitstatus = code.USAGE_ERROR
            return
        if self._report.failed and session.exitstatus == code.OK:
            session.exitstatus = code.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._report:
            writer = self._config.get_terminal_writer()
            terminalreporter.write_sep("=", "perfidious")
            for line in terminal.summary(
                self._report, colour=writer.hasmarkup, everything=self._config.option.verbose > 0
            ):
                terminalreporter.write_line(line)
        for line in self._annotations:
            terminalreporter.write_line(line)
        if self._error:
            terminalreporter.write_line(f"ERROR: {self._error}", red=True)

    def _conclude(self, interrupted: bool) -> Report:
        settings, inventory = self._settings, self._inventory
        sound = [self._passed[test] for test in self._passed if test not in self._failed]
        run = Run(
            self._config.rootpath,
            inventory.collected,
            inventory.marked,
            {test for test, _ in sound},
        )
        rules = replace(make_rules(settings), tolerances=parse_tolerances(inventory.tolerances))
        results = [result for _, results in sound for result in results]
        report = conclude(results, run, self._baselines, rules)
        report = replace(report, notices=(*report.notices, *self._slowness()))
        if settings.save and interrupted:
            return replace(
                report, problems=(*report.problems, "Interrupted, so nothing was saved.")
            )
        if settings.save:
            from pytest_perfidious.gate.store import save

            return save(report, settings.baselines, rules.prune, known=self._baselines)
        return report

    def _slowness(self) -> Iterator[str]:
        if thread := self._inventory.thread:
            yield (
                f"Measuring was slow, as importing the tests starts a thread ({thread!r}), so each "
                "pass had to import them anew. Start it in a fixture."
            )
        repeated, total = self._inventory.repeated_seconds, self._inventory.measuring_seconds
        seconds = sum(repeated.values())
        if seconds >= max(_SLOW_SECONDS, total / 2):
            names = ", ".join(sorted(repeated, key=repeated.__getitem__, reverse=True)[:3])
            yield (
                f"Setting up wide fixtures anew for each test ({names}) took {seconds:.0f} s of "
                f"{total:.0f} s. To set them up once for each file, use --perf-isolation=file."
            )
