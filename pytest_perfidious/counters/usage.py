"""Software events from getrusage and the clocks, which need no privilege at all."""

from __future__ import annotations

import re
import resource
import threading
import time
from collections import Counter as Tally
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pytest_perfidious.counters.perf.tasks import has_children
from pytest_perfidious.counters.source import HARNESS_THREADS, Counter, Reading

#: Each event is the sum of these parts of a snapshot.
USAGE_EVENTS = {
    "task-clock": ("cpu",),
    "cpu-clock": ("cpu",),
    "page-faults": ("minor", "major"),
    "minor-faults": ("minor",),
    "major-faults": ("major",),
    "context-switches": ("switches",),
    "duration_time": ("wall",),
}
_NANOSECONDS = 10**9
_LIVE_CHILD = "the work of a child process that was not started and waited for in the block"


class UsageCounter(Counter):
    """Counts this process, and the children that it waits for."""

    def __init__(self, names: Sequence[str]) -> None:
        self._parts = {name: USAGE_EVENTS[name] for name in names}
        self._lock = threading.RLock()
        self._totals: Tally[str] = Tally()
        self._start: Tally[str] | None = None
        self._saw_children = False
        # The first snapshot touches fresh pages, after it has read the count of faults.
        _snapshot()

    def enable(self) -> None:
        with self._lock:
            if self._start is None:
                self._saw_children |= has_children()
                self._start = _snapshot()

    def disable(self) -> None:
        with self._lock:
            self._totals, self._start = self._current(), None

    def reset(self) -> None:
        with self._lock:
            enabled = self._start is not None
            self._totals, self._start, self._saw_children = Tally(), None, False
            if enabled:
                self.enable()

    def read(self) -> Reading:
        with self._lock:
            totals = self._current()
        values = {name: sum(totals[part] for part in parts) for name, parts in self._parts.items()}
        incomplete = self._saw_children and list(values) != ["duration_time"]
        return Reading(values, totals["cpu"], totals["cpu"], _LIVE_CHILD if incomplete else None)

    def close(self) -> None:
        self._start = None

    def _current(self) -> Tally[str]:
        if (start := self._start) is None:
            return self._totals
        elapsed = _snapshot() - start
        self._saw_children |= has_children()
        return self._totals + elapsed


def _snapshot() -> Tally[str]:
    own = resource.getrusage(resource.RUSAGE_SELF)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    snapshot = Tally(
        wall=time.monotonic_ns(),
        cpu=time.process_time_ns() + round((children.ru_utime + children.ru_stime) * _NANOSECONDS),
        minor=own.ru_minflt + children.ru_minflt,
        major=own.ru_majflt + children.ru_majflt,
        switches=own.ru_nvcsw + own.ru_nivcsw + children.ru_nvcsw + children.ru_nivcsw,
    )
    for thread in tuple(HARNESS_THREADS):
        with suppress(FileNotFoundError, ProcessLookupError):
            snapshot.subtract(_thread_snapshot(Path(f"/proc/self/task/{thread}")))
    return snapshot


def _thread_snapshot(task: Path) -> dict[str, int]:
    fields = (task / "stat").read_bytes().rpartition(b")")[2].split()
    switches = re.findall(rb"ctxt_switches:\s*(\d+)", (task / "status").read_bytes())
    return {
        "cpu": int((task / "schedstat").read_bytes().split()[0]),
        "minor": int(fields[7]),
        "major": int(fields[9]),
        "switches": sum(map(int, switches)),
    }
