"""A counter of the emulated engine, over the translator in native/emulator/."""

from __future__ import annotations

import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pytest_perfidious._native import emulator
from pytest_perfidious._native.emulator import ffi, lib
from pytest_perfidious.counters.emulated.events import FORMULAS
from pytest_perfidious.counters.source import HARNESS_THREADS, EngineCounter, Event, Reading
from pytest_perfidious.errors import CounterIOError

if lib.emulator_add_switch(emulator.__name__.encode()):
    raise ImportError(f"{emulator.__name__} could not be set up")

_HARDWARE = "The hardware engine can count it."

#: Why the translator let go of a thread, by the total that records it.
LOSSES = {
    lib.LOST_TO_INSTRUCTION: "the code ran an instruction that cannot be translated, such as a far "
    f"branch or a memory transaction. {_HARDWARE}",
    lib.LOST_TO_MAPPING: "the code jumped to memory that is not both readable and executable.",
    lib.LOST_TO_RSEQ: "the code ran a library that uses restartable sequences, such as tcmalloc, "
    f"which are unsafe to translate. {_HARDWARE}",
    lib.LOST_TO_MEMORY: "no writable, executable memory could be mapped for translated code. "
    "Raise `ulimit -v`, or lift the policy that forbids it (MemoryDenyWriteExecute, SELinux).",
    lib.LOST_TO_SIGNAL: f"a signal handler jumped out of the translated code. {_HARDWARE}",
    lib.LOST_TO_CLONE: "a process was started in a way that cannot be followed.",
    lib.LOST_TO_BUSY_THREAD: "a thread or child was started for other events, and could not change "
    "over. Open the counter before it starts.",
    lib.LOST_TO_THREAD_LIST: "the process's threads could not be listed from /proc/self/task, or "
    f"over {lib.MAX_STRANGERS} were already running.",
}

_GAPS = {
    lib.TOTAL_EXECS: "the work of a child process that ran another program is not counted",
    lib.TOTAL_RUNNING_CHILDREN: "a forked child was killed or still running, so the last of its "
    "work is not counted",
}

# Less CPU time than this is a housekeeping thread waking up, and no reason to void a count.
_STRANGER_NANOSECONDS = 500_000
_STRANGER_SHARE = 0.001

_REST_SECONDS = 0.0005
_REST_ATTEMPTS = 100


def features_of(events: Sequence[Event]) -> int:
    features: int = lib.COUNT_INSTRUCTIONS
    for event in events:
        for name in FORMULAS[event.name].features:
            features |= getattr(lib, name)
    return features


def _let_others_rest() -> None:
    """Let threads and children that were just started reach a wait, for a steady count."""
    before = 0
    for _ in range(_REST_ATTEMPTS):
        now = lib.emulator_others_at_rest()
        if now == before >= 0:
            return
        before = now
        time.sleep(_REST_SECONDS)


class EmulatedCounter(EngineCounter):
    """Counts all threads of the process, and the children that they fork."""

    def __init__(self, events: Sequence[Event], features: int = 0) -> None:
        self._formulas = [FORMULAS[event.name] for event in events]
        self._harness = set(HARNESS_THREADS)
        self._state = ffi.new("struct counter *", {"features": features | features_of(events)})
        self._on, self._off = emulator.bind_switch(
            _address(self._state), self._state, CounterIOError
        )
        # These shadow the methods, whose cost would change as the interpreter specialises them.
        vars(self).update(enable=self._on, disable=self._off)
        self._close = weakref.finalize(self, lib.emulator_close, self._state)
        lib.emulator_open(self._state)

    def enable(self) -> None:
        self._on()

    def disable(self) -> None:
        self._off()

    def reset(self) -> None:
        if not self._state.enabled:
            _let_others_rest()
        self._harness |= HARNESS_THREADS
        lib.emulator_reset(self._state)

    def read(self) -> Reading:
        lib.emulator_read(self._state)
        totals = list(self._state.totals)
        elapsed = self._state.time_enabled
        losses = [reason for total, reason in LOSSES.items() if totals[total]]
        gaps = [gap for total, gap in _GAPS.items() if totals[total] > 0]
        if strangers := self._working_strangers():
            names = {thread.native_id: thread.name for thread in threading.enumerate()}
            who = names.get(max(strangers, key=strangers.__getitem__), "unnamed")
            what = f"a thread that is older than the counter ({who})"
            if sum(strangers.values()) > max(_STRANGER_NANOSECONDS, elapsed * _STRANGER_SHARE):
                losses.append(
                    f"{what} did work that could not be followed. "
                    "Start it in a fixture or in the measured code."
                )
            else:
                gaps.append(f"{what} woke briefly, and is not counted")
        if losses:
            failures = {formula.event.name: losses[0] for formula in self._formulas}
            return Reading({}, elapsed, elapsed, failures=failures)
        values = {
            formula.event.name: sum(
                totals[getattr(lib, total)] * weight for total, weight in formula.weights.items()
            )
            // formula.divisor
            for formula in self._formulas
        }
        return Reading(values, elapsed, elapsed, missing="; ".join(gaps) or None)

    def close(self) -> None:
        self._close()

    def native_reader(self) -> tuple[int, int]:
        return _address(ffi.addressof(lib, "emulator_thread_instructions")), 0

    def _working_strangers(self) -> dict[int, int]:
        self._harness |= HARNESS_THREADS
        return {
            stranger.thread: stranger.worked
            for stranger in self._state.strangers[0 : self._state.stranger_count]
            if stranger.worked and stranger.thread not in self._harness
        }


class BlockProfile(EmulatedCounter):
    """Also says where this process's instructions ran. Open one at a time."""

    def __init__(self) -> None:
        super().__init__([FORMULAS["instructions"].event], lib.PROFILE_BLOCKS)

    def read(self) -> Reading:
        reading = super().read()
        profile = ffi.new("struct profile *")
        lib.emulator_read_profile(profile)
        # Reading while enabled runs new blocks.
        profile.capacity = 2 * profile.length + 1000
        profile.pairs = pairs = ffi.new("uint64_t[]", 2 * profile.capacity)
        lib.emulator_read_profile(profile)
        flat = ffi.unpack(pairs, 2 * min(profile.length, profile.capacity))
        blocks: dict[int, int] = defaultdict(int)
        for address, count in zip(flat[::2], flat[1::2], strict=True):
            blocks[address] += count
        return replace(reading, details={"blocks": [list(pair) for pair in sorted(blocks.items())]})


def before_fork() -> int:
    lib.emulator_share_translations()
    return _address(ffi.addressof(lib, "emulator_translate_ahead"))


def _address(pointer: object) -> int:
    return int(ffi.cast("uintptr_t", pointer))
