"""The verdict on one test or region, and its form as JSON data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_perfidious import causes
from pytest_perfidious.counters.source import Count, Event
from pytest_perfidious.gate.entries import key_of, node_id_of
from pytest_perfidious.gate.files import as_count, as_object, as_text, as_texts
from pytest_perfidious.gate.tolerances import Tolerance, parse_tolerance

REGRESSED, NOT_MEASURED, UNSTEADY = "regressed", "not-measured", "unsteady"
IMPROVED, NEW, OK = "improved", "new", "ok"
#: Worst first. A test has the worst status of its events.
STATUSES = (REGRESSED, NOT_MEASURED, UNSTEADY, IMPROVED, NEW, OK)
RANK = {status: rank for rank, status in enumerate(STATUSES)}
_DETAILS: tuple[str, ...] = ("allocations", "io", "profile", "timeline")


@dataclass(frozen=True, slots=True)
class Figure:
    """The verdict on one event."""

    event: Event
    status: str
    value: Count
    samples: tuple[Count, ...]
    baseline: Count | None = None
    #: How far from the baseline a count may be, in the event's units.
    allowed: Count = 0
    #: How far apart the test's samples usually are.
    spread: Count = 0
    #: The spread made `allowed` more than the tolerance.
    widened: bool = False
    limit: Count | None = None
    #: The test's own tolerance, from its entry or its marker.
    tolerance: Tolerance | None = None

    @property
    def change(self) -> float:
        """As a fraction of the baseline; 0 if there is none."""
        if self.baseline is None or self.value == self.baseline:
            return 0.0
        difference = self.value - self.baseline
        return difference / abs(self.baseline) if self.baseline else difference * math.inf

    @property
    def over_limit(self) -> bool:
        return self.limit is not None and min(self.samples) > self.limit

    @property
    def badness(self) -> tuple[int, float]:
        """Sorts the worst first."""
        return RANK[self.status], -abs(self.change)

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "value": self.value,
            "baseline": self.baseline,
            "modelled": self.event.modelled,
            "status": self.status,
            "allowed": self.allowed,
        }
        if len(self.samples) > 1:
            data["samples"] = list(self.samples)
        if self.spread:
            data["spread"] = self.spread
        if self.widened:
            data["widened"] = True
        if self.limit is not None:
            data["limit"] = self.limit
        if self.tolerance:
            data["tolerance"] = str(self.tolerance)
        return data

    @classmethod
    def from_json(cls, event: Event, data: Mapping[str, Any], status: str) -> Figure:
        value = as_count(data.get("value"), '"value"')
        samples, baseline = data.get("samples"), data.get("baseline")
        limit, tolerance = data.get("limit"), data.get("tolerance")
        return cls(
            event,
            _status(data.get("status", status)),
            value,
            tuple([as_count(sample, "a sample") for sample in samples]) if samples else (value,),
            None if baseline is None else as_count(baseline, '"baseline"'),
            as_count(data.get("allowed", 0), '"allowed"'),
            as_count(data.get("spread", 0), '"spread"'),
            bool(data.get("widened")),
            None if limit is None else as_count(limit, '"limit"'),
            None if tolerance is None else parse_tolerance(str(tolerance)),
        )


@dataclass(frozen=True, slots=True)
class Result:
    node_id: str
    #: The test file's path from the root, with forward slashes.
    file: str
    region: str | None
    status: str
    figures: tuple[Figure, ...] = ()
    #: Why a count is absent or incomplete.
    reason: str | None = None
    #: The text of the test's failure; None if it passes.
    failure: str | None = None
    advice: tuple[str, ...] = ()
    in_place: bool = False
    line: int = 0
    #: The measurement's details, and those saved with the baseline.
    details: Mapping[str, Any] = field(default_factory=dict)
    baseline_details: Mapping[str, Any] = field(default_factory=dict)
    #: By event, the count and spread that this save writes. Empty if the entry stays as it is.
    update: Mapping[str, tuple[Count, Count]] = field(default_factory=dict)
    #: One more sample, from a disturbed layout, could change the verdict or the saved spread.
    wants_sample: bool = field(default=False, compare=False)
    #: The name of the xdist worker that measured it.
    worker: str | None = None

    @property
    def key(self) -> str:
        return key_of(self.node_id, self.region)

    @property
    def fails(self) -> bool:
        return self.failure is not None

    @property
    def badness(self) -> tuple[bool, int, float]:
        """Sorts the worst first."""
        change = min([figure.badness for figure in self.figures], default=(0, 0.0))[1]
        return self.failure is None, RANK[self.status], change

    def row(self) -> dict[str, Any]:
        """This test's part of a JSON report. What is empty or follows from the key is left out."""
        data: dict[str, Any] = {
            "status": self.status,
            "reason": self.reason,
            "events": {figure.event.name: figure.to_json() for figure in self.figures},
            **self.details,
        }
        if self.file != self.node_id.partition("::")[0]:
            data["file"] = self.file
        if self.region is not None:
            data["region"] = self.region
        if self.failure is not None:
            data["failure"] = self.failure
        if self.line:
            data["line"] = self.line
        if self.advice:
            data["advice"] = list(self.advice)
        if self.worker is not None:
            data["worker"] = self.worker
        if self.in_place:
            data["in-place"] = True
        if self.baseline_details:
            data["before"] = dict(self.baseline_details)
        return data

    @classmethod
    def from_row(
        cls,
        key: str,
        row: object,
        events: dict[str, Event],
        update: Mapping[str, tuple[Count, Count]] | None = None,
    ) -> Result:
        """Raises ValueError or TypeError. An event that `events` lacks is added to it."""
        data = as_object(row, "it")
        status = _status(data.get("status"))
        figures = []
        for name, figure in as_object(data.get("events", {}), '"events"').items():
            as_object(figure, name)
            if name not in events:
                events[name] = Event(name, "", modelled=bool(figure.get("modelled")))
            figures.append(Figure.from_json(events[name], figure, status))
        region, reason, failure = data.get("region"), data.get("reason"), data.get("failure")
        node_id = node_id_of(key, region)
        details = {kind: data[kind] for kind in _DETAILS if kind in data}
        before = as_object(data.get("before", {}), '"before"')
        if details or before:
            causes.check(details, "its details")
            causes.check(before, '"before"')
        return cls(
            node_id,
            as_text(data["file"], '"file"') if "file" in data else node_id.partition("::")[0],
            None if region is None else as_text(region, '"region"'),
            status,
            tuple(figures),
            None if reason is None else as_text(reason, '"reason"'),
            None if failure is None else as_text(failure, '"failure"'),
            as_texts(data["advice"], '"advice"') if "advice" in data else (),
            bool(data.get("in-place")),
            int(as_count(data.get("line", 0), '"line"')),
            details,
            before,
            update or {},
            worker=as_text(data["worker"], '"worker"') if "worker" in data else None,
        )

    def to_json(self) -> dict[str, Any]:
        """All of it as JSON data, to go from a worker to its controller."""
        return {
            "key": self.key,
            "row": self.row(),
            "events": {figure.event.name: event_to_json(figure.event) for figure in self.figures},
            "update": {name: list(pair) for name, pair in self.update.items()},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Result:
        update = {name: (count, spread) for name, (count, spread) in data["update"].items()}
        return cls.from_row(data["key"], data["row"], events_from_json(data["events"]), update)


def event_to_json(event: Event) -> dict[str, Any]:
    """What it takes to judge and label an event where its source is not at hand."""
    names = ("source", "units", "modelled", "noisy", "absolute", "tolerance", "floor")
    return {name: getattr(event, name) for name in names}


def events_from_json(data: object) -> dict[str, Event]:
    return {
        name: Event(
            name,
            as_text(as_object(fields, name).get("source", ""), '"source"'),
            units=as_text(fields.get("units", ""), '"units"'),
            modelled=bool(fields.get("modelled")),
            noisy=bool(fields.get("noisy")),
            absolute=bool(fields.get("absolute")),
            tolerance=as_count(fields.get("tolerance", Event.tolerance), '"tolerance"'),
            floor=as_count(fields.get("floor", 0), '"floor"'),
        )
        for name, fields in as_object(data, '"events"').items()
    }


def _status(value: object) -> str:
    if not isinstance(value, str) or value not in RANK:
        raise ValueError(f'"status" must be one of {", ".join(STATUSES)}, not {value!r:.40}')
    return value
