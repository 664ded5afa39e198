"""Ratios of counts."""

from __future__ import annotations

from collections.abc import Mapping

_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "node")

#: Each figure's dividend and divisor. A figure is modelled if either of them is.
PARTS = {
    "IPC": ("instructions", "cycles"),
    "branch-miss-rate": ("branch-misses", "branches"),
    "cache-miss-rate": ("cache-misses", "cache-references"),
    **{
        f"{cache}-{access}-miss-rate": (f"{cache}-{access}-misses", f"{cache}-{access}s")
        for cache in _CACHES
        for access in ("load", "store")
    },
}


def derived(values: Mapping[str, float]) -> dict[str, float]:
    """The figures whose parts are both in `values`. Miss rates are fractions, not percentages."""
    return {
        figure: values[dividend] / values[divisor]
        for figure, (dividend, divisor) in PARTS.items()
        if dividend in values and values.get(divisor)
    }
