import os
import random
import re
import subprocess
import sys
import threading
import tracemalloc
from contextlib import closing

import pytest

from pytest_perfidious.causes import check, explain, summarise
from pytest_perfidious.counters.allocations import AllocationSource
from pytest_perfidious.counters.source import HARNESS_THREADS

SOURCE = AllocationSource()
#: For what the calls around the work allocate.
SLACK = 2000


@pytest.fixture
def counter():
    # Without a GIL, xdist's thread allocates while a test does.
    others = {int(task) for task in os.listdir("/proc/self/task")} - {threading.get_native_id()}
    HARNESS_THREADS.update(others)
    with closing(SOURCE.open(SOURCE.events())) as counter:
        yield counter
    HARNESS_THREADS.difference_update(others)


def count(counter, work):
    counter.reset()
    counter.enable()
    work()
    counter.disable()
    return counter.read().values


@pytest.mark.parametrize("size", [100, 5000, 300_000])
def test_a_block_counts_once_whichever_domain_serves_it(counter, size):
    def work():
        for _ in [None] * 200:
            bytes(size)

    values = count(counter, work)
    each = sys.getsizeof(bytes(size))
    assert values["allocations"] == pytest.approx(200, abs=10)
    assert values["allocated-bytes"] == pytest.approx(200 * each, abs=2 * SLACK)
    assert values["peak-bytes"] == pytest.approx(each, abs=2 * SLACK)


@pytest.mark.parametrize("seed", range(3))
def test_the_peak_is_tracemallocs(counter, seed):
    steps = random.Random(seed)
    plan = [(steps.randrange(3000), steps.choice([0, 9, 400, 700, 9000])) for _ in range(20_000)]

    def work():
        kept = [None] * 3000
        grown = bytearray()
        for place, size in plan:
            kept[place] = bytes(size)
            grown += b"12345678"

    tracemalloc.start()
    work()
    expected = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count(counter, work)["peak-bytes"] == pytest.approx(expected, abs=SLACK)


def test_freeing_an_older_block_does_not_hide_a_new_one(counter):
    older = [bytes(10**6)]
    values = count(counter, lambda: (older.clear(), bytes(10**5)))
    assert values["peak-bytes"] == pytest.approx(10**5, abs=SLACK)


def test_a_block_freed_while_disabled_is_not_held_against_the_peak(counter):
    for _ in range(3):
        counter.enable()
        block = bytes(10**5)
        counter.disable()
        del block
        bytes(10**6)
    values = counter.read().values
    assert values["allocated-bytes"] == pytest.approx(3 * 10**5, abs=SLACK)
    assert values["peak-bytes"] == pytest.approx(10**5, abs=SLACK)


def test_other_threads_count(counter):
    thread = threading.Thread(target=bytes, args=(10**7,))
    values = count(counter, lambda: (thread.start(), thread.join()))
    # A free-threaded build allocates up to 300 KB for the thread itself.
    assert 10**7 < values["peak-bytes"] < 10**7 + 400_000


def test_the_function_behind_a_rise_is_named(counter):
    def small():
        return [bytes(100) for _ in range(300)]

    def load(size):
        return bytes(size)

    small(), load(1)  # A first call may allocate for the interpreter.
    count(counter, lambda: (small(), load(10**5)))
    saved = summarise(counter.read().details)
    check(saved, "saved")
    count(counter, lambda: (small(), load(10**6)))
    title, line = explain(saved, counter.read().details, ["allocated-bytes", "peak-bytes"])
    assert title == "bytes allocated by function:"
    assert re.fullmatch(r"  \+900,000  \S+[:.]load  \(bytes 100,\d+ -> 1,000,\d+\)", line)


def test_losing_the_allocator_is_a_failure_and_not_a_low_count():
    script = """if True:
        import tracemalloc
        from pytest_perfidious.counters.allocations import AllocationSource
        counter = AllocationSource().open(AllocationSource().events())
        tracemalloc.start()
        counter.enable(); tracemalloc.stop(); counter.disable()
        assert "tracemalloc" in counter.read().failures["allocations"]
        assert not counter.read().values
        counter.reset()
        counter.enable(); bytes(10**6); counter.disable()
        assert 10**6 < counter.read().values["allocated-bytes"] < 10**6 + 1000
    """
    subprocess.run([sys.executable, "-c", script], check=True)
