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
    # No figures, so that the summary says it once for all the tests that it is true of.
    if usual.default_warmup:
        problem = f"a first call does over {ratio} times the counted work, and warm-up hides it"
    else:
        problem = f"a first call does over {ratio} times the work of a second, and so hides it"
    kept = usual.default_warmup or 0
    return (
        f"{problem}. To gate the {'first' if kept else 'second'}, write "
        f"@pytest.mark.counters(warmup={1 - kept}), or --perf-warmup={1 - kept} for every test; "
        f"warmup={kept} keeps this count",
    )


def _instructions(outcome: Outcome) -> Count | None:
    readings = outcome.regions.get(None, ())
    if not readings or any("instructions" not in reading.values for reading in readings):
        return None
    return sum(reading.values["instructions"] for reading in readings)
