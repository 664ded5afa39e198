"""Event names as `perf list` spells them, and libpfm4's where those do not reach."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from pytest_perfidious.counters.perf import sysfs
from pytest_perfidious.counters.perf.encoding import (
    ALL_CORES,
    GUEST,
    HOST,
    HYPERVISOR,
    IDLE,
    KERNEL,
    SOFTWARE,
    TYPE_CACHE,
    TYPE_HARDWARE,
    TYPE_RAW,
    TYPE_SOFTWARE,
    USER,
    USER_ONLY,
    Encoding,
    PerfEvent,
)
from pytest_perfidious.errors import EventNotFoundError

# By the kernel's number: the canonical name, its aliases, and a description.
_HARDWARE = {
    1: ("instructions", "instructions retired"),
    0: ("cycles", "cpu-cycles", "CPU cycles"),
    4: ("branches", "branch-instructions", "branch instructions retired"),
    5: ("branch-misses", "mispredicted branches"),
    2: ("cache-references", "cache accesses, usually to the last level"),
    3: ("cache-misses", "cache misses, usually in the last level"),
    6: ("bus-cycles", "bus cycles"),
    7: ("stalled-cycles-frontend", "idle-cycles-frontend", "cycles stalled before issue"),
    8: ("stalled-cycles-backend", "idle-cycles-backend", "cycles stalled after issue"),
    9: ("ref-cycles", "cycles at a fixed frequency"),
}
_SOFTWARE = {
    1: ("task-clock", "CPU time, in user space and in the kernel"),
    0: ("cpu-clock", "CPU time, by the CPU's timer"),
    2: ("page-faults", "faults", "page faults"),
    5: ("minor-faults", "page faults that needed no I/O"),
    6: ("major-faults", "page faults that needed I/O"),
    3: ("context-switches", "cs", "context switches"),
    4: ("cpu-migrations", "migrations", "moves to another CPU"),
    7: ("alignment-faults", "unaligned accesses that the kernel completed"),
    8: ("emulation-faults", "instructions that the kernel emulated"),
    11: ("cgroup-switches", "context switches to another cgroup"),
}
CLOCKS = ("task-clock", "cpu-clock")

# In the kernel's order: the spellings, a description, and the operations that the cache has.
_CACHES = (
    ("L1-dcache|l1-d|l1d|l1-data", "level 1 data cache", (0, 1, 2)),
    ("L1-icache|l1-i|l1i|l1-instruction", "level 1 instruction cache", (0, 2)),
    ("LLC|l2", "last level cache", (0, 1, 2)),
    ("dTLB|d-tlb|data-tlb", "data TLB", (0, 1, 2)),
    ("iTLB|i-tlb|instruction-tlb", "instruction TLB", (0,)),
    ("branch|bpu|btb|bpc", "branch predictor", (0,)),
    ("node", "local memory", (0, 1, 2)),
)
_OPERATIONS = (
    "load|loads|read",
    "store|stores|write",
    "prefetch|prefetches|speculative-read|speculative-load",
)
_RESULTS = ("refs|reference|ops|access", "misses|miss")

_LEVELS = {"u": USER, "k": KERNEL, "h": HYPERVISOR}
_MODIFIED = re.compile(r"(?P<base>[^:/]+|[^:/]+/[^/]+/)(?:(?::|(?<=/))(?P<flags>[ukhgip]+))?", re.I)
_RAW = re.compile(r"r(?:0x)?([0-9a-f]{1,16})")
# The names of other sources must not pay for loading libpfm4.
_LIBPFM_NAME = re.compile(r"(?=.*[_:.])[\w:.=-]+", re.ASCII)


@cache
def parse(name: str) -> PerfEvent | None:
    """The event of this name, whether or not it can be counted here."""
    name = "".join(name.split())
    parts = _MODIFIED.fullmatch(name)
    if parts and (event := _unmodified(parts["base"].lower())):
        return _modify(event, parts["flags"] or "")
    return _from_libpfm(name) if _LIBPFM_NAME.fullmatch(name) else None


def known(name: str) -> PerfEvent:
    event = parse(name)
    if event is None:
        raise EventNotFoundError(f"the kernel has no event {name!r}")
    return event


def listed() -> Iterator[PerfEvent]:
    """The events that have a name without libpfm4."""
    names = [spellings[0] for spellings in (*_HARDWARE.values(), *_SOFTWARE.values())]
    names += [
        _cache_event(index, operation, result).name
        for index, (_, _, operations) in enumerate(_CACHES)
        for operation in operations
        for result in range(len(_RESULTS))
    ]
    for pmu in sysfs.pmus().values():
        names += [f"{pmu.name}/{event}/" for event in pmu.complete_events()]
    return filter(None, map(parse, names))


def on_cpu(event: PerfEvent) -> bool:
    """Whether the CPU's own PMU counts it."""
    return event.pmu == ALL_CORES or any(event.pmu == pmu.name for pmu in sysfs.core_pmus())


def _unmodified(name: str) -> PerfEvent | None:
    for config, (*spellings, description) in _HARDWARE.items():
        if name in spellings:
            return _event(spellings[0], description, Encoding(TYPE_HARDWARE, config))
    for config, (*spellings, description) in _SOFTWARE.items():
        if name in spellings:
            return _event(spellings[0], description, Encoding(TYPE_SOFTWARE, config))
    if raw := _RAW.fullmatch(name):
        code = int(raw[1], 16)
        encodings = tuple(Encoding(pmu.type, code) for pmu in _kinds_of_core())
        return PerfEvent(f"r{code:x}", "raw", ALL_CORES, encodings or (Encoding(TYPE_RAW, code),))
    return _from_cache_name(name) or _from_sysfs(name)


def _kinds_of_core() -> tuple[sysfs.Pmu, ...]:
    """The PMUs of a hybrid CPU; none for any other."""
    return sysfs.core_pmus() if len(sysfs.core_pmus()) > 1 else ()


def _event(name: str, description: str, encoding: Encoding) -> PerfEvent:
    if encoding.type in (TYPE_HARDWARE, TYPE_CACHE):
        kinds = [replace(encoding, config=encoding.config | k.type << 32) for k in _kinds_of_core()]
        return PerfEvent(name, description, ALL_CORES, tuple(kinds) or (encoding,))
    if encoding.type == TYPE_SOFTWARE:
        return PerfEvent(name, description, SOFTWARE, (encoding,))
    only_core = () if _kinds_of_core() else sysfs.core_pmus()
    others = (pmu for pmu in sysfs.pmus().values() if pmu not in only_core)
    pmu = next((pmu.name for pmu in others if pmu.type == encoding.type), ALL_CORES)
    return PerfEvent(name, description, pmu, (encoding,))


def _from_cache_name(name: str) -> PerfEvent | None:
    for index, (spellings, _, operations) in enumerate(_CACHES):
        for prefix in spellings.lower().split("|"):
            if f"{name}-".startswith(f"{prefix}-"):
                operation, rest = _take(_OPERATIONS, name.removeprefix(prefix))
                result, rest = _take(_RESULTS, rest)
                if not rest and operation in operations:
                    return _cache_event(index, operation, result)
    return None


def _take(choices: tuple[str, ...], text: str) -> tuple[int, str]:
    """The choice that `text` starts with, and what follows. The first one may be left out."""
    for index, spellings in enumerate(choices):
        for word in spellings.split("|"):
            if f"{text}-".startswith(f"-{word}-"):
                return index, text.removeprefix(f"-{word}")
    return 0, text


def _cache_event(index: int, operation: int, result: int) -> PerfEvent:
    spellings, description, _ = _CACHES[index]
    one, many, *_ = _OPERATIONS[operation].split("|")
    words = [one, "misses"] if result else [many]
    return _event(
        "-".join([spellings.split("|")[0], *words]),
        " ".join([description, *words]),
        Encoding(TYPE_CACHE, index | operation << 8 | result << 16),
    )


def _from_sysfs(name: str) -> PerfEvent | None:
    pmu_name, _, terms = name.removesuffix("/").partition("/")
    if terms and (pmu := sysfs.pmus().get(pmu_name)):
        return _event(f"{pmu.name}/{terms}/", "kernel PMU event", pmu.encode(terms))
    cores = sysfs.core_pmus()
    if cores and all(name in pmu.events for pmu in cores):
        return PerfEvent(name, "kernel PMU event", ALL_CORES, tuple(p.encode(name) for p in cores))
    return None


def _modify(event: PerfEvent, flags: str) -> PerfEvent:
    """Apply perf's modifiers. `p` and `P` matter to sampling alone, and clocks ignore them all."""
    if event.name in CLOCKS:
        flags = ""
    # Only h (hypervisor) and H (host) differ by their case.
    given = {flag if flag in "hH" else flag.lower() for flag in flags}
    default = USER_ONLY if on_cpu(event) else 0
    exclude, suffix = default, ""
    if levels := [level for level in _LEVELS if level in given]:
        exclude = default & GUEST | sum(bit for level, bit in _LEVELS.items() if level not in given)
        suffix = "" if exclude == default else "".join(levels)
    if "g" in given:
        exclude = exclude & ~GUEST | (0 if "H" in given else HOST)
        suffix += "GH" if "H" in given else "G"
    if "i" in given:
        exclude |= IDLE
        suffix += "I"
    separator = ":" if suffix and not event.name.endswith("/") else ""
    encodings = tuple(replace(encoding, exclude=exclude) for encoding in event.encodings)
    return replace(event, name=event.name + separator + suffix, encodings=encodings)


def _from_libpfm(name: str) -> PerfEvent | None:
    from pytest_perfidious.counters.perf import libpfm

    found = libpfm.find(name)
    if found is None:
        return None
    encoding = found.encoding
    generic = {TYPE_HARDWARE: _HARDWARE, TYPE_SOFTWARE: _SOFTWARE}.get(encoding.type, {})
    if encoding.config in generic:
        # Its names for the kernel's own events are aliases. It would keep software events to
        # user space, where a context switch never happens.
        levels = "".join(level for level, bit in _LEVELS.items() if not encoding.exclude & bit)
        base = generic[encoding.config][0]
        return parse(base if levels == "u" else f"{base}:{levels}")
    event = _event(found.name, found.description, encoding)
    # A tracepoint, too, would read 0 in user space.
    return event if on_cpu(event) else _modify(event, "")
