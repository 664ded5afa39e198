"""What a source registers, and what it is told."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_perfidious.counters.source import Count
from pytest_perfidious.errors import SettingError

Kind = Literal["delta", "absolute"]
Interpolation = Literal["linear", "step"]
#: Gives a counter's running total or level: one number, or one for each core.
Reader = Callable[[], Count | Sequence[Count]]

MAX_CORES = 4096


def check_name(what: str, name: str) -> None:
    # Names end up in comma-separated lists and in `name=tolerance`.
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise SettingError(f"{name!r} cannot name a {what}: use letters, digits, '_', '-' and '.'")


def _check_cores(name: str, cores: int) -> None:
    if not isinstance(cores, int) or not 0 <= cores <= MAX_CORES:
        raise SettingError(f"{name}: cores must be from 0 to {MAX_CORES}, not {cores!r}")


@dataclass(frozen=True)
class Category:
    """A namespace: its counters are selected as `category.counter`."""

    name: str

    def __post_init__(self) -> None:
        check_name("category", self.name)


@dataclass(frozen=True)
class Device:
    """What counters are measured on. If it has cores, they have a value for each."""

    name: str
    cores: int = 0
    category: Category | None = None

    def __post_init__(self) -> None:
        check_name("device", self.name)
        _check_cores(self.name, self.cores)


@dataclass(frozen=True)
class CounterSet:
    """Counters that compete for registers: at most `size` count in one pass (0 for any number)."""

    name: str
    size: int = 0
    category: Category | None = None

    def __post_init__(self) -> None:
        check_name("counter set", self.name)
        if not isinstance(self.size, int) or self.size < 0:
            raise SettingError(f"{self.name}: size must be 0 or more, not {self.size!r}")


Parent = Category | Device | CounterSet


@dataclass(frozen=True, eq=False)
class CustomCounter:
    """A registered counter. `CounterSource.add_counter` describes the fields."""

    name: str
    description: str
    id: int
    read: Reader | None
    kind: Kind
    interpolation: Interpolation
    multiplier: Count
    units: str
    category: Category | None
    device: Device | None
    counter_set: CounterSet | None
    cores: int
    noisy: bool

    def __post_init__(self) -> None:
        check_name("counter", self.name)
        _check_cores(self.name, self.cores)
        scales = isinstance(self.multiplier, Count) and 0 < abs(self.multiplier) < math.inf
        for field, is_valid, expected in [
            ("description", isinstance(self.description, str), "text"),
            ("id", isinstance(self.id, int) and self.id >= 0, "a whole number, 0 or more"),
            ("read", self.read is None or callable(self.read), "a function"),
            ("kind", self.kind in ("delta", "absolute"), "'delta' or 'absolute'"),
            ("interpolation", self.interpolation in ("linear", "step"), "'linear' or 'step'"),
            ("multiplier", scales, "a finite number other than 0"),
            ("units", isinstance(self.units, str), "text"),
        ]:
            if not is_valid:
                value = getattr(self, field)
                raise SettingError(f"{self.name}: {field} must be {expected}, not {value!r}")

    @property
    def ids(self) -> range:
        """The source's own ids for it: one, or one for each core."""
        return range(self.id, self.id + max(self.cores, 1))

    @property
    def event_name(self) -> str:
        return f"{self.category.name}.{self.name}" if self.category else self.name

    @property
    def event_ids(self) -> dict[str, Sequence[int]]:
        """Its events, the whole and then each core, with the ids that add up to each."""
        cores = {f"{self.event_name}.core{core}": [self.id + core] for core in range(self.cores)}
        return {self.event_name: self.ids, **cores}


@dataclass(frozen=True)
class Selection:
    """The ids to count from now on. It replaces the one before, and is false if it stops them."""

    #: Seconds between samples; None if only the region's start and end are read.
    period: float | None = 0
    ids: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return self.period != 0 and bool(self.ids)


@dataclass(frozen=True)
class CounterStatus:
    id: int
    #: Unique among all sources in this process; None until the hook has returned the source.
    global_id: int | None
    enabled: bool
    #: As in `Selection`; 0 while the counter is not enabled.
    period: float | None
