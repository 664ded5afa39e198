"""Fail a pull request when it makes the code do more work."""

from __future__ import annotations

from importlib import import_module
from typing import Any

# Every pytest run imports this package, so each name is loaded on first use.
_HOMES = {
    "counters.handle": ["open", "Handle", "ReadResult"],
    "counters.pmus": ["list_pmus", "get_pmu_info", "list_pmu_events", "PmuInfo", "PmuEventInfo"],
    "errors": [
        "PerfidiousError",
        "CounterIOError",
        "CounterOverflowError",
        "EventNotFoundError",
        "NotCountedError",
        "PmuNotFoundError",
    ],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
