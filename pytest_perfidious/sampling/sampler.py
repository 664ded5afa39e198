"""The pass that records a timeline: counters sampled at a period, and sources' entities."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from queue import SimpleQueue
from time import monotonic_ns

from pytest_perfidious.counters.catalogue import Catalogue, group_by_source
from pytest_perfidious.counters.source import (
    HARNESS_THREADS,
    Count,
    Counter,
    Event,
    Reading,
    Source,
)
from pytest_perfidious.errors import PerfidiousError, SettingError
from pytest_perfidious.sampling.periods import Details, Period, Sampling
from pytest_perfidious.sources import entities, guard
from pytest_perfidious.sources.adapter import CustomSource
from pytest_perfidious.sources.capture import Capture, Sample

NANOSECONDS = 10**9
SHORTEST_PERIOD = 0.0001
LONGEST_PERIOD = 3600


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
        # Custom sources are switched on first and the engine last, to keep switching uncounted.
        engine = self._catalogue.engine
        tracks.sort(key=lambda t: (not isinstance(t.counter, Capture), t.source is engine))
        return Sampler(tracks, failures, self._period)

    def _groups(self, events: Sequence[Event]) -> list[tuple[Source, list[Event]]]:
        groups = group_by_source(events if self._period else ())
        return [(self._catalogue.source(name), group) for name, group in groups.items()]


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
        self.events = {event: _interpolation(source, event) for event in events}
        self._period = round(period * NANOSECONDS)
        self._thread = thread
        self.counter = (
            source.open(events, period) if isinstance(source, CustomSource) else source.open(events)
        )
        self.totals: dict[str, Count] = {}
        self._samples: dict[str, list[Sample]] = defaultdict(list)
        self._stop, self._stopped = threading.Event(), threading.Event()
        self.fault: str | None = None

    def reset(self) -> None:
        self.totals = {}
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
                # Deadlines do not drift. One that is missed, or that follows a late sample too
                # closely to give a steady rate, is passed over.
                now = monotonic_ns()
                earliest = now + self._period // 2
                deadline += ((earliest - deadline) // self._period + 1) * self._period
                if self._stop.wait((deadline - now) / NANOSECONDS):
                    break
                self._take(monotonic_ns)
        except PerfidiousError as error:
            self.fault = str(error)
        finally:
            self._stopped.set()

    def _take(self, clock: Callable[[], int]) -> Reading:
        reading = self.counter.read()
        now = clock()
        for event in self.events:
            if (total := reading.values.get(event.name)) is not None:
                before = 0 if event.absolute else self.totals.get(event.name, 0)
                self._samples[event.name].append((now, total - before))
                self.totals[event.name] = total
        return reading

    def stop_sampling(self) -> None:
        self._stop.set()
        if not self.fault and not self._stopped.wait(guard.PATIENCE):
            self.fault = guard.overdue(f"source {self.source.name.removeprefix('custom:')}")
            if isinstance(self.counter, Capture):
                self.counter.abandon(self.fault)

    def drain(self, end: int) -> tuple[Mapping[str, list[Sample]], Mapping[str, str]]:
        """The samples since the counter was enabled, and the failures. It is disabled by now."""
        try:
            failures = {} if self.fault else self._take(lambda: end).failures
        except PerfidiousError as error:
            self.fault = str(error)
        if self.fault:
            return {}, {event.name: self.fault for event in self.events}
        samples, self._samples = self._samples, defaultdict(list)
        # A custom source may put times to its values, and then knows better than we do.
        return self.counter.drain() if isinstance(self.counter, Capture) else samples, failures

    def close(self) -> None:
        self._thread.end()
        self.counter.close()


def _interpolation(source: Source, event: Event) -> str:
    if isinstance(source, CustomSource):
        return source.offers[event.name].counter.interpolation
    return "step"


class Sampler(Counter):
    """Its reading covers the periods that have ended."""

    def __init__(self, tracks: list[_Track], failures: dict[str, str], period: float) -> None:
        events = {event: how for track in tracks for event, how in track.events.items()}
        self.sampling = Sampling(round(period * NANOSECONDS), events)
        self.periods: list[Period] = []
        self._tracks = tracks
        self._counters = [track.counter for track in tracks]
        self._built_in = [c for c in reversed(self._counters) if not isinstance(c, Capture)]
        self._unopened = failures
        self._recording = entities.Recording()
        self._first_entity = 0
        self._switch_interval = sys.getswitchinterval()
        #: None while disabled.
        self._start: int | None = None

    def reset(self) -> None:
        was_enabled = self._start is not None
        self.disable()
        self.periods = []
        self._recording = entities.Recording()
        for track in self._tracks:
            track.reset()
        if was_enabled:
            self.enable()

    def enable(self) -> None:
        if self._start is not None:
            return
        self._switch_interval = sys.getswitchinterval()
        if self._tracks:
            # A sampler waits this long for a busy body to hand over the interpreter.
            patience = self.sampling.interval / NANOSECONDS / 10
            sys.setswitchinterval(min(self._switch_interval, patience))
        self._first_entity = len(self._recording.entities)
        entities.RECORDINGS.append(self._recording)
        self._start = monotonic_ns()
        for track in self._tracks:
            track.start_sampling()
        for counter in self._counters:
            counter.enable()

    def disable(self) -> None:
        if (start := self._start) is None:
            return
        # First, so that they do not count the wait for the samplers.
        for counter in self._built_in:
            counter.disable()
        self._start = None
        samples: dict[str, list[Sample]] = {}
        failures = dict(self._unopened)
        for track in self._tracks:
            track.stop_sampling()
            track.counter.disable()
        end = monotonic_ns()
        for track in self._tracks:
            taken, failed = track.drain(end)
            samples.update(taken)
            failures.update(failed)
        entities.RECORDINGS.remove(self._recording)
        sys.setswitchinterval(self._switch_interval)
        began = slice(self._first_entity, len(self._recording.entities))
        self.periods.append(Period(start, end, samples, failures, self._recording, began))

    def read(self) -> Reading:
        failures = self.periods[-1].failures if self.periods else {}
        totals = {name: total for track in self._tracks for name, total in track.totals.items()}
        return Reading(
            {name: total for name, total in totals.items() if name not in failures},
            failures=failures,
            details=Details(self.sampling, self.periods),
        )

    def close(self) -> None:
        self.disable()
        while self._tracks:
            self._tracks.pop().close()
