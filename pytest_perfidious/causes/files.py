"""Per-file I/O statistics, in the typed form that tests and reports read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

#: For each event, the figure of a file that it adds up.
IO_EVENTS = {
    "io-reads": ("read", "calls"),
    "io-writes": ("write", "calls"),
    "io-read-bytes": ("read", "bytes"),
    "io-write-bytes": ("write", "bytes"),
    "io-other": ("other", "calls"),
    "io-errors": ("errors", "calls"),
}

#: The inclusive upper bounds of a histogram's buckets.
BUCKETS = (
    *(f"{size} KiB" for size in (1, 8, 32, 128, 256, 512)),
    *(f"{size} {unit}" for unit in ("MiB", "GiB") for size in (1, 10, 100)),
    *(f"{size} TiB" for size in (1, 10)),
)

#: Of one file, that are listed one by one.
MOST_DESCRIPTORS = 100

_KINDS = ("read", "write", "other", "errors")


@dataclass(frozen=True)
class Calls:
    calls: int = 0
    nanoseconds: int = 0


@dataclass(frozen=True)
class Transfers(Calls):
    """Reads, or writes, that did not fail. A size is the bytes that the call returned."""

    bytes: int = 0
    #: Of the calls that moved anything; 0 if none did.
    smallest: int = 0
    largest: int = 0
    slowest_nanoseconds: int = 0
    #: Calls by size, one count for each of `BUCKETS`.
    histogram: tuple[int, ...] = (0,) * len(BUCKETS)


@dataclass(frozen=True)
class Activity:
    read: Transfers
    write: Transfers
    #: Opening, closing, seeking, syncing and the like.
    other: Calls
    #: Calls of any kind that failed.
    errors: Calls


@dataclass(frozen=True)
class Descriptor(Activity):
    """One opening of a file. A number that is used again is another descriptor."""

    number: int


@dataclass(frozen=True)
class FileStatistics(Activity):
    filesystem: str
    #: How many descriptors it had. Only the first hundred are in `descriptors`.
    opens: int
    descriptors: tuple[Descriptor, ...]


class IoStatistics(Mapping[str, FileStatistics]):
    """The files that a region used, by name. Made from `details["io"]`."""

    def __init__(self, files: Mapping[str, Any]) -> None:
        self._files = files

    def __getitem__(self, name: str) -> FileStatistics:
        file = self._files[name]
        descriptors = tuple(
            Descriptor(*_activity(descriptor), descriptor["number"])
            for descriptor in file.get("descriptors", ())
        )
        return FileStatistics(
            *_activity(file), file.get("filesystem", ""), file.get("opens", 0), descriptors
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"<I/O of {list(self)}>"

    @property
    def total(self) -> Activity:
        return Activity(*_activity(add_up(self._files.values())))


def add_up(activities: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The sum of several files or descriptors, all in their JSON form."""
    activities = list(activities)
    total: dict[str, Any] = {}
    for kind in _KINDS:
        parts = [activity[kind] for activity in activities]
        total[kind] = {key: sum(p.get(key, 0) for p in parts) for key in ("calls", "nanoseconds")}
        if kind in ("read", "write"):
            histograms = [Transfers.histogram, *(p["histogram"] for p in parts if "histogram" in p)]
            total[kind].update(
                bytes=sum(p["bytes"] for p in parts),
                smallest=min(filter(None, (p.get("smallest") for p in parts)), default=0),
                largest=max((p.get("largest", 0) for p in parts), default=0),
                slowest_nanoseconds=max(
                    (p.get("slowest_nanoseconds", 0) for p in parts), default=0
                ),
                histogram=[sum(counts) for counts in zip(*histograms, strict=True)],
            )
    return total


def add_files(periods: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The files of several periods, by name, as one period's."""
    by_name: dict[str, list[Any]] = {}
    for files in periods:
        for name, file in files.items():
            by_name.setdefault(name, []).append(file)
    return {
        name: {
            **parts[-1],
            **add_up(parts),
            "opens": sum(part["opens"] for part in parts),
            "descriptors": [d for part in parts for d in part["descriptors"]][:MOST_DESCRIPTORS],
        }
        for name, parts in sorted(by_name.items())
    }


def files_since(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """What one counter's files gained between two readings. Extremes cannot be taken apart."""
    files = {}
    for name, file in after.items():
        if (old := before.get(name)) is None:
            files[name] = file
        elif any(file[kind]["calls"] > old[kind]["calls"] for kind in _KINDS):
            files[name] = {
                **file,
                **{kind: _gain(old[kind], file[kind]) for kind in _KINDS},
                "opens": file["opens"] - old["opens"],
                "descriptors": file["descriptors"][len(old["descriptors"]) :],
            }
    return files


def _gain(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    gain: dict[str, Any] = dict(new) if new["calls"] > old["calls"] else dict.fromkeys(new, 0)
    for figure in new.keys() & {"calls", "bytes", "nanoseconds"}:
        gain[figure] = max(0, new[figure] - old[figure])
    if "histogram" in new:
        gain["histogram"] = [b - a for a, b in zip(old["histogram"], new["histogram"], strict=True)]
    return gain


def _activity(data: Mapping[str, Any]) -> tuple[Transfers, Transfers, Calls, Calls]:
    def transfers(figures: Mapping[str, Any]) -> Transfers:
        histogram = tuple(figures.get("histogram", Transfers.histogram))
        return Transfers(**{**figures, "histogram": histogram})

    read, write = transfers(data["read"]), transfers(data["write"])
    return read, write, Calls(**data["other"]), Calls(**data["errors"])
