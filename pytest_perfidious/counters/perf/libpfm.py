"""libpfm4, which knows each CPU's own event names. It is optional, so it is bound at run time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from cffi import FFI

from pytest_perfidious._native import perf as native
from pytest_perfidious.counters.perf.encoding import Encoding
from pytest_perfidious.errors import CounterIOError, EventNotFoundError

LIBRARY = "libpfm.so.4"

#: `perfidious validate` checks these against the installed library.
DECLARATIONS = """
typedef struct {
    const char *name, *desc;
    size_t size;
    int pmu, type, nevents, first_event, max_encoding, num_cntrs, num_fixed_cntrs;
    unsigned is_present : 1, other_flags : 31;
} pfm_pmu_info_t;
typedef struct {
    const char *name, *desc, *equiv;
    size_t size;
    uint64_t code;
    int pmu, dtype, idx, nattrs, reserved;
    unsigned flags;
} pfm_event_info_t;
typedef struct {
    const char *name, *desc, *equiv;
    size_t size;
    uint64_t code;
    int type, idx, ctrl;
    unsigned flags;
    uint64_t default_value;
} pfm_event_attr_info_t;
typedef struct { uint64_t *codes; char **fstr; size_t size; int count, idx; } pfm_pmu_encode_arg_t;
typedef struct {
    void *attr;
    char **fstr;
    size_t size;
    int idx, cpu, flags, pad0;
} pfm_perf_encode_arg_t;

int pfm_initialize(void);
const char *pfm_strerror(int code);
int pfm_get_pmu_info(int pmu, pfm_pmu_info_t *info);
int pfm_get_event_next(int index);
int pfm_find_event(const char *name);
int pfm_get_event_info(int index, int os, pfm_event_info_t *info);
int pfm_get_event_attr_info(int index, int attribute, int os, pfm_event_attr_info_t *info);
int pfm_get_os_event_encoding(const char *name, int levels, int os, void *argument);
int pfm_pmu_validate(int pmu, FILE *log);
int fflush(FILE *file);
void free(void *pointer);
"""

_CORE_PMU = 1
_OS_NONE = 0
_OS_PERF_EVENT = 1
_USER_LEVEL = 8
_ALL_LEVELS = 9
_NOT_FOUND = -4
_UNIT_MASK = 1
# PMU numbers are sparse and their limit is known only at compile time. Version 4.13 has under 600.
_PMU_NUMBERS = range(4096)
# Room for a library built against a later, larger perf_event_attr than ours.
_ATTR_GROWTH = 4


@dataclass(frozen=True)
class NamedEvent:
    name: str
    description: str
    encoding: Encoding


class Libpfm:
    def __init__(self) -> None:
        self.ffi = cast(Any, FFI())
        self.ffi.cdef(DECLARATIONS)
        try:
            self.lib = self.ffi.dlopen(LIBRARY, os.RTLD_NOW | os.RTLD_NODELETE)
        except OSError:
            raise CounterIOError(
                f"libpfm4 is not installed ({LIBRARY} was not found). Install libpfm4 on Debian "
                "and Ubuntu, or libpfm on Fedora."
            ) from None
        if status := self.lib.pfm_initialize():
            raise CounterIOError(f"libpfm4 did not start: {self.error(status)}")

    def text(self, pointer: Any) -> str:
        return os.fsdecode(self.ffi.string(pointer)) if pointer else ""

    def error(self, status: int) -> str:
        return self.text(self.lib.pfm_strerror(status))

    def new(self, struct: str, **fields: Any) -> Any:
        """The library reads `size` to learn which version of a struct it is given."""
        return self.ffi.new(f"{struct} *", {"size": self.ffi.sizeof(struct), **fields})

    def pmus(self) -> Iterator[Any]:
        info = self.new("pfm_pmu_info_t")
        for number in _PMU_NUMBERS:
            if self.lib.pfm_get_pmu_info(number, info) == 0:
                yield info
                info = self.new("pfm_pmu_info_t")

    def events(self, pmu: Any) -> Iterator[Any]:
        index = pmu.first_event
        while index != -1:
            yield self.event(index)
            index = self.lib.pfm_get_event_next(index)

    def event(self, index: int) -> Any:
        info = self.new("pfm_event_info_t")
        if status := self.lib.pfm_get_event_info(index, _OS_NONE, info):
            raise CounterIOError(f"libpfm4 cannot describe event {index}: {self.error(status)}")
        return info

    def unit_masks(self, event: Any) -> dict[str, str]:
        """The description of each variant of an event, by name."""
        masks = (info for info in self.attributes(event) if info.type == _UNIT_MASK)
        return {self.text(mask.name): self.text(mask.desc) for mask in masks}

    def attributes(self, event: Any) -> Iterator[Any]:
        for attribute in range(event.nattrs):
            info = self.new("pfm_event_attr_info_t")
            if status := self.lib.pfm_get_event_attr_info(event.idx, attribute, _OS_NONE, info):
                raise CounterIOError(
                    f"libpfm4 cannot describe {self.text(event.name)}: {self.error(status)}"
                )
            yield info

    def find(self, name: str) -> NamedEvent | None:
        """The event under its shortest full name, which is the same however it was spelled."""
        found = self._encode(name)
        if found is None:
            return None
        short = self._encode(_without_defaults(found.name))
        if short and short.encoding == found.encoding:
            return NamedEvent(_without_defaults(found.name), found.description, found.encoding)
        return found

    def raw_codes(self, name: str) -> list[int]:
        """What would be written to the PMU's registers to count in user space and the kernel."""
        codes = self.ffi.new("uint64_t[8]")
        argument = self.new("pfm_pmu_encode_arg_t", codes=codes, count=len(codes))
        status = self.lib.pfm_get_os_event_encoding(name.encode(), _ALL_LEVELS, _OS_NONE, argument)
        if status:
            raise self._bad_event(name, status)
        return [codes[index] for index in range(argument.count)]

    def _encode(self, name: str) -> NamedEvent | None:
        attr = self.ffi.new("uint64_t[]", native.lib.perf_attr_size() * _ATTR_GROWTH // 8)
        full_name = self.ffi.new("char **")
        argument = self.new("pfm_perf_encode_arg_t", attr=attr, fstr=full_name)
        encode = self.lib.pfm_get_os_event_encoding
        status = encode(name.encode(), _USER_LEVEL, _OS_PERF_EVENT, argument)
        if status == _NOT_FOUND:
            return None
        if status:
            raise self._bad_event(name, status)
        spelled = self.text(self.ffi.gc(full_name[0], self.lib.free))
        raw = native.lib.perf_attr_encoding(attr)
        encoding = Encoding(raw.type, raw.config, raw.config1, raw.config2, raw.exclude)
        return NamedEvent(spelled, self.text(self.event(argument.idx).desc), encoding)

    def _bad_event(self, name: str, status: int) -> EventNotFoundError:
        pmu, separator, rest = name.replace(".", ":").rpartition("::")
        index = self.lib.pfm_find_event(f"{pmu}{separator}{rest.partition(':')[0]}".encode())
        masks = self.unit_masks(self.event(index)) if index >= 0 else {}
        hint = f" Its unit masks are {', '.join(masks)}." if masks else ""
        return EventNotFoundError(f"bad event {name!r}: {self.error(status)}.{hint}")


def _without_defaults(full_name: str) -> str:
    parts = [part for part in full_name.split(":") if not part.endswith("=0")]
    defaults = set()
    if not {"k=1", "h=1"}.intersection(parts):
        defaults.add("u=1")
    if "mg=1" not in parts:
        defaults.add("mh=1")
    return ":".join(part for part in parts if part not in defaults)


@cache
def load() -> Libpfm:
    return Libpfm()


def core_event_names() -> Iterator[str]:
    """A name for each event of this machine's CPU, and for each unit mask of one."""
    library = load()
    for pmu in library.pmus():
        if pmu.is_present and pmu.type == _CORE_PMU:
            for event in library.events(pmu):
                name = f"{library.text(pmu.name)}::{library.text(event.name)}"
                yield from [f"{name}:{mask}" for mask in library.unit_masks(event)] or [name]


def find(name: str) -> NamedEvent | None:
    """None leaves the name to other sources. `pmu::event` can only be ours, so it is explained."""
    pmu_name, qualified, _ = name.lower().partition("::")
    try:
        library = load()
    except CounterIOError as error:
        if qualified:
            raise EventNotFoundError(f"{name!r} needs libpfm4, but {error}") from None
        return None
    found = library.find(name)
    if found is None and qualified:
        for pmu in library.pmus():
            if library.text(pmu.name).lower() == pmu_name and not pmu.is_present:
                raise EventNotFoundError(
                    f"{name!r} is an event of {library.text(pmu.desc)}, which this machine is "
                    "not. `perfidious list ::` shows libpfm4's events for this machine."
                )
    return found
