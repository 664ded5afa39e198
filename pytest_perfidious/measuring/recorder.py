"""Counts regions of running code in this process, and takes the harness's own cost off."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Coroutine, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType, FunctionType
from typing import Any, TypeVar

from pytest_perfidious.counters.source import Count, Counter, Event, Reading
from pytest_perfidious.errors import PerfidiousError
from pytest_perfidious.measuring.protocol import RegionName

T = TypeVar("T")
Switch = Callable[[], None]
#: Makes ready to count, and gives the switches.
Begin = Callable[[], tuple[Switch, Switch]]

# The first rehearsal pays for whatever the counter sets up lazily.
_REHEARSALS = 2
_ENTRIES_PER_FREEZE = 100


def _count_call(on: Switch, off: Switch, function: Callable[..., T], args: Any, kwargs: Any) -> T:
    __tracebackhide__ = True
    on()
    try:
        return function(*args, **kwargs)
    finally:
        off()


async def _count_await(on: Switch, off: Switch, coroutine: Coroutine[Any, Any, T]) -> T:
    __tracebackhide__ = True
    on()
    try:
        return await coroutine
    finally:
        off()


class Block:
    """The context manager of a region. All but the switching is outside the count."""

    def __init__(
        self,
        begin: Begin,
        end: Callable[[bool], object],
        value: Any = None,
    ) -> None:
        self._begin, self._end, self._value = begin, end, value

    def __enter__(self) -> Any:
        on, self._off = self._begin()
        on()
        return self._value

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._off()
        self._end(kind is not None)


def _empty_function(positional: int, keywords: Sequence[str]) -> Callable[..., None]:
    """New code that does nothing, and so is as cold as a test's, for the same arguments."""
    names = (*(f".{index}" for index in range(positional)), *keywords)
    code = (lambda: None).__code__
    return FunctionType(
        code.replace(co_argcount=len(names), co_nlocals=len(names), co_varnames=names), {}
    )


def _rehearse_call(args: Any, kwargs: Any, begin: Begin) -> None:
    empty = _empty_function(len(args), kwargs)
    _count_call(*begin(), empty, args, kwargs)


def _rehearse_await(begin: Begin) -> None:
    async def empty() -> None:
        pass

    coroutine = FunctionType(empty.__code__.replace(), {})()
    with suppress(StopIteration):
        _count_await(*begin(), coroutine).send(None)


def _rehearse_block(begin: Begin) -> None:
    def empty(block: Block) -> None:
        with block as _counts:
            pass

    FunctionType(empty.__code__.replace(), {})(Block(begin, bool))


def warm_harness(counter: Counter) -> None:
    """Let the interpreter specialise our code now, and not between a rehearsal and its count."""
    for _ in range(100):
        for rehearse in (partial(_rehearse_call, (), {}), _rehearse_await, _rehearse_block):
            rehearse(lambda: (counter.enable, counter.disable))
    counter.read()


@dataclass(eq=False)
class Entry:
    """One entry into a region."""

    name: RegionName
    reading: Reading = field(default_factory=lambda: Reading({}))
    ended: bool = False
    #: It was left by an exception.
    raised: bool = False
    #: The counter's totals when it was entered, if it did not start from a reset.
    start: Reading | None = None


class Recorder:
    """Regions may repeat, nest and overlap. One counter serves them all, by differences."""

    def __init__(
        self,
        events: Sequence[Event],
        counter: Counter,
        before_count: Callable[[], object] | None,
        before_rehearsal: Callable[[], object] = lambda: None,
    ) -> None:
        """`before_count` steadies a fork. It is None in the user's own process."""
        self.entries: list[Entry] = []
        self._events = events
        self._counts_io = any(event.source == "io" for event in events)
        self._before_count, self._before_rehearsal = before_count, before_rehearsal
        self._counter = counter
        self._open: list[Entry] = []
        self._names: set[RegionName] = set()
        self._overheads: dict[Hashable, Mapping[str, Count]] = {}
        # The harness's cost in the counter's running totals.
        self._owed: dict[str, Count] = {}
        self._tracers: tuple[Any, Any] = (None, None)

    def call(self, function: Callable[..., T], args: Any, kwargs: Any) -> T:
        __tracebackhide__ = True
        entry, raised = Entry(None), True
        form = (len(args), *kwargs)
        on, off = self._begin(entry, form, partial(_rehearse_call, args, kwargs))
        try:
            result = _count_call(on, off, function, args, kwargs)
            raised = False
            return result
        finally:
            self._end(entry, form, raised)

    async def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        __tracebackhide__ = True
        entry, raised = Entry(None), True
        on, off = self._begin(entry, "await", _rehearse_await)
        try:
            result = await _count_await(on, off, coroutine)
            raised = False
            return result
        finally:
            self._end(entry, "await", raised)

    def block(self, entry: Entry, value: Any) -> Block:
        begin = partial(self._begin, entry, "block", _rehearse_block)
        return Block(begin, partial(self._end, entry, "block"), value)

    @property
    def counting(self) -> bool:
        return bool(self._open)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave something out of the open regions."""
        self._counter.disable()
        regions, self._open = self._open, []
        try:
            yield
        finally:
            self._open = regions
            self._counter.enable()

    def close(self) -> None:
        self._counter.close()

    def _begin(
        self, entry: Entry, form: Hashable, rehearse: Callable[[Begin], None]
    ) -> tuple[Switch, Switch]:
        counter = self._counter
        counter.disable()
        if not self._open:
            self._tracers = sys.gettrace(), sys.getprofile()
            _set_tracers(None, None)
        # Repeats of one region share the counter's totals, so that its details cover them all.
        repeat = form in self._overheads and self.entries and self.entries[-1].name == entry.name
        if form not in self._overheads:
            self._overheads[form] = self._calibrate(rehearse)
        if self._open or repeat:
            entry.start = self._totals()
        else:
            self._reset()
        self._open.append(entry)
        self.entries.append(entry)
        self._settle(entry.name)
        return counter.enable, counter.disable

    def _settle(self, name: RegionName) -> None:
        """A full collection visits every entry so far, which a region in a loop cannot afford."""
        if self._before_count:
            if len(self.entries) % _ENTRIES_PER_FREEZE == 0:
                gc.collect()
                gc.freeze()
            self._before_count()
        elif name not in self._names:
            self._names.add(name)
            gc.collect()

    def _end(self, entry: Entry, form: Hashable, raised: bool) -> None:
        self._owe(self._overheads[form])
        totals = self._totals()
        self._open.remove(entry)
        start, entry.start = entry.start or Reading({}), None
        values, failures = {}, dict(totals.failures)
        for event in self._events:
            name = event.name
            if name not in totals.values:
                continue
            if not event.absolute:
                growth = totals.values[name] - start.values.get(name, 0)
                # Calibration can overshoot. A custom count may rightly be negative.
                values[name] = max(0, growth) if event.calibrated else growth
            elif self._open:
                failures[name] = f"{name} is a level, which a region inside another cannot have"
            else:
                values[name] = totals.values[name]
        details = totals.details
        if self._counts_io and "io" in start.details and "io" in details:
            from pytest_perfidious.causes.files import files_since

            details = {**details, "io": files_since(start.details["io"], details["io"])}
        entry.reading = replace(totals, values=values, failures=failures, details=details)
        entry.ended, entry.raised = True, raised
        if self._open:
            self._counter.enable()
        else:
            _set_tracers(*self._tracers)

    def _calibrate(self, rehearse: Callable[[Begin], None]) -> Mapping[str, Count]:
        names = [event.name for event in self._events if event.calibrated and not event.absolute]
        least: dict[str, Count] = {}
        for _ in range(_REHEARSALS if names else 0):
            if not self._open:
                self._reset()
            before = self._totals().values if self._open else {}
            rehearse(self._begin_rehearsal)
            after = self._totals().values
            costs = {name: after[name] - before.get(name, 0) for name in names if name in after}
            self._owe(costs)
            least |= {name: min(cost, least.get(name, cost)) for name, cost in costs.items()}
        return least

    def _begin_rehearsal(self) -> tuple[Switch, Switch]:
        self._before_rehearsal()
        return self._counter.enable, self._counter.disable

    def _reset(self) -> None:
        self._counter.reset()
        self._owed = {}

    def _owe(self, costs: Mapping[str, Count]) -> None:
        for name, cost in costs.items():
            self._owed[name] = self._owed.get(name, 0) + cost

    def _totals(self) -> Reading:
        try:
            reading = self._counter.read()
        except PerfidiousError as error:
            return Reading({}, failures={event.name: str(error) for event in self._events})
        values = {name: value - self._owed.get(name, 0) for name, value in reading.values.items()}
        return replace(reading, values=values)


def _set_tracers(trace: Any, profile: Any) -> None:
    """Changing a tracer throws specialised bytecode away, so touch only what differs."""
    if sys.gettrace() is not trace:
        # It saw our frames entered on the way in, so it must see them left on the way out.
        frame: FrameType | None = sys._getframe()
        while trace and frame and frame.f_globals is globals():
            frame.f_trace, frame = frame.f_trace or trace, frame.f_back
        sys.settrace(trace)
    if sys.getprofile() is not profile:
        sys.setprofile(profile)
