"""The I/O events, with statistics for each file."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_perfidious._native.io import ffi, lib
from pytest_perfidious.causes.files import IO_EVENTS, MOST_DESCRIPTORS, add_up
from pytest_perfidious.counters.io.names import StableNames, watch_random_names
from pytest_perfidious.counters.source import HARNESS_THREADS, Counter, Event, Reading, Source
from pytest_perfidious.errors import CounterIOError

_EVENTS = (
    Event("io-reads", "io", "calls that read from a file, pipe or socket"),
    Event("io-writes", "io", "calls that write to a file, pipe or socket"),
    Event("io-read-bytes", "io", "bytes that reads returned", units="bytes"),
    Event("io-write-bytes", "io", "bytes that writes took", units="bytes"),
    Event("io-other", "io", "other calls on files: open, close, stat, seek, sync and the like"),
    Event("io-errors", "io", "I/O calls that failed"),
)


class IoSource(Source):
    name = "io"

    def __init__(self) -> None:
        self._root: Path | None = None
        self._temporary: Path | None = None

    def name_folders(self, root: Path, temporary: Path | None) -> None:
        """Counters opened from now on name files relative to `root`, and `temporary` "<tmp>"."""
        self._root, self._temporary = root, temporary

    def events(self) -> Sequence[Event]:
        return _EVENTS

    def prepare(self, events: Sequence[Event]) -> None:
        watch_random_names()
        # A fixture's thread may be waiting inside a read by the time that the counter opens.
        lib.hook_libraries()

    def open(self, events: Sequence[Event]) -> Counter:
        return _IoCounter(events, StableNames(self._root or Path.cwd(), self._temporary))


class _IoCounter(Counter):
    def __init__(self, events: Sequence[Event], names: StableNames) -> None:
        self._events = events
        self._names = names
        self._filesystems = _filesystems()
        # Keeps a reset from freeing the records that another thread is reading.
        self._lock = threading.Lock()
        self._ledger = lib.ledger_open()
        if not self._ledger:
            raise CounterIOError(
                "cannot count I/O: eight I/O counters are open already, or memory is short. "
                "Close those that are no longer used."
            )

    def _open_ledger(self) -> Any:
        if not self._ledger:
            raise CounterIOError("this I/O counter is closed")
        return self._ledger

    def enable(self) -> None:
        lib.leave_out_threads(threads := list(HARNESS_THREADS), len(threads))
        lib.ledger_switch(self._open_ledger(), True)

    def disable(self) -> None:
        if self._ledger:
            lib.ledger_switch(self._ledger, False)

    def reset(self) -> None:
        with self._lock:
            lib.ledger_reset(self._open_ledger())

    def close(self) -> None:
        with self._lock:
            if self._ledger:
                lib.ledger_close(self._ledger)
                self._ledger = None

    def read(self) -> Reading:
        with self._lock:
            ledger = self._open_ledger()
            records = defaultdict(list)
            for record in _oldest_first(lib.ledger_files(ledger)):
                records[self._names(os.fsdecode(ffi.string(record.name)))].append(record)
            files = {name: self._file(records[name]) for name in sorted(records)}
            files["<unattributed>"] = self._unattributed(lib.ledger_unattributed(ledger))
        files = {
            name: file
            for name, file in files.items()
            if any(file[kind][figure] for kind, figure in IO_EVENTS.values())
        }
        values = {}
        for event in self._events:
            kind, figure = IO_EVENTS[event.name]
            values[event.name] = sum(file[kind][figure] for file in files.values())
        return Reading(values, details={"io": files})

    def _file(self, records: Sequence[Any]) -> dict[str, Any]:
        """One file from all the records whose paths have the same stable name."""
        descriptors = [
            {"number": descriptor.number, **_plain(descriptor.activity)}
            for record in records
            for descriptor in _oldest_first(record.descriptors)
        ]
        device = max((record.device for record in records), default=0)
        return {
            **add_up([*descriptors, *(_plain(record.rest) for record in records)]),
            "filesystem": self._filesystems.get(device, ""),
            "opens": sum(record.opens for record in records),
            "descriptors": descriptors[:MOST_DESCRIPTORS],
        }

    def _unattributed(self, totals: Any) -> dict[str, Any]:
        file = self._file([])
        file["read"].update(calls=max(totals.reads, 0), bytes=max(totals.read_bytes, 0))
        file["write"].update(calls=max(totals.writes, 0), bytes=max(totals.write_bytes, 0))
        return file


def _oldest_first(record: Any) -> list[Any]:
    records = []
    while record:
        records.append(record)
        record = record.older
    return records[::-1]


def _plain(value: Any) -> Any:
    """A C structure of counts as JSON data."""
    if isinstance(value, int):
        return value
    fields = getattr(ffi.typeof(value), "fields", None)
    return {name: _plain(getattr(value, name)) for name, _ in fields} if fields else list(value)


def _filesystems() -> dict[int, str]:
    """The type of each mounted file system, by device."""
    types = {}
    for mount in Path("/proc/self/mountinfo").read_bytes().splitlines():
        major, minor = map(int, mount.split()[2].split(b":"))
        types[os.makedev(major, minor)] = os.fsdecode(mount.partition(b" - ")[2].split()[0])
    return types
