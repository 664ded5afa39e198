"""The cache and branch models, against Cachegrind and against what they are meant to show."""

import ctypes
import json
import mmap
import re
from collections import Counter

import pytest

from tests.emulator.support import isolated, measure, need, only_x86, pinned, python

MEGABYTE = 1 << 20


@pytest.fixture
def memory():
    """The address of 64 MB."""
    mapping = mmap.mmap(-1, 64 * MEGABYTE, flags=mmap.MAP_PRIVATE)
    yield ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    del mapping


def values(function, *arguments, names=("instructions", "cycles")):
    return measure(function, *arguments, names=names)[1].values


@isolated
def test_a_strided_walk_is_far_dearer_than_a_sequential_one(native, memory):
    size = 64 * MEGABYTE
    sequential, strided = (values(native.walk, memory, size, stride) for stride in (8, 4096 + 64))
    assert strided["instructions"] == pytest.approx(sequential["instructions"], rel=1e-3)
    assert strided["cycles"] > 4 * sequential["cycles"]


@isolated
def test_a_larger_copy_is_dearer(native, memory):
    small, large = (
        values(native.copy, memory, memory + 32 * MEGABYTE, size)["cycles"]
        for size in (MEGABYTE, 16 * MEGABYTE)
    )
    assert large > 12 * small


@only_x86
@isolated
def test_a_string_instruction_counts_once_and_pays_for_its_bytes(native, memory):
    found = values(native.fill_by_string, memory, 16 * MEGABYTE)
    assert found["instructions"] < 100_000
    assert found["cycles"] == pytest.approx(16 * MEGABYTE / 64 * (4 + 30 + 2), rel=0.03)


@isolated
def test_random_branches_miss_half_the_time_and_steady_ones_never(native):
    steady, random = (
        values(native.branch_on, mask, 400_000, names=["branch-misses"])["branch-misses"]
        for mask in (0, 1)
    )
    assert steady < 5000
    assert random == pytest.approx(200_000, rel=0.05)


# A fork inherits Cachegrind's counts and writes a file of its own, so each part runs in one.
PROGRAM = """
import ctypes, gc, json, os, sys, zlib
from pytest_perfidious.counters.emulated import EmulatedEngine
gc.disable()
scatter = ctypes.CDLL(sys.argv[1]).scatter
table = (ctypes.c_long * (1 << 21))()
numbers = list(range(100_000))
records = [{"id": n, "name": f"w{n}", "tags": ["x", n / 7, None]} for n in range(10_000)]
body = {
    "scatter": lambda: scatter(table, *map(ctypes.c_long, (len(table), 500_000))),
    "python": lambda: (sum(numbers), max(numbers), zlib.crc32(table)),
    "json": lambda: json.loads(json.dumps(records)),
}[sys.argv[2]]
if "engine" in sys.argv:
    engine = EmulatedEngine()
    counter = engine.open(engine.events())
for part in sys.argv[3:]:
    if not os.fork():
        result = os.getpid()
        if part == "engine":
            counter.enable(); body(); counter.disable()
            result = counter.read().values
        elif part == "body":
            body()
        print(json.dumps(result), flush=True)
        os._exit(0)
    os.wait()
"""


def cachegrind_totals(path):
    names, counts = re.findall(r"^(?:events|summary): (.*)", path.read_text(), re.MULTILINE)
    return Counter(dict(zip(names.split(), map(int, counts.split()), strict=True)))


@pytest.mark.parametrize(
    "workload", ["scatter", "python", pytest.param("json", marks=pytest.mark.slow)]
)
def test_data_cache_misses_agree_with_cachegrind(native, tmp_path, workload):
    command = [need("valgrind"), "--tool=cachegrind", "--cache-sim=yes", "--I1=32768,8,64"]
    command += ["--D1=32768,8,64", "--LL=8388608,16,64", f"--cachegrind-out-file={tmp_path}/%p"]

    def run(*parts, prefix=()):
        output = python(PROGRAM, native.path, workload, *parts, prefix=prefix, env=pinned())
        return list(map(json.loads, output.splitlines()))

    # JSON's conflict misses depend on where the stack and the mappings are, and Valgrind moves
    # them. So for JSON the engine runs in a fork of the same process.
    if workload == "json":
        start, end, ours = run("nothing", "body", "engine", prefix=command)
    else:
        start, end, ours = *run("nothing", "body", prefix=command), *run("engine")
    theirs = cachegrind_totals(tmp_path / str(end)) - cachegrind_totals(tmp_path / str(start))
    data_misses = ours["cache-references"] - ours["L1-icache-load-misses"]
    assert data_misses > 100_000
    assert data_misses == pytest.approx(theirs["D1mr"] + theirs["D1mw"], rel=0.05)
    assert ours["L1-dcache-load-misses"] == pytest.approx(theirs["D1mr"], rel=0.05)
    if workload == "scatter":
        assert ours["cache-misses"] == pytest.approx(theirs["DLmr"] + theirs["DLmw"], rel=0.05)
