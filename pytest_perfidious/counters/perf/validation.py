"""Checks of our binding against the installed libpfm4, and of libpfm4's own tables.

The tables of other CPUs can be checked only if INACTIVE was set when the library started.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_perfidious.counters.perf.encoding import TYPE_CACHE, TYPE_HARDWARE, TYPE_RAW
from pytest_perfidious.counters.perf.libpfm import Libpfm
from pytest_perfidious.errors import PerfidiousError

INACTIVE = "LIBPFM_ENCODE_INACTIVE"

# The sizes that libpfm4's headers fix for version 0 of its ABI, with 64-bit words.
_ABI_SIZES = {
    "pfm_pmu_info_t": 56,
    "pfm_event_info_t": 64,
    "pfm_event_attr_info_t": 64,
    "pfm_pmu_encode_arg_t": 32,
    "pfm_perf_encode_arg_t": 40,
}

# perf's type and config, and the value of the PMU's register.
_KNOWN_ENCODINGS = {
    "perf::PERF_COUNT_HW_INSTRUCTIONS": (TYPE_HARDWARE, 0x1, None),
    "perf::PERF_COUNT_HW_CACHE_L1D:READ:MISS": (TYPE_CACHE, 0x10000, None),
    "skl::INST_RETIRED:ANY_P": (TYPE_RAW, 0xC0, 0x5300C0),
    "skl::BR_MISP_RETIRED:ALL_BRANCHES": (TYPE_RAW, 0xC5, 0x5300C5),
    "skl::MEM_LOAD_RETIRED:L1_MISS": (TYPE_RAW, 0x8D1, 0x5308D1),
    "amd64_fam17h_zen2::RETIRED_INSTRUCTIONS": (TYPE_RAW, 0xC0, 0x5300C0),
    "amd64_fam17h_zen2::RETIRED_BRANCH_INSTRUCTIONS_MISPREDICTED": (TYPE_RAW, 0xC3, 0x5300C3),
    "arm_ac57::INST_RETIRED": (TYPE_RAW, 0x08, None),
    "arm_ac57::CPU_CYCLES": (TYPE_RAW, 0x11, None),
}


@dataclass(frozen=True)
class Finding:
    subject: str
    problem: str | None


def check_layouts(library: Libpfm) -> Iterator[Finding]:
    findings = [Finding(struct, _size_problem(library, struct)) for struct in _ABI_SIZES]
    yield from findings
    # The library would write past the end of a struct that is too small.
    if not any(finding.problem for finding in findings):
        yield from _check_fields(library)


def _size_problem(library: Libpfm, struct: str) -> str | None:
    ffi = library.ffi
    size = ffi.sizeof(struct)
    if size != _ABI_SIZES[struct]:
        return f"it is {size} bytes, but {_ABI_SIZES[struct]} in libpfm4's ABI"
    fields = [field for _, field in ffi.typeof(struct).fields]
    bits = sum(f.bitsize if f.bitsize > 0 else 8 * ffi.sizeof(f.type) for f in fields)
    return None if bits == 8 * size else f"it has {8 * size - bits} bits of hidden padding"


def _check_fields(library: Libpfm) -> Iterator[Finding]:
    """Have the library fill each struct with values that are the same on every machine."""
    text = library.text
    pmu = next((pmu for pmu in library.pmus() if text(pmu.name) == "perf"), None)
    if pmu is None:
        yield Finding("pfm_pmu_info_t.name", "no PMU is named perf")
        return
    yield _compare("pfm_pmu_info_t.type", pmu.type, 3)
    yield _compare("pfm_pmu_info_t.is_present", pmu.is_present, 1)
    index = library.lib.pfm_find_event(b"perf::PERF_COUNT_HW_CACHE_LL")
    event = library.event(index)
    yield _compare("pfm_event_info_t.name", text(event.name), "PERF_COUNT_HW_CACHE_LL")
    yield _compare("pfm_event_info_t.code", event.code, 2)
    yield _compare("pfm_event_info_t.pmu", event.pmu, pmu.pmu)
    yield _compare("pfm_event_info_t.idx", event.idx, index)
    yield _compare("pfm_pmu_info_t.nevents", pmu.nevents, len(list(library.events(pmu))))
    masks = ["READ", "WRITE", "PREFETCH", "ACCESS", "MISS"]
    yield _compare("pfm_event_attr_info_t.name", list(library.unit_masks(event)), masks)
    name = "perf::PERF_COUNT_HW_INSTRUCTIONS"
    yield _compare("pfm_pmu_encode_arg_t.codes", library.raw_codes(name), [1])
    found = library.find(name)
    yield _compare("pfm_perf_encode_arg_t.fstr", found and found.name, name)


def check_tables(library: Libpfm, only: Sequence[int] = ()) -> Iterator[Finding]:
    for pmu in library.pmus():
        if only and pmu.pmu not in only:
            continue
        with tempfile.TemporaryFile("w+") as log:
            status = library.lib.pfm_pmu_validate(pmu.pmu, log)
            library.lib.fflush(library.ffi.NULL)
            log.seek(0)
            problem = f"{library.error(status)}\n{log.read()}".strip() if status else None
        listed = len(list(library.events(pmu)))
        if not problem and listed != pmu.nevents:
            problem = f"it has {pmu.nevents} events, but lists {listed}"
        yield Finding(library.text(pmu.name), problem)


def check_encodings(library: Libpfm) -> Iterator[Finding]:
    # The library is built with the PMUs of one architecture.
    built_in = {library.text(pmu.name) for pmu in library.pmus()}
    for name, expected in _KNOWN_ENCODINGS.items():
        if name.partition("::")[0] not in built_in:
            continue
        try:
            found = library.find(name)
            code = library.raw_codes(name)[0] if found and expected[2] else None
        except PerfidiousError as error:
            yield Finding(name, str(error))
        else:
            seen = found and (found.encoding.type, found.encoding.config, code)
            yield _compare(name, seen, expected)


def _compare(subject: str, seen: object, expected: object) -> Finding:
    return Finding(subject, None if seen == expected else f"it reads {seen}, not {expected}")
