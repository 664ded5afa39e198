"""The public handle: count any events around any code, with or without pytest."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Literal, NoReturn, get_args

from pytest_perfidious.counters.catalogue import Catalogue, choose_engine, split_names
from pytest_perfidious.counters.combined import combine
from pytest_perfidious.counters.derived import derived
from pytest_perfidious.counters.perf.group import Group
from pytest_perfidious.counters.perf.tasks import Target
from pytest_perfidious.counters.software import SoftwareSource, open_counters
from pytest_perfidious.counters.source import Count, Counter, Event
from pytest_perfidious.errors import (
    CounterIOError,
    CounterOverflowError,
    NotCountedError,
    SettingError,
)

Overflow = Literal["raise", "warn", "saturate", "wrap"]

_INT64_MAX = 2**63 - 1
_ID_LIMIT = 2**31
_KERNEL_SOURCES = ("hardware", "software")


@dataclass(frozen=True)
class ReadResult:
    #: Nanoseconds for which the events were enabled, and for which they were being counted.
    time_enabled: int
    time_running: int
    #: By canonical event name.
    values: dict[str, Count]
    #: The events whose values come from a model.
    modelled: tuple[str, ...] = ()
    #: Work known to be missing from the values, such as that of an exec'd child.
    missing: str | None = None

    @property
    def derived(self) -> dict[str, float]:
        """IPC and miss rates, for those whose parts were counted."""
        return derived(self.values)


class Handle:
    """Counts while it is enabled, and adds up until it is reset. `open` makes one."""

    def __init__(self, counter: Counter, events: Sequence[Event], overflow: Overflow) -> None:
        #: The canonical names of its events, in the order of `raw_stream`.
        self.events = tuple(event.name for event in events)
        self._modelled = tuple(event.name for event in events if event.modelled)
        self._overflow = overflow
        self._counter = counter
        self._release = weakref.finalize(self, counter.close)
        self._release.atexit = False
        # A lone group of the kernel's has a short way to its result.
        self._group = counter if isinstance(counter, Group) else None
        if self._group:
            self.events = tuple(self._group.names)
        _handles.add(self)

    def enable(self) -> Handle:
        self._counter.enable()
        return self

    def disable(self) -> Handle:
        self._counter.disable()
        return self

    def reset(self) -> Handle:
        self._counter.reset()
        return self

    def read(self) -> ReadResult:
        """Raises NotCountedError rather than give a part of a count, or a scaled one."""
        if group := self._group:
            totals = group.totals()
            running, enabled = totals.pop(), totals.pop()
            if running == enabled and max(totals) <= _INT64_MAX:
                # A frozen dataclass's __init__ would cost more than the system call did.
                result = object.__new__(ReadResult)
                fields = result.__dict__
                fields["time_enabled"] = fields["time_running"] = running
                fields["values"] = dict(zip(self.events, totals))  # noqa: B905
                fields["missing"] = group.missing
                return result
        reading = self._counter.read()
        for name, reason in reading.failures.items():
            raise NotCountedError(f"there is no whole count of {name}: {reason}")
        return ReadResult(
            reading.time_enabled,
            reading.time_running,
            {name: _fit(name, reading.values[name], self._overflow) for name in self.events},
            self._modelled,
            reading.missing,
        )

    def read_dict(self) -> dict[str, Count]:
        return self.read().values

    def raw_stream(self) -> BinaryIO:
        """The kernel's group read format, on a duplicate descriptor that the caller closes."""
        if isinstance(self._counter, _Unusable):
            self._counter.read()
        if not isinstance(self._counter, Group):
            raise CounterIOError(
                "raw_stream needs events that the kernel counts in one group: those of the "
                "hardware engine, and software events that perf_event_open allows here."
            )
        return self._counter.raw_stream()

    def close(self) -> None:
        self._retire("the handle is closed")
        self._release()

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a handle cannot be copied or pickled: open another")

    def __repr__(self) -> str:
        return f"<Handle {', '.join(self.events)}{'' if self._release.alive else ' (closed)'}>"

    def _retire(self, reason: str) -> None:
        self._group = None
        self._counter = _Unusable(reason)


class _Unusable(Counter):
    """Stands in for a counter that is gone, so that a live one needs no check on each call."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self) -> NoReturn:
        raise CounterIOError(self._reason)

    enable = disable = reset = read = close = _refuse


_handles: weakref.WeakSet[Handle] = weakref.WeakSet()


def _after_fork() -> None:
    for handle in list(_handles):
        if handle._release.alive:
            handle._retire(
                "the handle belongs to the parent process, whose counts include this child's "
                "work. Open another to count here."
            )


os.register_at_fork(after_in_child=_after_fork)


def open(
    events: str | Iterable[str],
    pid: int = 0,
    cpu: int = -1,
    engine: str = "auto",
    *,
    overflow: Overflow = "raise",
) -> Handle:
    """A disabled handle on `events`, given as a list or as one comma-separated string.

    It counts every thread of process `pid` (0 is this one) and all that they go on to start.
    With `cpu`, it counts only while they run there. `overflow` says what becomes of a value that
    does not fit a signed 64-bit integer.
    """
    if overflow not in get_args(Overflow):
        modes = ", ".join(get_args(Overflow))
        raise SettingError(f"unknown overflow mode {overflow!r}: choose one of {modes}")
    target = _target(pid, cpu)
    names = split_names(events)
    if not names:
        raise SettingError("no event was named. `perfidious list` shows them all.")
    software = [SoftwareSource().find(name) for name in names]
    if engine == "auto" and all(software):
        chosen = tuple(dict.fromkeys(filter(None, software)))
        return Handle(combine(open_counters(chosen, target)), chosen, overflow)
    catalogue = Catalogue(choose_engine(engine))
    chosen = catalogue.resolve(names)
    return Handle(combine(_open_counters(catalogue, chosen, target)), chosen, overflow)


def _target(pid: int, cpu: int) -> Target:
    for name, number in (("pid", pid), ("cpu", cpu)):
        if not isinstance(number, int) or not -1 <= number < _ID_LIMIT:
            raise SettingError(f"{name} must be a whole number from -1 up, not {number!r}")
    if pid == cpu == -1:
        raise SettingError("pid=-1 counts everything on one CPU, so it needs a cpu")
    return Target(pid, cpu)


def _open_counters(
    catalogue: Catalogue, events: Sequence[Event], target: Target
) -> Iterator[Counter]:
    """Hardware and software events share a group where they can."""
    engine, by_source = catalogue.engine, catalogue.plan_one_run(events)
    if not target.is_this_process:
        for source in (engine.name, *by_source):
            if source not in _KERNEL_SOURCES:
                raise CounterIOError(
                    f"{source} events are counted inside this process, so they take neither "
                    "another pid nor a cpu. Only hardware and software events do."
                )
    own, software = by_source.pop(engine.name, ()), by_source.pop("software", ())
    for source, others in by_source.items():
        yield catalogue.source(source).open(others)
    if engine.name in _KERNEL_SOURCES:
        yield from open_counters(own + software, target)
    else:
        yield from open_counters(software, target)
        if own:
            yield engine.open(own)


def _fit(name: str, value: Count, overflow: Overflow) -> Count:
    """Deal with a value past a signed 64-bit integer, which many JSON readers cannot hold."""
    if value <= _INT64_MAX:
        return value
    if overflow == "saturate":
        return _INT64_MAX
    if overflow == "wrap":
        return (value + 2**63) % 2**64 - 2**63
    problem = f"{name} is {value}, which does not fit a signed 64-bit integer"
    if overflow == "raise":
        raise CounterOverflowError(f"{problem}. Reset sooner, or open with another `overflow`.")
    warnings.warn(problem, RuntimeWarning, stacklevel=2)
    return value
