"""Measures cases ahead of their native run, for as long as their verdicts are in doubt."""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_perfidious import plugin
from pytest_perfidious.counters.catalogue import Catalogue
from pytest_perfidious.counters.source import Engine
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.results import Result
from pytest_perfidious.gate.scales import SAMPLES
from pytest_perfidious.gate.verdicts import Rules, Subject, entry_from, judge
from pytest_perfidious.measuring.passes import QUICK_LAYOUT, Measurer
from pytest_perfidious.measuring.pinning import pinned_arguments, pinned_environment
from pytest_perfidious.measuring.processes import Launch
from pytest_perfidious.measuring.protocol import PROFILE, TIMELINE, Configure, RegionName
from pytest_perfidious.measuring.results import Measurement
from pytest_perfidious.measuring.tally import Tally
from pytest_perfidious.session.cases import Case, make_rules
from pytest_perfidious.session.progress import Progress
from pytest_perfidious.session.settings import Settings

if TYPE_CHECKING:
    from pytest_perfidious.session.revision import Revision

# The private folder's path is padded to this, so that `tmp_path` is as long on every machine.
_FOLDER_LENGTH = 32
# The gate stops asking sooner, unless passes keep failing.
_MOST_LAYOUTS = 8


class Assessor:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        engine: Engine,
        baselines: Baselines,
        commit: str | None,
    ) -> None:
        self._config, self._settings, self._engine = config, settings, engine
        self._baselines, self._commit = baselines, commit
        self._cleanup = ExitStack()
        self._progress = Progress(config)
        self._revision: Revision | None = None
        self._other: Measurer | None = None
        self._catalogue = Catalogue(engine)
        self.rules = make_rules(settings)
        self.measurer = self._make_measurer()

    def use(self, catalogue: Catalogue, rules: Rules) -> None:
        """Custom counters are known only after collection."""
        self._catalogue, self.rules = catalogue, rules

    def close(self) -> None:
        self._progress.clear()
        self._cleanup.close()

    def assess(self, cases: Sequence[Case]) -> None:
        for case in cases:
            case.measured = True
        if self._commit and cases:
            self._add_other_revision(cases, self._commit)
            # Its first pass alone would be too high wherever a fresh checkout has a cache to fill.
            for measurer, tallies in self._sides(cases)[1:]:
                measurer.count(self._catalogue, tallies, QUICK_LAYOUT, "measuring the revision")
        doubtful = self._sample(cases, 0)
        # Most doubts about a test that passes end early, without a second interpreter.
        failing = doubtful if self._settings.save else self._where(doubtful, attrgetter("fails"))
        early = set(doubtful).difference(failing)
        doubtful = self._sample_some(doubtful, early, QUICK_LAYOUT)
        # All go through the same layouts in the end, so a comparison can meet the saved count.
        for layout in range(1, _MOST_LAYOUTS):
            doubtful = self._sample(doubtful, layout)
            if layout == SAMPLES - 1:
                doubtful = self._sample_some(doubtful, set(failing), QUICK_LAYOUT)
        self._explain(cases)
        self._progress.clear()

    def judge(self, case: Case, region: RegionName, entered: int | None = None) -> Result:
        subject = case.region(region)
        measurement = case.tally.measurement(region, entered)
        if self._commit is None:
            entry = self._baselines.entry(subject.file, subject.key)
            if not measurement.samples:
                # Its entries may all be for regions that it could not reach.
                entry = entry or self._baselines.any_entry(subject.file, subject.node_id)
            return judge(subject, measurement, entry, self.rules)
        return self._judge_against(case, subject, measurement)

    def judge_idle(self, case: Case) -> list[Result]:
        """A test that takes the fixture and never uses it matters only if it is gated."""
        subject = case.subject
        entry = None if self._commit else self._baselines.any_entry(subject.file, subject.node_id)
        why = "it passed nothing to its fixture. If it is no longer to be gated, drop the fixture"
        idle = Measurement(failures={event.name: why for event in subject.events})
        return [judge(subject, idle, entry, self.rules)] if entry or subject.limits else []

    def _judge_against(self, case: Case, subject: Subject, measurement: Measurement) -> Result:
        before, against = case.before, self.rules.against
        if subject.in_place:
            advice = f"it is counted in place, so it cannot be compared with {against}"
            return judge(subject, replace(measurement, advice=(advice,)), None, self.rules)
        if not before or before.absent:
            return judge(subject, measurement, None, self.rules)
        entry = entry_from(subject, before.measurement(subject.region), self.rules)
        if entry or not before.fault or not measurement.samples:
            return judge(subject, measurement, entry, self.rules)
        # The test is in both revisions, so passing it would hide whatever changed.
        problem = f"it does not run in {against}: {before.fault}"
        failures = {event.name: problem for event in subject.events}
        result = judge(subject, Measurement(failures=failures), None, self.rules)
        return replace(result, failure=f"The test was not compared: {problem}")

    def _sample(self, cases: Sequence[Case], layout: int) -> list[Case]:
        """Returns those that the gate wants another sample of."""
        purpose = "measuring again" if layout else "measuring"
        for measurer, tallies in self._sides(cases):
            measurer.count(self._catalogue, tallies, layout, purpose)
        return self._where(cases, lambda result: result.wants_sample)

    def _sample_some(self, cases: Sequence[Case], chosen: set[Case], layout: int) -> list[Case]:
        sampled = self._sample([case for case in cases if case in chosen], layout)
        return [case for case in cases if case not in chosen] + sampled

    def _where(self, cases: Sequence[Case], wanted: Callable[[Result], object]) -> list[Case]:
        return [
            case
            for case in cases
            if any(wanted(self.judge(case, region)) for region in case.tally.region_names)
        ]

    def _explain(self, cases: Sequence[Case]) -> None:
        settings, catalogue = self._settings, self._catalogue
        profiled = cases if "html" in settings.reports else self._where(cases, _needs_profile)
        for measurer, tallies in self._sides(profiled):
            measurer.add_details(tallies, PROFILE, (), "profiling")
        if settings.io:
            lacking = [c for c in cases if all(event.source != "io" for event in c.tally.events)]
            for measurer, tallies in self._sides(lacking):
                measurer.add_details(tallies, "io", catalogue.resolve("io-reads"), "counting I/O")
        tallies = [case.tally for case in cases]
        if settings.period is not None:
            self.measurer.add_details(tallies, TIMELINE, None, "taking timelines")
        if settings.save:
            self.measurer.check_warmth(tallies)

    def _sides(self, cases: Sequence[Case]) -> list[tuple[Measurer, list[Tally]]]:
        sides = [(self.measurer, [case.tally for case in cases])]
        if self._other:
            sides.append((self._other, [case.before for case in cases if case.before]))
        return sides

    def _add_other_revision(self, cases: Sequence[Case], commit: str) -> None:
        from pytest_perfidious.session.revision import Revision

        if not self._revision:
            root, build = self._config.rootpath, self._settings.build
            self._revision = Revision(root, commit, build, self._cleanup)
            self._other = self._make_measurer(self._revision)
        for case in cases:
            path = self._revision.counterpart(case.tally.path)
            if path.exists():
                # Its parameters may rightly differ there.
                case.before = replace(case.tally, path=path, fingerprint=None, passes=[], scouts=[])

    def _make_measurer(self, revision: Revision | None = None) -> Measurer:
        config, engine = self._config, self._engine
        private = self._private_folder()
        place = revision.counterpart if revision else lambda path: path
        environment = pinned_environment(engine, plugin.environment)
        import_path = list(plugin.import_path)
        if revision:
            import_path = revision.import_path(import_path)
            environment = revision.environment(environment)
        named = [engine.find(name) for name in self._settings.events_for(())]
        usual = [event for event in named if event and not engine.obstacle(event)]
        folder = place(config.invocation_params.dir)
        launch = Launch(
            folder if folder.exists() else place(config.rootpath),
            import_path,
            environment,
            engine.name,
            [event.name for event in engine.plan(usual)[0]] if usual else ["instructions"],
            private / "log",
            self._settings.timeout,
        )
        workerinput = getattr(config, "workerinput", None)
        configure = Configure(
            tuple(pinned_arguments(config, private, place)),
            tuple(_portable_plugins(config)),
            workerinput
            and {key: value for key, value in workerinput.items() if key != "perfidious"},
            redirect=revision.redirect() if revision else None,
        )
        measurer = Measurer(launch, configure, self._settings.period or 0.0, self._progress)
        self._cleanup.callback(measurer.close)
        return measurer

    def _private_folder(self) -> Path:
        unpadded = len(os.path.join(tempfile.gettempdir(), "perfidious-12345678"))
        folder = tempfile.mkdtemp(prefix="perfidious-" + "_" * (_FOLDER_LENGTH - unpadded))
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)


def _needs_profile(result: Result) -> bool:
    """A failure shows the profile, and a save keeps it for later failures."""
    return bool(result.update or (result.fails and result.figures))


def _portable_plugins(config: pytest.Config) -> list[str | bytes]:
    portable: list[str | bytes] = []
    for given in config.invocation_params.plugins or ():
        if isinstance(given, str | ModuleType):
            portable.append(getattr(given, "__name__", given))  # type: ignore[arg-type]
        else:
            # A test that needs one which cannot travel is reported as failing alone.
            with suppress(Exception):
                portable.append(pickle.dumps(given))
    return portable
