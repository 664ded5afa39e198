"""Warm and cold counts can each hide a regression. This says when one does, and what to write."""

from __future__ import annotations

from pytest_perfidious.counters.source import Count
from pytest_perfidious.measuring.protocol import Outcome

# Specialising bytecode alone makes a small body's first call dearer by about this much.
_LEAST_DIFFERENCE = 10_000
# At a ratio of 4, a 1% limit on the cold count is a 4% limit on the work that repeats.
_COLD_RATIO = 4
_WARM_RATIO = 10


def warmth_advice(usual: Outcome, swapped: Outcome) -> tuple[str, ...]:
    first, second = _instructions(usual), _instructions(swapped)
    if first is None or second is None:
        return ()
    cold, warm = (second, first) if usual.default_warmup else (first, second)
    ratio = _WARM_RATIO if usual.default_warmup else _COLD_RATIO
    if cold < warm * ratio or cold - warm < _LEAST_DIFFERENCE:
        return ()
    counts = f"{cold:,} instructions cold, {warm:,} warm"
    if usual.default_warmup:
        return (
            f"its warm-up hides most of its work ({counts}). To gate that work, write "
            "@pytest.mark.counters(warmup=0); warmup=1 keeps this count",
        )
    return (
        f"first-call work hides the rest ({counts}). To gate the work that repeats, write "
        "@pytest.mark.counters(warmup=1); warmup=0 keeps this count",
    )


def _instructions(outcome: Outcome) -> Count | None:
    readings = outcome.regions.get(None, ())
    if not readings or any("instructions" not in reading.values for reading in readings):
        return None
    return sum(reading.values["instructions"] for reading in readings)
