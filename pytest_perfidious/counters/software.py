"""Events that need no PMU in the CPU: the kernel's own, and those of other devices in sysfs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_perfidious.counters.combined import combine
from pytest_perfidious.counters.perf import names
from pytest_perfidious.counters.perf.encoding import KERNEL, SOFTWARE, PerfEvent
from pytest_perfidious.counters.perf.group import Group, refusal_of
from pytest_perfidious.counters.perf.tasks import TEST, Target
from pytest_perfidious.counters.source import NOISY_TOLERANCE, Counter, Event, Source
from pytest_perfidious.counters.usage import USAGE_EVENTS, UsageCounter
from pytest_perfidious.errors import CounterIOError

_DURATION = "duration_time"
_CLOCK_FLOOR = 1_000_000
_COUNT_FLOOR = 20

# They miss nothing with the kernel excluded, and so open without privilege.
_WHOLE_IN_USER_SPACE = (*names.CLOCKS, "alignment-faults", "emulation-faults")
_KERNEL_ONLY = ("context-switches", "cpu-migrations", "cgroup-switches")


class SoftwareSource(Source):
    name = "software"

    def events(self) -> Sequence[Event]:
        listed = [event.name for event in names.listed() if not names.on_cpu(event)]
        return [event for event in map(self.find, [*listed, _DURATION]) if event]

    def find(self, name: str) -> Event | None:
        if name.lower() == _DURATION:
            return self._describe(_DURATION, "elapsed time, sleep included")
        event = names.parse(name)
        if event is None or names.on_cpu(event):
            return None
        return self._describe(event.name, event.description)

    def obstacle(self, event: Event) -> str | None:
        if event.name in USAGE_EVENTS:
            return None
        perf_event = _perf_event(event.name)
        refusal = refusal_of(perf_event)
        return _always_zero(perf_event) or (refusal.reason if refusal else None)

    def open(self, events: Sequence[Event]) -> Counter:
        return combine(open_counters(events, TEST))

    def _describe(self, name: str, description: str) -> Event:
        is_clock = name in (*names.CLOCKS, _DURATION)
        return Event(
            name,
            self.name,
            description,
            units="ns" if is_clock else "",
            noisy=True,
            tolerance=NOISY_TOLERANCE,
            floor=_CLOCK_FLOOR if is_clock else _COUNT_FLOOR,
        )


def open_counters(events: Sequence[Event], target: Target) -> Iterator[Counter]:
    """Open hardware and software events in as few groups as they allow, the CPU's last."""
    by_pmu: dict[str, list[PerfEvent]] = {}
    from_usage = []
    for name in (event.name for event in events):
        if name == _DURATION or (
            name in USAGE_EVENTS and target.is_this_process and refusal_of(_perf_event(name))
        ):
            from_usage.append(name)
            continue
        event = _perf_event(name)
        if obstacle := _always_zero(event):
            raise CounterIOError(f"{name} cannot be counted here: {obstacle}")
        by_pmu.setdefault(event.pmu, []).append(event)
    if from_usage:
        yield UsageCounter(from_usage)
    software = by_pmu.pop(SOFTWARE, [])
    groups = sorted(by_pmu.values(), key=lambda group: names.on_cpu(group[0]))
    if software:
        groups[-1:] = [(groups[-1] if groups else []) + software]
    for group in groups:
        yield Group(group, target)


def _perf_event(name: str) -> PerfEvent:
    event = names.known(name)
    if name in _WHOLE_IN_USER_SPACE:
        return replace(event, encodings=(replace(event.encodings[0], exclude=KERNEL),))
    return event


def _always_zero(event: PerfEvent) -> str | None:
    if event.base_name in _KERNEL_ONLY and event.encodings[0].exclude & KERNEL:
        return f"it happens only in the kernel, so this would read 0. Use {event.base_name}."
    return None
