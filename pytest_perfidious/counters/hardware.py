"""The hardware engine: the CPU's own counters, through perf_event_open."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_perfidious._native.perf import ffi, lib
from pytest_perfidious.counters.perf import names
from pytest_perfidious.counters.perf.encoding import PerfEvent
from pytest_perfidious.counters.perf.group import Group, refusal_of, split, try_out
from pytest_perfidious.counters.perf.refusals import NOT_SUPPORTED, RefusedError
from pytest_perfidious.counters.perf.tasks import TEST
from pytest_perfidious.counters.source import NOISY_TOLERANCE, Engine, EngineCounter, Event

#: Raise this when a change makes the same code count differently.
_COUNTING_RULES = "1"

# Events that repeat, with their floors: an interrupt or a page fault can add one to the count.
_STEADY = {"instructions": 200, "branches": 100}
# What cold caches, or one interruption, cost a short body.
_CYCLES_FLOOR = 50_000
_NOISY_FLOOR = 2_000

_NO_PMU = (
    "this machine has no PMU, as is usual in virtual machines and hosted CI. Use "
    "--perf-engine=emulated, which needs none, or turn on the hypervisor's virtual PMU."
)


class HardwareEngine(Engine):
    name = "hardware"

    def unavailable(self) -> str | None:
        try:
            reading = try_out([names.known("instructions")])
        except RefusedError as refusal:
            return _NO_PMU if refusal.errno in NOT_SUPPORTED else refusal.reason
        # Some hypervisors offer a PMU that never counts.
        return _NO_PMU if reading.values.get("instructions") == 0 else None

    def identity(self) -> Mapping[str, str]:
        return {"cpu": self._cpu, "counting": _COUNTING_RULES}

    def events(self) -> Sequence[Event]:
        return [self._describe(event) for event in names.listed() if names.on_cpu(event)]

    def find(self, name: str) -> Event | None:
        event = names.parse(name)
        return self._describe(event) if event and names.on_cpu(event) else None

    def obstacle(self, event: Event) -> str | None:
        refusal = refusal_of(names.known(event.name))
        return (self.unavailable() or refusal.reason) if refusal else None

    def plan(self, events: Sequence[Event]) -> list[tuple[Event, ...]]:
        by_name = {event.name: event for event in events}
        groups = split([names.known(name) for name in by_name])
        return [tuple(by_name[event.name] for event in group) for group in groups]

    def open(self, events: Sequence[Event]) -> EngineCounter:
        return _HardwareCounter([names.known(event.name) for event in events], TEST)

    @cached_property
    def _cpu(self) -> str:
        return cpu_model(Path("/proc/cpuinfo").read_text("utf-8", "replace"))

    def _describe(self, event: PerfEvent) -> Event:
        if event.name in _STEADY:
            return Event(event.name, self.name, event.description, floor=_STEADY[event.name])
        return Event(
            event.name,
            self.name,
            event.description,
            noisy=True,
            tolerance=NOISY_TOLERANCE,
            floor=_CYCLES_FLOOR if "cycles" in event.name.lower() else _NOISY_FLOOR,
        )


class _HardwareCounter(Group, EngineCounter):
    _profile: Any = None

    def native_reader(self) -> tuple[int, int]:
        if self._profile is None:
            encodings = [vars(encoding) for encoding in names.known("instructions").encodings]
            self._profile = ffi.new("struct perf_profile *", (len(encodings), encodings))
        reader = ffi.addressof(lib, "perf_thread_total")
        return int(ffi.cast("uintptr_t", reader)), int(ffi.cast("uintptr_t", self._profile))

    def close(self) -> None:
        super().close()
        if self._profile is not None:
            lib.perf_thread_release()


def cpu_model(cpuinfo: str) -> str:
    """The model, from the text of /proc/cpuinfo."""

    def values(key: str) -> str:
        found = re.findall(rf"^{key}[ \t]*:(.*)", cpuinfo, re.MULTILINE)
        return "+".join(sorted({" ".join(value.split()) for value in found}))

    if part := values("CPU part"):
        return f"implementer {values('CPU implementer')} part {part}"
    if family := values("cpu family"):
        # Clouds give one name to several generations.
        return f"{values('model name')} (family {family} model {values('model')})"
    return values("model name") or values("cpu") or values("uarch") or "unknown"
