"""Emulated `instructions` against a PMU's count of the same code, run natively."""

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
from tests.emulator.support import isolated, open_counter
from tests.hardware.machine import require_pmu

TEXT = json.dumps([{"id": n, "name": f"é{n:x}@host", "share": n / 7} for n in range(500)])
DATA = TEXT.encode()
ADDRESS = re.compile(r"(\w+)@(\w+)")


def raising():
    for n in range(500):
        try:
            int(f"{n}x")
        except ValueError as error:
            str(error)


WORKLOADS = {
    "interpreter": lambda: sorted({str(n): n * n for n in range(2000)}.items()),
    "json": lambda: json.dumps(json.loads(TEXT)),
    "re": lambda: ADDRESS.sub(r"\2", TEXT),
    "zlib": lambda: zlib.decompress(zlib.compress(DATA)),
    "sha256": lambda: hashlib.sha256(DATA * 20).digest(),
    "decimal": lambda: sum(Decimal(n).sqrt() for n in range(200)),
    "exceptions": raising,
}


def count_in_child(chosen, body, names, result):
    """Both children do the same things, but for the counter that they switch around the body."""
    hardware = HardwareEngine()
    counters = [hardware.open([hardware.find("instructions")]), open_counter(*names)]

    def count(counter, body):
        counter.reset()
        enable, disable = counter.enable, counter.disable
        enable()
        body()
        disable()

    # Until the interpreter has specialised the calls, and so that no page is new to the body.
    for counter in counters * 40:
        count(counter, int)
    found = []
    for counted in (body, body, int, body):
        count(counters[chosen], counted)
        found.append([counter.read() for counter in counters][chosen].values["instructions"])
    struct.pack_into("q", result, 8 * chosen, found[-1] - found[-2])


@pytest.mark.parametrize("workload", WORKLOADS)
@isolated
def test_instructions_equal_the_pmus(names, workload):
    require_pmu()
    gc.disable()
    result = mmap.mmap(-1, 16)
    for chosen in (0, 1):
        if not os.fork():
            count_in_child(chosen, WORKLOADS[workload], names, result)
            os._exit(0)
        os.wait()
    native, emulated = struct.unpack("2q", result)
    print(native, emulated)
    assert native > 100_000
    # Silicon adds a few for each interrupt and fault. The lab's PMU is exact.
    assert emulated == (
        native if "PMU_LAB_SHIFT" in os.environ else pytest.approx(native, rel=0.002)
    )
