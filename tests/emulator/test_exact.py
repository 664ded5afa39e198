"""Exact counts, against known loops and the CPU's own single-stepping."""

import ctypes
import json
import mmap
import os
import re
import struct
import zlib

import pytest

from tests.emulator.support import (
    ENGINE,
    ROUNDS,
    SPIN,
    Library,
    events,
    growth,
    isolated,
    only_x86,
    open_counter,
    run,
)

EXACT = ("instructions", "branches", "L1-dcache-loads", "L1-dcache-stores")
PARENT, STEPPED, TRANSLATED, CANNOT_TRACE = range(4)


@pytest.mark.parametrize("others", [(), ("cycles", "branch-misses")])
@isolated
def test_a_known_loop_reads_exactly(native, others):
    found = growth(native.mixed, EXACT + others)
    assert [found[name] for name in EXACT] == [8, 3, 2, 2]


@isolated
def test_each_kind_of_event_alone_reads_the_same(native):
    assert [growth(native.mixed, [name])[name] for name in EXACT] == [8, 3, 2, 2]


@only_x86
@isolated
def test_a_jump_follows_its_pointer_when_that_changes(native, names):
    counter = open_counter(*names)
    few, many = (run(counter, native.swap_pointer, n) for n in (2000, ROUNDS))
    assert (few[0], many[0]) == (2 * 2000, 2 * ROUNDS)
    added = many[1].values["instructions"] - few[1].values["instructions"]
    assert added == pytest.approx(10 * (ROUNDS - 2000), rel=1e-3)


@only_x86
@isolated
def test_a_loop_through_a_pointer_is_not_translated_anew_each_round(native):
    # Each translation takes entries in the profile, which would run out.
    _, reading = run(ENGINE.open_block_profile(), native.loop_through_pointer, ROUNDS)
    assert not reading.failures
    assert reading.values["instructions"] == pytest.approx(3 * ROUNDS, rel=1e-2)


def raising():
    for text in ("1", "x", "2.5"):
        try:
            int(text)
        except ValueError as error:
            str(error)


COMPRESSED = zlib.compress(b"abc" * 300)
WORKLOADS = {
    "interpreter": lambda: sorted({str(n): n * n for n in range(8)}.items()),
    "json": lambda: json.loads(json.dumps({"a": [1, 2.5, None, "é"]})),
    "re": lambda pattern=re.compile(r"(\w+)@(\w+)"): pattern.sub(r"\2", "to a@b and cc@dd"),
    "zlib": lambda: zlib.decompress(COMPRESSED),
    "exceptions": raising,
}


@pytest.mark.parametrize("workload", WORKLOADS)
@isolated
def test_instructions_equal_single_stepping(native, names, workload):
    bodies = [lambda: None, WORKLOADS[workload]]
    counters = [open_counter(*names) for _ in bodies]
    switches = {
        STEPPED: [(os.sched_yield, os.sched_yield)] * len(bodies),
        TRANSLATED: [(counter.enable, counter.disable) for counter in counters],
    }
    shared, steps = mmap.mmap(-1, 8), (ctypes.c_long * len(bodies))()
    # A first call binds symbols and fills caches, which takes long to step through.
    bodies[1](), os.sched_yield(), counters[0].enable(), counters[0].disable(), counters[0].reset()
    role = Library(native.path, ctypes.PyDLL).split(ctypes.addressof(steps), len(bodies))
    if role == CANNOT_TRACE:
        pytest.skip("needs ptrace")
    if role != PARENT:
        for (start, stop), body in zip(switches[role], bodies, strict=True):
            start()
            body()
            stop()
        empty, full = (counter.read().values["instructions"] for counter in counters)
        shared[:] = struct.pack("q", full - empty)
        os._exit(0)
    assert struct.unpack("q", shared)[0] == steps[1] - steps[0] > 5000


@isolated
def test_counts_do_not_depend_on_what_was_translated_ahead(native):
    """Siblings start in one state, and the second finds the server's translations."""
    everything = [event.name for event in ENGINE.events()]
    results, faults = mmap.mmap(-1, 4096), ctypes.c_long()
    store_new_faults = native.handle.store_new_faults
    store_new_faults.restype = None

    def sibling(turn):
        ENGINE.prepare(events(*everything))
        counter = open_counter(*everything)
        store_new_faults(ctypes.byref(faults))
        values = run(counter, WORKLOADS["json"])[1].values
        store_new_faults(ctypes.byref(faults))
        struct.pack_into("11q", results, 88 * turn, *values.values(), faults.value)
        os._exit(0)

    turn = Library(native.path, ctypes.PyDLL).fork_twins(ENGINE.before_fork())
    if turn < 2:
        sibling(turn)
    (*cold, cold_faults), (*warm, warm_faults) = struct.iter_unpack("11q", results[:176])
    assert cold[:4] == warm[:4]
    assert cold[4:] == pytest.approx(warm[4:], rel=0.02)
    assert warm_faults < cold_faults


@isolated
def test_a_block_profile_accounts_for_every_instruction(native):
    counter = ENGINE.open_block_profile()
    run(counter, native.spin, 77)
    reading = run(counter, native.spin, ROUNDS)[1]
    blocks = dict(reading.details["blocks"])
    assert blocks[native.address("spin")] == SPIN * ROUNDS
    assert sum(blocks.values()) == reading.values["instructions"]


@isolated
def test_the_native_reader_gives_the_running_total(native):
    counter = open_counter()
    address, context = counter.native_reader()
    read = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(address)
    (before, _, after), _ = run(
        counter, lambda: (read(context), native.spin(ROUNDS), read(context))
    )
    assert 0 <= after - before - SPIN * ROUNDS < 100_000
    assert read(context) >= after
