"""libpfm4's tables of PMUs and their events, for this machine and for every other that it knows."""

from __future__ import annotations

import difflib
from dataclasses import dataclass
from typing import Any

from pytest_perfidious.counters.perf import libpfm
from pytest_perfidious.errors import PmuNotFoundError


@dataclass(frozen=True)
class PmuInfo:
    name: str
    desc: str
    #: libpfm4's number for it.
    pmu: int
    #: 1 is a core's PMU, 2 an uncore PMU, and 3 the kernel's generic events.
    type: int
    nevents: int
    #: This machine has such a CPU or device. The kernel may still offer no counters for it.
    is_present: bool


@dataclass(frozen=True)
class PmuEventInfo:
    #: `pmu::EVENT`, as `open` takes it.
    name: str
    desc: str
    #: The event that this one is another name for.
    equiv: str | None
    pmu: int
    is_present: bool


def list_pmus() -> list[PmuInfo]:
    return [_describe(pmu) for pmu in libpfm.load().pmus()]


def get_pmu_info(pmu: int | str | PmuInfo) -> PmuInfo:
    """Look a PMU up by its number or its name."""
    return _describe(_find(pmu))


def list_pmu_events(pmu: int | str | PmuInfo) -> list[PmuEventInfo]:
    found = _find(pmu)
    library = libpfm.load()
    text = library.text
    return [
        PmuEventInfo(
            f"{text(found.name)}::{text(event.name)}",
            text(event.desc),
            text(event.equiv) or None,
            found.pmu,
            bool(found.is_present),
        )
        for event in library.events(found)
    ]


def _find(wanted: int | str | PmuInfo) -> Any:
    key = wanted.pmu if isinstance(wanted, PmuInfo) else wanted
    key = key.strip().lower() if isinstance(key, str) else key
    library = libpfm.load()
    names = []
    for pmu in library.pmus():
        names.append(library.text(pmu.name).lower())
        if key in (pmu.pmu, names[-1]):
            return pmu
    nearest = difflib.get_close_matches(str(key), names)
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    raise PmuNotFoundError(f"unknown PMU {wanted!r}.{hint} list_pmus() gives them all.")


def _describe(pmu: Any) -> PmuInfo:
    text = libpfm.load().text
    return PmuInfo(
        text(pmu.name), text(pmu.desc), pmu.pmu, pmu.type, pmu.nevents, bool(pmu.is_present)
    )
