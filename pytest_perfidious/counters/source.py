"""The interface between everything that counts and everything that uses counts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Count = int | float

#: Native ids of our own threads, such as a sampler. Engines leave them out of every count.
HARNESS_THREADS: set[int] = set()

#: The default tolerance of an event that the machine's load can move.
NOISY_TOLERANCE = 0.2


@dataclass(frozen=True)
class Event:
    """One countable thing. `name` is its canonical spelling, and its key in baselines."""

    name: str
    source: str
    description: str = ""
    units: str = ""
    #: Comes from a model, and is labelled so wherever it is shown.
    modelled: bool = False
    #: Moves with the machine's load, so the least of several passes is gated.
    noisy: bool = False
    #: A level, such as a peak, and not a running total: readings do not add up.
    absolute: bool = False
    #: Switching its counter adds to it, so that cost is found by rehearsal and taken off.
    calibrated: bool = True
    #: The default tolerance, as a fraction of the baseline.
    tolerance: float = 0.01
    #: By default, a change of this much or less passes however small the baseline is.
    floor: Count = 0


@dataclass(frozen=True)
class Reading:
    """What a counter has seen while enabled, since it was opened or last reset."""

    values: Mapping[str, Count]
    #: Nanoseconds. `time_running` is the smaller when the kernel multiplexed the counter.
    time_enabled: int = 0
    time_running: int = 0
    #: Work known to be missing from `values`, such as that of an exec'd child.
    missing: str | None = None
    #: Events that have no whole count, each with the reason. They are absent from `values`.
    failures: Mapping[str, str] = field(default_factory=dict)
    #: JSON data that explains the values, by kind, such as "io" or "profile".
    details: Mapping[str, Any] = field(default_factory=dict)


def merge_readings(readings: Sequence[Reading]) -> Reading:
    """One reading from several. Where they overlap, and for the times, the last wins."""
    return Reading(
        {name: value for each in readings for name, value in each.values.items()},
        readings[-1].time_enabled,
        readings[-1].time_running,
        "; ".join(dict.fromkeys(each.missing for each in readings if each.missing)) or None,
        {name: why for each in readings for name, why in each.failures.items()},
        {kind: data for each in readings for kind, data in each.details.items()},
    )


class Counter(ABC):
    """Counts a group of events. It starts disabled, and adds up over enabled periods.

    Switching it to the state that it is in does nothing. The cost of `enable` and `disable` is
    the same every time, so that callers can calibrate it away. Any thread may `read` at any time.
    """

    @abstractmethod
    def enable(self) -> None: ...

    @abstractmethod
    def disable(self) -> None: ...

    @abstractmethod
    def reset(self) -> None:
        """Start again from zero and from a fixed state, such as empty modelled caches."""

    @abstractmethod
    def read(self) -> Reading: ...

    @abstractmethod
    def close(self) -> None:
        """Disable and release. Closing twice is harmless."""


class Source(ABC):
    """Offers events and opens counters for them. Making one is cheap and has no side effect."""

    name: str

    @abstractmethod
    def events(self) -> Sequence[Event]:
        """The events to list and to suggest, whether or not they can be counted here."""

    def find(self, name: str) -> Event | None:
        """The event that a user means by `name`, if this source has it."""
        return next((e for e in self.events() if e.name.lower() == name.lower()), None)

    def obstacle(self, event: Event) -> str | None:
        """Why `event` cannot be counted on this machine, with the remedy; None if it can."""
        return None

    def plan(self, events: Sequence[Event]) -> list[tuple[Event, ...]]:
        """Split `events` into groups that each give whole counts in one run of the code."""
        return [tuple(events)]

    def prepare(self, events: Sequence[Event]) -> None:  # noqa: B027
        """Called in a test's fork before its fixtures are set up, to watch what they start."""

    @abstractmethod
    def open(self, events: Sequence[Event]) -> Counter: ...


class EngineCounter(Counter):
    @abstractmethod
    def native_reader(self) -> tuple[int, int]:
        """Addresses of `uint64_t read(void *context)` and its context.

        It gives the calling thread's running total of instructions, for profilers written in C.
        """


class Engine(Source):
    """The source of the CPU's events: `hardware` or `emulated`."""

    @abstractmethod
    def unavailable(self) -> str | None:
        """Why this engine cannot run on this machine, with the remedy; None if it can."""

    @abstractmethod
    def identity(self) -> Mapping[str, str]:
        """What must be equal for its counts to compare: counting rules, CPU level or model."""

    def pinned_variables(self) -> Mapping[str, str | None]:
        """Environment variables to set (or, with None, remove) for the measuring process."""
        return {}

    def before_fork(self) -> int:
        """The address of a `void (void)` for a fork server to call before each fork, or 0.

        It may do work once that every fork would repeat. It must leave Python and malloc alone.
        """
        return 0

    @abstractmethod
    def open(self, events: Sequence[Event]) -> EngineCounter: ...
