"""The emulated engine's events, and how each follows from the translator's totals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_perfidious.counters.source import Event

#: Changes whenever the same code would get another count.
COUNTING_RULES = "1"


@dataclass(frozen=True)
class Formula:
    """An event as a weighted sum of totals. The names are those of native/emulator/api.h."""

    event: Event
    features: tuple[str, ...]
    weights: Mapping[str, int]
    divisor: int = 1


def _exact(name: str, description: str, what: str) -> Formula:
    event = Event(name, "emulated", description, floor=200)
    return Formula(event, (f"COUNT_{what}",), {f"TOTAL_{what}": 1})


def _misses(name: str, description: str, features: tuple[str, ...], *totals: str) -> Formula:
    event = Event(name, "emulated", description, modelled=True, tolerance=0.1, floor=200)
    return Formula(event, features, dict.fromkeys(totals, 1))


_CACHES = ("MODEL_CACHES",)
_FIRST_LEVEL_MISSES = ("TOTAL_LOAD_MISSES", "TOTAL_STORE_MISSES", "TOTAL_FETCH_MISSES")

# A string instruction costs a cycle for this many bytes read or written, as a vector loop would.
_BYTES_PER_CYCLE = 32
_CYCLES = {
    "TOTAL_INSTRUCTIONS": 1,
    **dict.fromkeys(_FIRST_LEVEL_MISSES, 4),
    "TOTAL_LAST_LEVEL_MISSES": 30,
}

FORMULAS = {
    formula.event.name: formula
    for formula in (
        _exact("instructions", "Instructions run in user space", "INSTRUCTIONS"),
        _exact("branches", "Jumps, calls and returns, taken or not", "BRANCHES"),
        _exact("L1-dcache-loads", "Memory operands read", "LOADS"),
        _exact("L1-dcache-stores", "Memory operands written", "STORES"),
        Formula(
            Event(
                "cycles",
                "emulated",
                "Instructions, plus a penalty for each cache miss",
                modelled=True,
                tolerance=0.03,
                floor=2000,
            ),
            _CACHES,
            {total: cost * _BYTES_PER_CYCLE for total, cost in _CYCLES.items()}
            | {"TOTAL_STRING_BYTES": 1},
            _BYTES_PER_CYCLE,
        ),
        _misses(
            "cache-references", "Accesses to the last-level cache", _CACHES, *_FIRST_LEVEL_MISSES
        ),
        _misses(
            "cache-misses", "Misses in the last-level cache", _CACHES, "TOTAL_LAST_LEVEL_MISSES"
        ),
        _misses(
            "L1-dcache-load-misses",
            "Reads that miss the first-level data cache",
            (*_CACHES, "TELL_STORES_APART"),
            "TOTAL_LOAD_MISSES",
        ),
        _misses(
            "L1-icache-load-misses",
            "Fetches that miss the first-level instruction cache",
            _CACHES,
            "TOTAL_FETCH_MISSES",
        ),
        _misses(
            "branch-misses",
            "Mispredicted conditional and indirect branches",
            ("MODEL_BRANCHES",),
            "TOTAL_BRANCH_MISSES",
        ),
    )
}
