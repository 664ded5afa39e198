"""The pass that records a timeline: counters sampled at a period, and sources' entities."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from time import monotonic_ns
from typing import Any

from pytest_perfidious.counters.catalogue import Catalogue
from pytest_perfidious.counters.source import (
    HARNESS_THREADS,
    Count,
    Counter,
    Event,
    Reading,
    Source,
)
from pytest_perfidious.errors import PerfidiousError, SettingError
from pytest_perfidious.sources import entities, guard
from pytest_perfidious.sources.adapter import Capture, CustomSource, Sample

NANOSECONDS = 10**9
SHORTEST_PERIOD = 0.0001
LONGEST_PERIOD = 3600
#: Per series and region. Past it, neighbouring samples are merged.
MAX_SAMPLES = 10_000


def check_period(seconds: float) -> None:
    if seconds != 0 and not SHORTEST_PERIOD <= seconds <= LONGEST_PERIOD:
        raise SettingError(
            f"cannot sample every {seconds:g} s: give a period from {SHORTEST_PERIOD * 1000:g}ms "
            f"to {LONGEST_PERIOD}s, or 0 for a timeline without samples"
        )


class TimelineSource(Source):
    """Has no events of its own: it samples other sources'. Period 0 records entities alone."""

    name = "timeline"

    def __init__(self, catalogue: Catalogue, period_seconds: float) -> None:
        check_period(period_seconds)
        self._catalogue = catalogue
        self._period = period_seconds
        self._idle: list[_Thread] = []

    def events(self) -> Sequence[Event]:
        return ()

    def prepare(self, events: Sequence[Event]) -> None:
        groups = self._groups(events)
        # Started first, so that engines which follow new threads do not follow these.
        self._idle += [_Thread() for _ in groups[len(self._idle) :]]
        for source, group in groups:
            source.prepare(group)

    def open(self, events: Sequence[Event]) -> Counter:
        groups = self._groups(events)
        threads = [self._idle.pop() if self._idle else _Thread() for _ in groups]
        tracks, failures = [], {}
        for (source, group), thread in zip(groups, threads, strict=True):
            fitting, *rest = source.plan(group)
            for event in (event for later in rest for event in later):
                failures[event.name] = f"it cannot be counted in one pass with {fitting[0].name}"
            try:
                tracks.append(_Track(source, fitting, self._period, thread))
            except PerfidiousError as error:
                failures.update((event.name, str(error)) for event in fitting)
                thread.end()
        # The engine is switched on last and off first, so it counts little of the others' work.
        tracks.sort(key=lambda track: track.source is self._catalogue.engine)
        return _Timeline(tracks, failures, self._period)

    def _groups(self, events: Sequence[Event]) -> list[tuple[Source, list[Event]]]:
        names = dict.fromkeys(event.source for event in events) if self._period else {}
        return [(self._catalogue.source(n), [e for e in events if e.source == n]) for n in names]


class _Thread:
    """A thread of ours that no engine counts. It is never joined, since a source may hang it."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        thread = threading.Thread(target=self._work, name="perfidious-sampler", daemon=True)
        thread.start()
        assert thread.native_id
        self._id = thread.native_id
        HARNESS_THREADS.add(self._id)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
        HARNESS_THREADS.discard(self._id)

    def run(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def end(self) -> None:
        self._jobs.put(None)


class _Track:
    """Samples one source, on a thread of its own so that a slow source delays no other."""

    def __init__(
        self, source: Source, events: Sequence[Event], period: float, thread: _Thread
    ) -> None:
        self.source = source
        self._events = events
        self._period = round(period * NANOSECONDS)
        self._thread = thread
        self.counter = (
            source.open(events, period) if isinstance(source, CustomSource) else source.open(events)
        )
        self._readings: list[tuple[int, Reading]] = []
        self._stop, self._stopped = threading.Event(), threading.Event()
        self.fault: str | None = None

    def reset(self) -> None:
        self._readings = []
        if not self.fault:
            self.counter.reset()

    def start_sampling(self) -> None:
        if not self.fault:
            self._stop.clear()
            self._stopped.clear()
            self._thread.run(self._sample)

    def _sample(self) -> None:
        deadline = monotonic_ns()
        try:
            while True:
                # Deadlines do not drift, and those that have been missed are not made up for.
                now = monotonic_ns()
                deadline += ((now - deadline) // self._period + 1) * self._period
                if self._stop.wait((deadline - now) / NANOSECONDS):
                    break
                self._take()
        except PerfidiousError as error:
            self.fault = str(error)
        finally:
            self._stopped.set()

    def _take(self) -> None:
        reading = self.counter.read()
        if not isinstance(self.counter, Capture):
            self._readings.append((monotonic_ns(), Reading(reading.values)))

    def stop_sampling(self) -> None:
        self._stop.set()
        if not self.fault and not self._stopped.wait(guard.PATIENCE):
            self.fault = guard.overdue(f"source {self.source.name.removeprefix('custom:')}")
            if isinstance(self.counter, Capture):
                self.counter.abandon(self.fault)

    def result(self, start: int, end: int) -> tuple[Reading, dict[str, Any]]:
        """The totals, and a series for each event that has one."""
        if self.fault:
            return Reading({}, failures={event.name: self.fault for event in self._events}), {}
        total = self.counter.read()
        series = {}
        for event in self._events:
            if event.name not in total.values:
                continue
            if isinstance(self.counter, Capture) and isinstance(self.source, CustomSource):
                samples = self.counter.samples[event.name]
                interpolation = self.source.offers[event.name].counter.interpolation
            else:
                samples = _differences(event, [*self._readings, (end, total)])
                interpolation = "step"
            series[event.name] = {
                "units": event.units,
                "modelled": event.modelled,
                "absolute": event.absolute,
                "interpolation": interpolation,
                "samples": _tidy(event, samples, start, end),
            }
        return total, series

    def close(self) -> None:
        self._thread.end()
        self.counter.close()


def _differences(event: Event, readings: list[tuple[int, Reading]]) -> list[Sample]:
    samples = []
    before: Count = 0
    for time, reading in readings:
        if (value := reading.values.get(event.name)) is not None:
            samples.append((time, value if event.absolute else value - before))
            before = value
    return samples


def _tidy(event: Event, samples: list[Sample], start: int, end: int) -> list[list[Count]]:
    """Samples in order, inside the region, at distinct times from its start, and not too many."""
    merge = max if event.absolute else sum
    by_time: dict[int, list[Count]] = {}
    for time, value in samples:
        by_time.setdefault(min(max(time, start), end) - start, []).append(value)
    times = sorted(by_time)
    step = max(math.ceil(len(times) / MAX_SAMPLES), 1)
    runs = (times[first : first + step] for first in range(0, len(times), step))
    return [[run[-1], merge([value for time in run for value in by_time[time]])] for run in runs]


class _Timeline(Counter):
    def __init__(self, tracks: list[_Track], failures: dict[str, str], period: float) -> None:
        self._tracks = tracks
        self._failures = failures
        self._period = period
        self._recording = entities.Recording()
        self._enabled = False
        self._switch_interval = sys.getswitchinterval()
        self._start = self._end = 0

    def reset(self) -> None:
        was_enabled = self._enabled
        self.disable()
        self._recording = entities.Recording()
        self._start = self._end = 0
        for track in self._tracks:
            track.reset()
        if was_enabled:
            self.enable()

    def enable(self) -> None:
        if self._enabled:
            return
        self._enabled = True
        self._switch_interval = sys.getswitchinterval()
        if self._tracks:
            # A sampler waits this long for a busy body to hand over the interpreter.
            sys.setswitchinterval(min(self._switch_interval, self._period / 10))
        entities.RECORDINGS.append(self._recording)
        for track in self._tracks:
            if track is self._tracks[-1]:
                self._start = self._start or monotonic_ns()
            track.counter.enable()
        self._start = self._start or monotonic_ns()
        for track in self._tracks:
            track.start_sampling()

    def disable(self) -> None:
        if not self._enabled:
            return
        self._enabled = False
        self._end = monotonic_ns()
        for track in reversed(self._tracks):
            track.stop_sampling()
            track.counter.disable()
        entities.RECORDINGS.remove(self._recording)
        sys.setswitchinterval(self._switch_interval)

    def read(self) -> Reading:
        start, end = self._start, monotonic_ns() if self._enabled else self._end
        values: dict[str, Count] = {}
        failures = dict(self._failures)
        series = {}
        for track in self._tracks:
            total, sampled = track.result(start, end)
            values.update(total.values)
            failures.update(total.failures)
            series.update(sampled)
        timeline = {
            "start": start,
            "end": end,
            "period": round(self._period * NANOSECONDS),
            "series": series,
            "failures": failures,
            "entities": self._entities(start, end),
            "dropped_entities": self._recording.dropped,
        }
        return Reading(values, failures=failures, details={"timeline": timeline})

    def _entities(self, start: int, end: int) -> list[dict[str, Any]]:
        ends = self._recording.ends
        listed = []
        for entity in self._recording.entities:
            began = min(max(entity.start, start), end)
            ended = ends[entity.id]
            listed.append(
                {
                    "id": entity.id,
                    "parent": entity.parent if entity.parent in ends else None,
                    "label": entity.label,
                    "source": entity.source,
                    "start": began - start,
                    "end": (end if ended is None else min(max(ended, began), end)) - start,
                }
            )
        return listed

    def close(self) -> None:
        self.disable()
        while self._tracks:
            self._tracks.pop().close()
