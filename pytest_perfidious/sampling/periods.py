"""What the sampler saw each time it was switched on, and the timeline that such periods make."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_perfidious.counters.source import Count, Event
from pytest_perfidious.sources.capture import Sample
from pytest_perfidious.sources.entities import Recording

#: Per series and region. Past it, neighbouring samples are merged.
MAX_SAMPLES = 10_000


@dataclass(frozen=True)
class Period:
    start: int
    end: int
    samples: Mapping[str, Sequence[Sample]]
    failures: Mapping[str, str]
    recording: Recording
    #: Which of the recording's entities began in this period.
    entities: slice


@dataclass(frozen=True)
class Sampling:
    #: Nanoseconds between samples.
    interval: int
    #: With each one's interpolation.
    events: Mapping[Event, str]


class Details(Mapping[str, Any]):
    """`{"timeline": ...}` of the periods that there are when it is made.

    It is worked out on demand, or a region in a loop would cost the square of its rounds.
    """

    def __init__(self, sampling: Sampling, periods: Sequence[Period]) -> None:
        self._sampling, self._periods, self._count = sampling, periods, len(periods)

    @cached_property
    def _data(self) -> dict[str, Any]:
        # A region inside one of the same name has its periods listed twice.
        once = {period.start: period for period in self._periods[: self._count]}
        periods = [once[start] for start in sorted(once)]
        return {"timeline": _timeline(self._sampling, periods)} if periods else {}

    def __getitem__(self, kind: str) -> Any:
        return self._data[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._data,)


def _timeline(sampling: Sampling, periods: Sequence[Period]) -> dict[str, Any]:
    failures = {name: why for period in periods for name, why in period.failures.items()}
    return {
        "start": periods[0].start,
        "end": periods[-1].end,
        "period": sampling.interval,
        "series": {
            event.name: {
                "units": event.units,
                "modelled": event.modelled,
                "absolute": event.absolute,
                "interpolation": interpolation,
                "samples": _samples(event, periods),
            }
            for event, interpolation in sampling.events.items()
            if event.name not in failures
        },
        "failures": failures,
        "entities": _entities(periods),
        "dropped_entities": sum(each.dropped for each in {p.recording for p in periods}),
    }


def _samples(event: Event, periods: Sequence[Period]) -> list[list[Count]]:
    """In order, inside their periods, at distinct times from the start, and not too many."""
    by_time: dict[int, list[Count]] = {}
    for period in periods:
        # Nothing grew while the counter was off.
        pause = [] if event.absolute or period is periods[0] else [(period.start, 0)]
        for time, value in (*pause, *period.samples.get(event.name, ())):
            inside = min(max(time, period.start), period.end)
            by_time.setdefault(inside - periods[0].start, []).append(value)
    times = sorted(by_time)
    step = max(math.ceil(len(times) / MAX_SAMPLES), 1)
    runs = (times[first : first + step] for first in range(0, len(times), step))
    merge = max if event.absolute else sum
    return [[run[-1], merge([value for time in run for value in by_time[time]])] for run in runs]


def _entities(periods: Sequence[Period]) -> list[dict[str, Any]]:
    start, end = periods[0].start, periods[-1].end
    listed: dict[int, dict[str, Any]] = {}
    for period in periods:
        for entity in period.recording.entities[period.entities]:
            began = min(max(entity.start, start), end)
            ended = period.recording.ends[entity.id]
            listed[entity.id] = {
                "id": entity.id,
                "parent": entity.parent if entity.parent in listed else None,
                "label": entity.label,
                "source": entity.source,
                "start": began - start,
                "end": (end if ended is None else min(max(ended, began), end)) - start,
            }
    return list(listed.values())
