"""The hardware engine on a real PMU driver: this machine's, or that of scripts/pmu-lab."""

import ctypes
import os
import platform
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import pytest_perfidious as perfidious
from pytest_perfidious.cli import main
from pytest_perfidious.counters.catalogue import Catalogue, choose_engine
from pytest_perfidious.counters.perf import names, sysfs
from pytest_perfidious.counters.perf.group import Group
from pytest_perfidious.counters.perf.tasks import Target
from tests.hardware import machine
from tests.hardware.workloads import TURN, in_child, spin

IN_LAB = "PMU_LAB_SHIFT" in os.environ
# The lab's PMU is exact. A real one can add an instruction for each interrupt.
SLACK = 0 if IN_LAB else 50
TURNS = 5_000_000
LOOP = TURN * TURNS
RETIRED = {"x86_64": 0xC0, "aarch64": 0x08}[platform.machine()]


@pytest.fixture(autouse=True)
def _pmu():
    machine.require_pmu()


@pytest.fixture
def catalogue():
    return Catalogue(choose_engine("hardware"))


def count(handle, work, *arguments):
    handle.reset().enable()
    work(*arguments)
    return handle.disable().read_dict()


def loop_cost(handle, turns):
    """What more turns add to each event, which leaves out the cost of the calls."""
    # Python specialises the calls during the first rounds.
    rounds = [count(handle, spin, length) for length in [1] * 100 + [1 + turns, 1] * 4][100:]
    return {
        name: min(long[name] for long in rounds[::2]) - min(short[name] for short in rounds[1::2])
        for name in handle.events
    }


def spellings():
    """Twelve names that are all counted as instructions in user space."""
    pmu = sysfs.core_pmus()[0].name
    raw = [
        f"{pmu}/{term}={RETIRED:{form}}/"
        for term in ("event", "config")
        for form in ("#x", "d", "#b", "#o", "#06x")
    ]
    return ["instructions", f"r{RETIRED:x}", *raw]


def require_one_kind_of_core():
    machine.require("pmu", len(sysfs.core_pmus()) == 1, "this CPU has several kinds of core")


def test_auto_chooses_the_pmu():
    engine = choose_engine()
    assert engine.name == "hardware"
    assert engine.identity()["cpu"] != "unknown"


@pytest.mark.parametrize("turns", [1_000, 1_000_000, 50_000_000])
def test_a_loop_of_known_length_reads_exactly(turns):
    with perfidious.open("instructions", engine="hardware") as handle:
        assert loop_cost(handle, turns)["instructions"] == pytest.approx(TURN * turns, abs=SLACK)


@pytest.mark.parametrize("events", ["instructions,cycles", "cycles,task-clock,instructions"])
def test_cycles_and_instructions_are_not_swapped(events):
    with perfidious.open(events, engine="hardware") as handle:
        cost = loop_cost(handle, TURNS)
        ipc = handle.read().derived["IPC"]
    assert cost["instructions"] == pytest.approx(LOOP, abs=SLACK)
    if IN_LAB:
        cycles_each = 2 ** int(os.environ["PMU_LAB_SHIFT"])
        assert cost["cycles"] == cycles_each * LOOP
        assert ipc == pytest.approx(1 / cycles_each)
    else:
        assert cost["cycles"] > TURNS / 4


def test_twelve_events_come_out_whole(catalogue):
    require_one_kind_of_core()
    events = catalogue.resolve(spellings())
    groups = catalogue.plan(events)
    assert 1 < len(groups) < len(events) == 12
    values = {}
    for group in groups:
        with closing(catalogue.engine.open(group)) as counter:
            counter.enable()
            spin(TURNS)
            counter.disable()
            values.update(counter.read().values)
    assert values == {event.name: pytest.approx(LOOP, rel=0.01) for event in events}


def test_a_handle_refuses_more_events_than_counters():
    require_one_kind_of_core()
    with pytest.raises(perfidious.CounterIOError, match="once for each of these groups"):
        perfidious.open(spellings())


def test_a_multiplexed_count_is_never_given():
    with ExitStack() as stack:
        handles = [stack.enter_context(perfidious.open("instructions")) for _ in range(24)]
        for handle in handles:
            handle.enable()
        spin(50_000_000)
        with pytest.raises(perfidious.NotCountedError, match=r"counted it for .* of the time"):
            handles[-1].read()


def test_a_group_that_never_ran_has_failures_and_no_values(catalogue):
    require_one_kind_of_core()
    full, *_ = catalogue.plan(catalogue.resolve(spellings()))
    events = [names.known(event.name) for event in full]
    with closing(Group(events, Target())) as first, closing(Group(events, Target())) as second:
        first.enable()
        second.enable()
        second.disable()
        reading = second.read()
    assert reading.values == {}
    assert list(reading.failures) == [event.name for event in full]


def in_new_thread(turns):
    thread = threading.Thread(target=spin, args=[turns])
    thread.start()
    thread.join()


def in_fork(turns):
    assert in_child(spin, turns)


def in_program(turns):
    source = f"from tests.hardware.workloads import spin; spin({turns})"
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "0"}
    subprocess.run(
        [sys.executable, "-S", "-c", source], env={**os.environ, **environment}, check=True
    )


@pytest.mark.parametrize("elsewhere", [in_new_thread, in_fork, in_program])
def test_new_threads_and_children_are_counted(elsewhere):
    with perfidious.open("instructions") as handle:
        _, idle, busy = (count(handle, elsewhere, turns) for turns in (1, 1, 10 * TURNS))
    assert busy["instructions"] - idle["instructions"] == pytest.approx(10 * LOOP, rel=0.01)


def test_a_fixtures_threads_are_counted(catalogue):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(spin, 1).result()
        with closing(catalogue.engine.open(catalogue.resolve("instructions"))) as counter:
            counter.enable()
            pool.submit(spin, TURNS).result()
            counter.disable()
            assert LOOP <= counter.read().values["instructions"] < 1.1 * LOOP


def test_a_libpfm4_name_counts():
    machine.require_libpfm()
    require_one_kind_of_core()
    present = [pmu for pmu in perfidious.list_pmus() if pmu.is_present and pmu.type == 1]
    known = [event.name for pmu in present for event in perfidious.list_pmu_events(pmu)]
    wanted = ("::INST_RETIRED", "::RETIRED_INSTRUCTIONS", "::INSTRUCTION_RETIRED")
    name = next((name for name in known if name.endswith(wanted)), None)
    machine.require("libpfm4", name, "libpfm4 does not know this CPU")
    with perfidious.open([name.lower()]) as handle:
        [(counted, cost)] = loop_cost(handle, TURNS).items()
    assert counted.startswith(name)
    assert cost == pytest.approx(LOOP, abs=SLACK)


def test_the_native_reader_counts_its_own_thread_alone(catalogue):
    with closing(catalogue.engine.open(catalogue.resolve("instructions"))) as counter:
        function, context = counter.native_reader()
        read = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(function)
        counter.enable()
        start = read(context)
        spin(TURNS)
        in_new_thread(TURNS)
        assert LOOP <= read(context) - start < 1.1 * LOOP
        assert counter.read().values["instructions"] >= 2 * LOOP


def test_the_raw_stream_holds_the_kernels_group():
    require_one_kind_of_core()

    with perfidious.open("task-clock,instructions") as handle, handle.raw_stream() as stream:
        handle.enable()
        spin(TURNS)
        handle.disable()
        events, enabled, running, *values = struct.unpack("5Q", stream.read(40))
    assert (events, running) == (2, enabled)
    assert dict(zip(handle.events, values, strict=True))["instructions"] == pytest.approx(
        LOOP, rel=0.01
    )


def test_counting_the_kernel_needs_privilege():
    machine.require(
        "unprivileged", machine.open_error(0, 1, kernel=True), "the kernel is open to us"
    )
    with pytest.raises(perfidious.CounterIOError, match=r"sysctl kernel\.perf_event_paranoid=1"):
        perfidious.open("instructions:k")


def test_list_and_doctor_name_the_pmu(capsys):
    assert main(["list", "instructions"]) == 0
    assert capsys.readouterr().out.splitlines()[2].split()[:2] in (
        ["instructions", "hardware"],
        ["instructions", "hardware,"],
    )
    assert main(["doctor"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["hardware", "engine", "available"] in [row[:3] for row in rows]
    assert ["instructions", "hardware"] in [row[:2] for row in rows]
