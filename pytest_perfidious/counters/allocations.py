"""The events of Python's allocator."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from pytest_perfidious._native.allocations import lib
from pytest_perfidious.causes.names import OUR_FUNCTIONS, function_name
from pytest_perfidious.counters.source import HARNESS_THREADS, Counter, Event, Reading, Source
from pytest_perfidious.errors import CounterIOError

#: Strings that hold the checkout's path differ by about this much between machines.
_BYTES_FLOOR = 256

_EVENTS = (
    Event("allocations", "allocations", "blocks that Python's allocator handed out or resized"),
    Event(
        "allocated-bytes", "allocations", "the sizes of those blocks", "bytes", floor=_BYTES_FLOOR
    ),
    Event(
        "peak-bytes",
        "allocations",
        "the most bytes that those blocks held at one time",
        "bytes",
        absolute=True,
        floor=_BYTES_FLOOR,
    ),
)


class AllocationSource(Source):
    name = "allocations"

    def events(self) -> Sequence[Event]:
        return _EVENTS

    def open(self, events: Sequence[Event]) -> Counter:
        return _AllocationCounter([event.name for event in events])


class _AllocationCounter(Counter):
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        # Keeps the tally from being freed under another thread's `read`.
        self._lock = threading.Lock()
        # Looking a function up in `lib` allocates the first time.
        self._switch = lib.tally_switch
        self._tally = lib.tally_open()
        if not self._tally:
            raise CounterIOError("cannot count allocations: there is no memory left")

    def _open_tally(self) -> Any:
        if not self._tally:
            raise CounterIOError("this allocation counter is closed")
        return self._tally

    def enable(self) -> None:
        lib.leave_out_threads(threads := list(HARNESS_THREADS), len(threads))
        self._switch(self._open_tally(), True)

    def disable(self) -> None:
        if self._tally is not None:
            self._switch(self._tally, False)

    def reset(self) -> None:
        with self._lock:
            lib.tally_reset(self._open_tally())

    def read(self) -> Reading:
        with self._lock:
            totals = lib.tally_read(self._open_tally())
            functions = _by_function(totals.sites)
        if totals.bypassed:
            reason = (
                "the code replaced Python's allocator while it was counted, as tracemalloc.stop() "
                "does. Start and stop tracemalloc both inside the measured code, or both outside."
            )
            return Reading({}, failures=dict.fromkeys(self._names, reason))
        counts = {"allocations": totals.count, "allocated-bytes": totals.bytes}
        if not totals.peak_lost:
            counts["peak-bytes"] = totals.peak
        return Reading(
            {name: counts[name] for name in self._names if name in counts},
            failures={name: "memory ran out" for name in self._names if name not in counts},
            details={"allocations": functions},
        )

    def close(self) -> None:
        with self._lock:
            if self._tally:
                lib.tally_close(self._tally)
                self._tally = None


def _by_function(site: Any) -> dict[str, dict[str, int]]:
    functions: dict[str, dict[str, int]] = {}
    while site:
        names: list[str] = []
        lib.site_append_names(site, id(names))
        if not (name := function_name(*names)).startswith(OUR_FUNCTIONS):
            figures = functions.setdefault(name, {"blocks": 0, "bytes": 0})
            figures["blocks"] += site.count
            figures["bytes"] += site.bytes
        site = site.older
    return functions
