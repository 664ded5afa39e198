"""An event as perf_event_open takes it."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_perfidious._native.perf import lib

TYPE_HARDWARE = 0
TYPE_SOFTWARE = 1
TYPE_CACHE = 3
TYPE_RAW = 4

USER: int = lib.PERF_EXCLUDE_USER
KERNEL: int = lib.PERF_EXCLUDE_KERNEL
HYPERVISOR: int = lib.PERF_EXCLUDE_HYPERVISOR
IDLE: int = lib.PERF_EXCLUDE_IDLE
HOST: int = lib.PERF_EXCLUDE_HOST
GUEST: int = lib.PERF_EXCLUDE_GUEST
#: What is excluded to count user space alone.
USER_ONLY = KERNEL | HYPERVISOR | GUEST

#: The `pmu` of an event that every core of the CPU counts, and of one that the kernel counts.
ALL_CORES = "cpu"
SOFTWARE = "software"


@dataclass(frozen=True)
class Encoding:
    type: int
    config: int = 0
    config1: int = 0
    config2: int = 0
    exclude: int = 0


@dataclass(frozen=True)
class PerfEvent:
    #: The canonical spelling, which parses back to this event.
    name: str
    description: str
    #: Only events of one PMU can share a group, though software events can join any.
    pmu: str
    #: One for each kind of core. Their counts add up.
    encodings: tuple[Encoding, ...]

    @property
    def base_name(self) -> str:
        """The name without perf's modifiers."""
        return self.name.partition(":")[0]
