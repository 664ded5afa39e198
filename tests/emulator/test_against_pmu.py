"""Emulated `instructions` against a PMU's count of the same code, run natively."""

import ctypes
import gc
import hashlib
import json
import mmap
import os
import re
import struct
import zlib
from decimal import Decimal

import pytest

from pytest_perfidious.counters.hardware import HardwareEngine
from tests.emulator.support import Library, isolated, open_counter
from tests.hardware.machine import require_pmu

TEXT = json.dumps([{"id": n, "name": f"é{n:x}@host", "share": n / 7} for n in range(200)])
DATA = TEXT.encode()
ADDRESS = re.compile(r"(\w+)@(\w+)")


def nothing():
    pass


def raising():
    for n in range(200):
        try:
            int(f"{n}x")
        except ValueError as error:
            str(error)


WORKLOADS = {
    "interpreter": lambda: sorted({str(n): n * n for n in range(800)}.items()),
    "json": lambda: json.dumps(json.loads(TEXT)),
    "re": lambda: ADDRESS.sub(r"\2", TEXT),
    "zlib": lambda: zlib.decompress(zlib.compress(DATA)),
    "sha256": lambda: hashlib.sha256(DATA * 20).digest(),
    "decimal": lambda: sum(Decimal(n).sqrt() for n in range(200)),
    "exceptions": raising,
}


def count(body, names, translated):
    """What the body adds to an empty one. The heap's history is the same for either engine."""
    hardware = HardwareEngine()
    bodies = [body, body, nothing, body]
    real = [hardware.open([hardware.find("instructions")]) for _ in bodies]
    emulated = [open_counter(*names) for _ in bodies]
    switches = [(counter.enable, counter.disable) for counter in emulated]
    no_switches = [(os.sched_yield, os.sched_yield) for _ in emulated]

    def run(counter, start, body, stop):
        counter.enable()
        start()
        # The first use of SVE after a system call traps, and QEMU counts that instruction twice.
        DATA[:20]
        body()
        stop()
        counter.disable()

    # Until the interpreter has specialised what it will.
    for _ in range(100):
        run(real[0], os.sched_yield, nothing, os.sched_yield)
    chosen = switches if translated else no_switches
    for counter, (start, stop), counted in zip(real, chosen, bodies, strict=True):
        run(counter, start, counted, stop)
    empty, full = (c.read().values["instructions"] for c in (emulated if translated else real)[2:])
    return full - empty


@pytest.mark.parametrize("workload", WORKLOADS)
@isolated
def test_instructions_equal_the_pmus(native, names, workload):
    require_pmu()
    gc.disable()
    shared = mmap.mmap(-1, 16)
    if role := Library(native.path, ctypes.PyDLL).split_untraced():
        try:
            found = count(WORKLOADS[workload], names, translated=role == 2)
            struct.pack_into("q", shared, 8 * (role - 1), found)
        finally:
            os._exit(0)
    real, emulated = struct.unpack("2q", shared)
    print(f"{real:,} by the PMU, {emulated:,} emulated")
    assert real > 100_000
    # Silicon adds a few for each interrupt and fault. The lab's PMU is exact.
    assert emulated == pytest.approx(real, rel=0 if "PMU_LAB_SHIFT" in os.environ else 0.002)
