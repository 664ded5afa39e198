"""The counter of a custom source: gathers what the source reports and what is read from it."""

from __future__ import annotations

import math
import numbers
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from pytest_perfidious.counters.source import Count, Counter, Event, Reading
from pytest_perfidious.sources.guard import SourceFault, guarded
from pytest_perfidious.sources.records import CustomCounter, Selection

if TYPE_CHECKING:
    from pytest_perfidious.sources.adapter import CustomSource

#: A time, and a delta's growth since the sample before or an absolute counter's level.
Sample = tuple[int, Count]

LIMIT = 2**63


@dataclass(frozen=True)
class Offer:
    """One event of a counter: the whole of it, or one core."""

    event: Event
    counter: CustomCounter
    ids: Sequence[int]


class Capture(Counter):
    """Adds up what a source's counters do while it is enabled."""

    def __init__(self, source: CustomSource, offers: list[Offer], period: float | None) -> None:
        self._source = source
        self._custom = source.custom
        self._offers = offers
        self.selection = Selection(period, frozenset(id for offer in offers for id in offer.ids))
        self._offers_by_id: dict[int, list[Offer]] = defaultdict(list)
        for offer in offers:
            for id in offer.ids:
                self._offers_by_id[id].append(offer)
        self._readable = list(dict.fromkeys(o.counter for o in offers if o.counter.read))
        #: By id: an absolute counter's level, or the running total that `read` last gave.
        self._last: dict[int, Count] = {}
        # Held for our own sums, and never while the source's code runs: that may hang.
        self._lock = threading.RLock()
        self._failures: dict[str, str] = {}
        self._counting = False
        self.reset()

    def reset(self) -> None:
        with self._lock:
            self._values: dict[str, Count] = {}
            #: What has come in without a time since the last sample.
            self._unsampled: dict[str, Count] = {}
            self._samples: dict[str, list[Sample]] = defaultdict(list)
        if self._counting:
            self._start_counting()

    def enable(self) -> None:
        if self in self._source.enabled:
            return
        # Nothing was heard while disabled, so a level from before may be out of date.
        self._last.clear()
        self._source.enabled.append(self)
        self._custom._listeners.append(self._hear)
        self._call("select", self._source.reselect, self._offers)
        self._start_counting()

    def disable(self) -> None:
        if self not in self._source.enabled:
            return
        self._collect()
        self._source.enabled.remove(self)
        try:
            # Even a source that has failed gets the chance to switch its hardware off.
            guarded(self._who("select"), self._source.reselect)
        except SourceFault as fault:
            self._spoil(self._offers, str(fault))
        self._take_sample()
        self._counting = False
        self._custom._listeners.remove(self._hear)

    def close(self) -> None:
        self.disable()

    def drain(self) -> dict[str, list[Sample]]:
        """Hand over the samples taken so far."""
        with self._lock:
            samples, self._samples = self._samples, defaultdict(list)
        return samples

    def abandon(self, reason: str) -> None:
        """Give up on a source that has hung another thread."""
        self._spoil(self._offers, reason)

    def read(self) -> Reading:
        if self._counting:
            self._collect()
            self._take_sample()
        values: dict[str, Count] = {}
        with self._lock:
            failures = dict(self._failures)
            for offer in self._offers:
                name = offer.event.name
                if name in failures:
                    continue
                value = self._values.get(name, 0) * offer.counter.multiplier
                if offer.event.absolute and name not in self._values:
                    failures[name] = f"source {self._custom.name} reported no level for {name}"
                elif abs(value) >= LIMIT:
                    failures[name] = f"source {self._custom.name}: {name} does not fit 64 bits"
                else:
                    values[name] = value
        return Reading(values, failures=failures)

    def _start_counting(self) -> None:
        # What has gathered until now is from before the region, and only sets starting points.
        self._counting = False
        self._collect()
        with self._lock:
            self._counting = True
            for offer in self._offers:
                if offer.event.absolute and any(id in self._last for id in offer.ids):
                    self._note(offer, self._level(offer), monotonic_ns())

    def _collect(self) -> None:
        self._call("poll", self._custom.poll, self._offers)
        for counter in self._readable:
            offers = [offer for offer in self._offers if offer.counter is counter]
            self._call(f"reading {counter.name}", partial(self._read, counter), offers)

    def _read(self, counter: CustomCounter) -> None:
        assert counter.read
        given: Any = counter.read()
        values = list(given) if counter.cores else [given]
        if len(values) != len(counter.ids):
            raise ValueError(f"{len(values)} values for {counter.cores} cores")
        now = dict(zip(counter.ids, map(_number, values), strict=True))
        with self._lock:
            if counter.kind == "absolute":
                self._add(now, None)
                return
            if self._counting:
                self._add({id: total - self._last[id] for id, total in now.items()}, None)
            self._last.update(now)

    def _hear(self, values: Mapping[int, Count], time: int | None) -> None:
        try:
            if not isinstance(values, Mapping):
                raise ValueError(f"it takes a dict of values by id, not {values!r:.40}")
            for id in values:
                if id not in self._custom._by_id:
                    raise ValueError(f"no counter has the id {id!r}")
            if time is not None and not isinstance(time, numbers.Integral):
                raise ValueError(f"the time {time!r} is not in whole nanoseconds")
        except ValueError as error:
            self._spoil(self._offers, f"{self._who('report')}: {error}")
            return
        checked = {}
        for id in values:
            try:
                checked[id] = _number(values[id])
            except ValueError as error:
                self._spoil(self._offers_by_id.get(id, ()), f"{self._who('report')}: {error}")
        self._add(checked, None if time is None else int(time))

    def _add(self, values: Mapping[int, Count], time: int | None) -> None:
        """Take in growths and levels. The cores of one batch change at the same moment."""
        with self._lock:
            changed: dict[str, Count] = defaultdict(int)
            for id, value in values.items():
                for offer in self._offers_by_id.get(id, ()):
                    changed[offer.event.name] += value
                    if offer.event.absolute:
                        self._last[id] = value
                    elif value < 0 and self._counting:
                        self._spoil(
                            [offer],
                            f"source {self._custom.name}: {offer.event.name} went down by "
                            f"{-value}. A delta counter only grows; a level is kind='absolute'",
                        )
            if self._counting:
                for name, growth in changed.items():
                    offer = self._source.offers[name]
                    self._note(offer, self._level(offer) if offer.event.absolute else growth, time)

    def _level(self, offer: Offer) -> Count:
        return sum(self._last.get(id, 0) for id in offer.ids)

    def _note(self, offer: Offer, value: Count, time: int | None) -> None:
        name = offer.event.name
        _merge(self._values, offer, value)
        if time is None:
            _merge(self._unsampled, offer, value)
        elif self.selection.period:
            self._samples[name].append((time, value * offer.counter.multiplier))

    def _take_sample(self) -> None:
        if not self.selection.period:
            return
        with self._lock:
            now = monotonic_ns()
            for offer in self._offers:
                name, samples = offer.event.name, self._samples[offer.event.name]
                if name in self._unsampled:
                    samples.append((now, self._unsampled.pop(name) * offer.counter.multiplier))
                elif not offer.event.absolute:
                    samples.append((now, 0))
                elif name in self._values:
                    samples.append((now, self._level(offer) * offer.counter.multiplier))

    def _call(self, what: str, function: Callable[[], None], offers: list[Offer]) -> None:
        """Run the source's code, unless all that it could still give is spoiled already."""
        if any(offer.event.name not in self._failures for offer in offers):
            try:
                guarded(self._who(what), function)
            except SourceFault as fault:
                self._spoil(offers, str(fault))

    def _who(self, what: str) -> str:
        return f"source {self._custom.name}: {what}"

    def _spoil(self, offers: Iterable[Offer], reason: str) -> None:
        with self._lock:
            for offer in offers:
                self._failures.setdefault(offer.event.name, reason)


def _merge(values: dict[str, Count], offer: Offer, value: Count) -> None:
    name = offer.event.name
    if name in values:
        value = max(values[name], value) if offer.event.absolute else values[name] + value
    values[name] = value


def _number(value: object) -> Count:
    """A plain int or float, also from NumPy's kinds."""
    if isinstance(value, numbers.Integral):
        if abs(int(value)) < 2 * LIMIT:
            return int(value)
        raise ValueError("a value does not fit 64 bits")
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    raise ValueError(f"{value!r} is not a finite number")
