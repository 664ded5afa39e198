"""A group of perf events, opened on every thread of its target and read as one counter."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any, BinaryIO

from pytest_perfidious._native.perf import ffi, lib
from pytest_perfidious.counters.perf.encoding import SOFTWARE, PerfEvent
from pytest_perfidious.counters.perf.refusals import RefusedError
from pytest_perfidious.counters.perf.tasks import Target
from pytest_perfidious.counters.source import Counter, Reading
from pytest_perfidious.errors import CounterIOError

_ATTEMPTS = 20
# A hybrid CPU's groups are read one after another, so their times can be this many nanoseconds
# apart. The kernel multiplexes in turns of a millisecond or more.
_HYBRID_SKEW = 50_000
_MISUSE = {
    errno.EBADF: "the counter is closed",
    errno.EPERM: "the counter belongs to the parent process: open another after a fork",
}


class Group(Counter):
    """The first event leads. Software events can follow it on any PMU."""

    def __init__(self, events: Sequence[PerfEvent], target: Target) -> None:
        self.names = [event.name for event in events]
        self.missing: str | None = None
        self._events = events
        self._target = target
        self._kinds = len(events[0].encodings)
        self._size = len(events) + 2
        self._totals_type = ffi.typeof(f"uint64_t[{self._size}]")
        self._counter = self._attach()

    def enable(self) -> None:
        if status := lib.perf_enable(self._counter):
            raise _failure(status)

    def disable(self) -> None:
        if status := lib.perf_disable(self._counter):
            raise _failure(status)

    def reset(self) -> None:
        if status := lib.perf_reset(self._counter):
            raise _failure(status)

    def totals(self) -> list[int]:
        """Each event's raw count, then the times enabled and running."""
        words = ffi.new(self._totals_type)
        if status := lib.perf_read(self._counter, words):
            raise _failure(status)
        totals: list[int] = ffi.unpack(words, self._size)
        return totals

    def read(self) -> Reading:
        *values, enabled, running = self.totals()
        skew = _HYBRID_SKEW if running and self._kinds > 1 else 0
        # Whoever names a CPU asks for that part of the work alone.
        if running + skew >= enabled or self._target.cpu != -1:
            counts = dict(zip(self.names, values, strict=True))
            return Reading(counts, enabled, min(running, enabled), self.missing)
        share = f"only {100 * running // enabled}%" if running else "none"
        reason = (
            f"the PMU counted it for {share} of the time: its counters were taken (by perf, "
            "another handle or the NMI watchdog), or the code ran on a core that lacks the event. "
            "Stop the other user, or count fewer events."
        )
        return Reading({}, enabled, running, failures=dict.fromkeys(self.names, reason))

    def raw_stream(self) -> BinaryIO:
        if self._kinds > 1:
            raise CounterIOError(
                "a hybrid CPU counts in one group for each kind of core, so there is no single "
                "stream. Name the PMU, as in cpu_core/instructions/."
            )
        descriptor = lib.perf_duplicate(self._counter)
        if descriptor < 0:
            raise _failure(descriptor)
        return open(descriptor, "rb", buffering=0)

    def close(self) -> None:
        lib.perf_close(self._counter)

    def _attach(self) -> Any:
        """A thread that starts meanwhile may or may not inherit the group, so start over then."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            others, own = self._target.descendant_threads(), self._target.threads()
            descriptors: list[int] = []
            try:
                self._open_all(others, own, descriptors)
                now = {*self._target.descendant_threads(), *self._target.threads()}
                if not now.issubset([*others, *own]):
                    if attempts_left:
                        continue
                    self.missing = "threads that started while the counter was being opened"
                tasks = len(descriptors) // (self._kinds * len(self._events))
                counter = lib.perf_counter_new(descriptors, tasks, self._kinds, len(self._events))
                if not counter:
                    raise MemoryError
                descriptors = []
                return ffi.gc(counter, lib.perf_counter_free)
            finally:
                _close_all(descriptors)

    def _open_all(self, others: list[int], own: list[int], descriptors: list[int]) -> None:
        for thread in others + own:
            try:
                descriptors += _open_groups(self._events, thread, self._target)
            except RefusedError as refusal:
                if refusal.errno == errno.EACCES and thread in others:
                    self.missing = "the work of a child process that belongs to another user"
                elif refusal.errno != errno.ESRCH:
                    raise
        if not descriptors:
            raise RefusedError(errno.ESRCH, self._events[0], self._target)


class _CallingThread(Target):
    def threads(self) -> list[int]:
        return [0]


def try_out(events: Sequence[PerfEvent]) -> Reading:
    """Count for a moment: a group can open and still never get onto the PMU."""
    with closing(Group(events, _CallingThread())) as group:
        group.enable()
        group.disable()
        return group.read()


def refusal_of(event: PerfEvent) -> RefusedError | None:
    try:
        _close_all(_open_groups([event], 0, Target()))
    except RefusedError as refusal:
        return refusal
    return None


def split(events: Sequence[PerfEvent]) -> list[list[PerfEvent]]:
    """Groups that each fit on their PMU at once."""
    groups: list[list[PerfEvent]] = []
    for event in events:
        for group in groups:
            if group[0].pmu == event.pmu and _fits([*group, event]):
                group.append(event)
                break
        else:
            groups.append([event])
    return groups


def _fits(events: Sequence[PerfEvent]) -> bool:
    try:
        return not try_out(events).failures
    except RefusedError:
        return False


def _open_groups(events: Sequence[PerfEvent], thread: int, target: Target) -> list[int]:
    descriptors: list[int] = []
    try:
        for kind in range(len(events[0].encodings)):
            descriptors += _open_group(events, kind, thread, target)
    except RefusedError:
        _close_all(descriptors)
        raise
    return descriptors


def _open_group(events: Sequence[PerfEvent], kind: int, thread: int, target: Target) -> list[int]:
    encodings = [vars(event.encodings[0 if event.pmu == SOFTWARE else kind]) for event in events]
    descriptors = ffi.new("int[]", len(events))
    # The siblings are refused if, just after the leader opens, its thread ends (ENODEV) or starts
    # a task that the kernel hands the leader to (EINVAL).
    for _ in range(1 if thread == 0 else _ATTEMPTS):
        opened = lib.perf_open_group(encodings, len(events), thread, target.cpu, descriptors)
        if opened == len(events):
            return list(descriptors)
        _close_all(list(descriptors)[:opened])
        if not opened or -descriptors[opened] not in (errno.EINVAL, errno.ENODEV):
            break
    raise RefusedError(-descriptors[opened], events[opened], target)


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _failure(status: int) -> CounterIOError:
    return CounterIOError(_MISUSE.get(-status, f"the counter failed: {os.strerror(-status)}"))
