"""A profile by Python function on any engine, and by native symbol on the emulated one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_perfidious._native.profile import lib
from pytest_perfidious.counters.profile.functions import function_rows
from pytest_perfidious.counters.profile.overhead import measure_overhead
from pytest_perfidious.counters.profile.symbols import by_symbol
from pytest_perfidious.counters.source import Counter, Engine, EngineCounter, Event, Reading, Source


class ProfileSource(Source):
    """It has no events: its readings hold `details["profile"]`. A process has one call tree, so
    only one of its counters can be in use at a time."""

    name = "profile"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def events(self) -> Sequence[Event]:
        return ()

    def prepare(self, events: Sequence[Event]) -> None:
        """Only functions that are entered after this can be told apart."""
        self._engine.prepare(self._instructions())
        lib.profile_follow(True)

    def open(self, events: Sequence[Event]) -> Counter:
        if open_block_profile := getattr(self._engine, "open_block_profile", None):
            return _ProfileCounter(open_block_profile())
        return _ProfileCounter(self._engine.open(self._instructions()))

    def _instructions(self) -> list[Event]:
        return list(filter(None, [self._engine.find("instructions")]))


class _ProfileCounter(Counter):
    def __init__(self, instructions: EngineCounter) -> None:
        self._instructions = instructions
        self._reader = instructions.native_reader()
        self._overhead = measure_overhead(instructions)
        self.reset()

    def enable(self) -> None:
        self._periods += 1
        self._instructions.enable()
        lib.profile_count(*self._reader)

    def disable(self) -> None:
        lib.profile_count(0, 0)
        self._instructions.disable()

    def reset(self) -> None:
        self._periods = 0
        self._instructions.reset()
        lib.profile_reset()

    def read(self) -> Reading:
        reading = self._instructions.read()
        if reading.failures:  # Part of a profile would point at the wrong function.
            return Reading({}, missing=next(iter(reading.failures.values())))
        profile: dict[str, Any] = {"functions": function_rows(self._overhead, self._periods)}
        if "blocks" in reading.details:
            profile["symbols"] = by_symbol(reading.details["blocks"])
        return Reading({}, missing=reading.missing, details={"profile": profile})

    def close(self) -> None:
        lib.profile_count(0, 0)
        lib.profile_follow(False)
        self._instructions.close()
