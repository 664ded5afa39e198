"""Fail a pull request when it makes the code do more work."""

from __future__ import annotations

from importlib import import_module

from pytest_perfidious.errors import (
    CounterIOError,
    CounterOverflowError,
    EventNotFoundError,
    NotCountedError,
    PerfidiousError,
    PmuNotFoundError,
    SettingError,
)

# Importing `typing` here would load it before the measuring process can place its objects.
TYPE_CHECKING = False

__all__ = [
    "CounterIOError",
    "CounterOverflowError",
    "EventNotFoundError",
    "Handle",
    "NotCountedError",
    "Perf",
    "PerfidiousError",
    "PmuEventInfo",
    "PmuInfo",
    "PmuNotFoundError",
    "ReadResult",
    "SettingError",
    "get_pmu_info",
    "global_handle",
    "list_pmu_events",
    "list_pmus",
    "open",
    "request_handle",
]

# Every pytest run imports this package, so each of these is loaded on first use.
_HOMES = {
    "counters.handle": ["Handle", "ReadResult", "open"],
    "counters.pmus": ["PmuEventInfo", "PmuInfo", "get_pmu_info", "list_pmu_events", "list_pmus"],
    "measuring.fixture": ["Perf"],
    "session.handles": ["global_handle", "request_handle"],
}

if TYPE_CHECKING:
    from pytest_perfidious.counters.handle import Handle, ReadResult, open
    from pytest_perfidious.counters.pmus import (
        PmuEventInfo,
        PmuInfo,
        get_pmu_info,
        list_pmu_events,
        list_pmus,
    )
    from pytest_perfidious.measuring.fixture import Perf
    from pytest_perfidious.session.handles import global_handle, request_handle
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
