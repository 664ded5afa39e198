"""Counts taken earlier, in a report or a baselines folder, ready to be judged again."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from pytest_perfidious.counters.source import Event
from pytest_perfidious.errors import SettingError
from pytest_perfidious.gate.baselines import MANIFEST, Baselines, Manifest, manifests
from pytest_perfidious.gate.entries import Context, Entry, node_id_of
from pytest_perfidious.gate.environment import Environment
from pytest_perfidious.gate.results import NOT_MEASURED, Result
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.tolerances import NO_TOLERANCES, Tolerances
from pytest_perfidious.gate.verdicts import Subject
from pytest_perfidious.measuring.results import Measurement

#: Stands for the events that a report has no count of, since it does not list them.
UNCOUNTED = Event("other events", "")


class Record(ABC):
    """One environment's counts, to stand on either side of a comparison."""

    environment: Environment
    events: Mapping[str, Event]
    #: What the run that took the counts was told to tolerate.
    tolerances: Tolerances = NO_TOLERANCES

    @abstractmethod
    def places(self) -> Iterator[tuple[str, str]]:
        """Each test file and key."""

    @abstractmethod
    def entry(self, test_file: str, key: str) -> Entry | None: ...

    @abstractmethod
    def measured(self, test_file: str, key: str) -> tuple[Subject, Measurement]: ...

    @cached_property
    def by_test(self) -> dict[str, Entry]:
        """An entry of each test: its own, or that of one of its regions."""
        entries = ((key, self.entry(test_file, key)) for test_file, key in self.places())
        return {node_id_of(key, entry.region): entry for key, entry in entries if entry}


class ReportRecord(Record):
    def __init__(self, report: Report) -> None:
        self.environment, self.tolerances = report.environment, report.tolerances
        self.events, self._report = report.events, report

    @cached_property
    def _results(self) -> Mapping[tuple[str, str], Result]:
        return {(result.file, result.key): result for result in self._report.results}

    def places(self) -> Iterator[tuple[str, str]]:
        return iter(self._results)

    def entry(self, test_file: str, key: str) -> Entry | None:
        result = self._results.get((test_file, key))
        if result is None or not result.figures:
            return None
        return Entry(
            {figure.event.name: figure.value for figure in result.figures},
            {figure.event.name: figure.spread for figure in result.figures if figure.spread},
            result.region,
            context=lambda: Context(result.details, self._report.machine()),
        )

    def measured(self, test_file: str, key: str) -> tuple[Subject, Measurement]:
        result = self._results[test_file, key]
        events, samples, limits, own = [], {}, {}, {}
        for figure in result.figures:
            name = figure.event.name
            events.append(figure.event)
            samples[name] = figure.samples
            if figure.limit is not None:
                limits[name] = figure.limit
            if figure.tolerance:
                own[name] = figure.tolerance
        failures, missing = {}, result.reason
        if result.status == NOT_MEASURED:
            events.append(UNCOUNTED)
            failures, missing = {UNCOUNTED.name: result.reason or "no count was taken"}, None
        subject = Subject(
            result.node_id,
            test_file,
            events,
            result.region,
            Tolerances(dict(own.items())) if own else NO_TOLERANCES,
            limits,
            result.in_place,
            line=result.line,
        )
        return subject, Measurement(samples, failures, missing, result.advice, result.details)


class FolderRecord(Record):
    def __init__(self, home: Path, manifest: Manifest) -> None:
        self.environment, self.events = manifest.environment, manifest.events
        self._baselines = Baselines(home.parent, manifest.environment)
        self._baselines.home = home

    def places(self) -> Iterator[tuple[str, str]]:
        for test_file in self._baselines.test_files():
            yield from ((test_file, key) for key in self._baselines.file(test_file).entries)

    def entry(self, test_file: str, key: str) -> Entry | None:
        return self._baselines.entry(test_file, key)

    def measured(self, test_file: str, key: str) -> tuple[Subject, Measurement]:
        entry = self._baselines.file(test_file).entries[key]
        events = [self.events.get(name) or Event(name, "") for name in entry.counts]
        test = node_id_of(key, entry.region)
        samples = {name: (count,) for name, count in entry.counts.items()}
        return Subject(test, test_file, events, entry.region, entry.tolerances), Measurement(
            samples
        )


def read_folder(folder: Path) -> list[FolderRecord]:
    """`folder` holds the baselines of several environments, or is the folder of one."""
    own = folder / MANIFEST
    found = {folder: Manifest.read(own)} if own.exists() else manifests(folder)
    if not found:
        raise SettingError(f"{folder} holds no baselines: `pytest --perf-save` writes them")
    return [FolderRecord(home, manifest) for home, manifest in found.items()]
