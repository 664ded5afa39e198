"""The emulated engine as a source of events."""

from __future__ import annotations

import os
import signal
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType

from pytest_perfidious.counters.emulated import pinning
from pytest_perfidious.counters.emulated.events import COUNTING_RULES, FORMULAS
from pytest_perfidious.counters.source import Engine, EngineCounter, Event
from pytest_perfidious.errors import CounterIOError


@cache
def _translator() -> ModuleType:
    """Imported late: listing events needs no extension, and some machines have none."""
    try:
        return import_module("pytest_perfidious.counters.emulated.counter")
    except ImportError as error:
        raise CounterIOError(
            f"its translator is not built for {os.uname().machine} ({error}). "
            "It runs on x86-64 and aarch64; there, reinstall pytest-perfidious."
        ) from error


@cache
def _obstacle() -> str | None:
    try:
        translator = _translator()
    except CounterIOError as error:
        return str(error)
    if not os.access("/proc/self/maps", os.R_OK):
        return "it needs /proc, which is not mounted here."
    outcome = translator.lib.emulator_self_test()
    if outcome == 0:
        return None
    if outcome == translator.lib.LOST_TO_CLONE:
        return "its self-test could not run in a child process. Check `ulimit -u`."
    if outcome in translator.LOSSES:
        return f"in its self-test, {translator.LOSSES[outcome]}"
    symptom = f"crashed ({signal.strsignal(-outcome)})" if outcome < 0 else "gave a wrong count"
    return (
        f"its self-test {symptom}. It cannot run with shadow stacks, or under some sandboxes "
        "and other translators."
    )


class EmulatedEngine(Engine):
    name = "emulated"

    def events(self) -> Sequence[Event]:
        return [formula.event for formula in FORMULAS.values()]

    def find(self, name: str) -> Event | None:
        if event := super().find(name):
            return event
        # Loaded only for perf's other spellings, such as `cpu-cycles` or `instructions:u`.
        from pytest_perfidious.counters.perf.names import parse

        spelled = parse(name)
        return super().find(spelled.name) if spelled else None

    def unavailable(self) -> str | None:
        return _obstacle()

    def identity(self) -> Mapping[str, str]:
        return {"rules": COUNTING_RULES, "level": pinning.level()}

    def pinned_variables(self) -> Mapping[str, str | None]:
        return pinning.variables()

    def before_fork(self) -> int:
        address: int = _translator().before_fork()
        return address

    def prepare(self, events: Sequence[Event]) -> None:
        translator = _translator()
        translator.lib.emulator_prepare(translator.features_of(events))

    def open(self, events: Sequence[Event]) -> EngineCounter:
        counter: EngineCounter = _translator().EmulatedCounter(events)
        return counter

    def open_block_profile(self) -> EngineCounter:
        """A counter of `instructions` whose `details["blocks"]` is [[address, count], ...]."""
        counter: EngineCounter = _translator().BlockProfile()
        return counter
