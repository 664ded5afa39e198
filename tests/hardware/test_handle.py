"""The public handle, on software events and on each engine that runs here."""

import copy
import gc
import os
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pytest_perfidious as perfidious
from pytest_perfidious.counters.catalogue import ENGINES, get_engine
from pytest_perfidious.counters.derived import derived
from pytest_perfidious.counters.perf.group import Group
from tests.hardware import machine
from tests.hardware.workloads import TURN, in_child, spin, touch


class Subject:
    """An event, and work that adds `size` to it."""

    def __init__(self, engine):
        self.engine = engine
        self.event, self.size = (
            ("page-faults", 4000) if engine == "auto" else ("instructions", 10**7)
        )

    def open(self):
        return perfidious.open([self.event], engine=self.engine)

    def work(self):
        touch(self.size) if self.engine == "auto" else spin(self.size // TURN)

    def works_seen(self, handle):
        return round(handle.read_dict()[self.event] / self.size)


def require_engine(name):
    if name == "hardware":
        machine.require_pmu()
    elif obstacle := get_engine(name).unavailable():
        pytest.skip(f"the {name} engine is unavailable: {obstacle}")


@pytest.fixture(params=["auto", *ENGINES])
def subject(request):
    if request.param != "auto":
        require_engine(request.param)
    spin(1)
    return Subject(request.param)


def descriptors():
    gc.collect()
    return sorted(os.listdir("/proc/self/fd"))


def test_it_starts_disabled_adds_up_and_resets(subject):
    with subject.open() as handle:
        subject.work()
        assert handle.read_dict() == {subject.event: 0}
        for expected in (1, 2):
            assert handle.enable().enable() is handle
            subject.work()
            assert handle.disable().disable() is handle
            subject.work()
            assert subject.works_seen(handle) == expected
        result = handle.read()
        assert result.time_enabled == result.time_running > 0
        assert handle.reset().read() == perfidious.ReadResult(0, 0, {subject.event: 0})


def test_it_can_be_read_and_reset_while_enabled(subject):
    with subject.open().enable() as handle:
        subject.work()
        assert subject.works_seen(handle) == 1
        handle.reset()
        subject.work()
        subject.work()
        assert subject.works_seen(handle) == 2


def test_handles_nest(subject):
    with subject.open().enable() as outer:
        subject.work()
        with subject.open() as inner:
            outer.reset()
            subject.work()
            inner.enable()
            subject.work()
            assert subject.works_seen(inner) == 1
        subject.work()
        assert subject.works_seen(outer) == 3


@pytest.mark.parametrize("use", ["enable", "disable", "reset", "read", "read_dict", "raw_stream"])
def test_use_after_close_is_a_clear_error(subject, use):
    with subject.open().enable() as handle:
        pass
    handle.close()
    with pytest.raises(perfidious.CounterIOError, match="closed"):
        getattr(handle, use)()


def test_handles_do_not_leak_even_if_never_closed(subject):
    subject.open().close()
    before = descriptors()
    for _ in range(20):
        subject.open().enable().close()
        subject.open().enable()
    assert descriptors() == before


def test_a_child_cannot_use_or_stop_its_parents_handle(subject):
    def child(handle):
        for use in (handle.disable, handle.read, handle.reset):
            with pytest.raises(perfidious.CounterIOError, match="parent process"):
                use()
        handle.close()
        with subject.open().enable() as own:
            subject.work()
            assert subject.works_seen(own) == 1

    with subject.open().enable() as handle:
        assert in_child(child, handle)
        handle.reset()
        subject.work()
        assert subject.works_seen(handle) == 1


def test_closing_while_other_threads_read_gives_them_a_count_or_an_error(subject):
    handle = subject.open().enable()
    subject.work()
    handle.disable()
    reading = threading.Barrier(4)

    def read_until_closed():
        reading.wait()
        with pytest.raises(perfidious.CounterIOError, match="closed"):
            while True:
                assert subject.works_seen(handle) == 1

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read_until_closed) for _ in range(3)]
        reading.wait()
        handle.close()
        for reader in readers:
            reader.result()


def test_one_handle_mixes_sources_and_labels_the_modelled():
    require_engine("emulated")
    with perfidious.open(" Cycles,faults , INSTRUCTIONS", engine="emulated").enable() as handle:
        spin(10**6)
        touch(100)
        result = handle.disable().read()
    assert list(result.values) == ["cycles", "page-faults", "instructions"]
    assert result.values["instructions"] > TURN * 10**6
    assert result.values["page-faults"] >= 100
    assert result.modelled == ("cycles",)
    assert result.derived == {"IPC": result.values["instructions"] / result.values["cycles"]}


def test_the_emulated_engine_refuses_a_pid_a_cpu_and_the_raw_stream():
    require_engine("emulated")
    for place in ({"pid": os.getppid()}, {"cpu": 0}):
        with pytest.raises(perfidious.CounterIOError, match="neither another pid nor a cpu"):
            perfidious.open("instructions", engine="emulated", **place)
    handle = perfidious.open("instructions", os.getpid(), engine="emulated")
    with handle, pytest.raises(perfidious.CounterIOError, match="raw_stream needs"):
        handle.raw_stream()


def test_it_counts_another_process():
    machine.require_perf_events()
    source = "from tests.hardware.workloads import touch; print(flush=True); input(); touch(5000)"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], env=environment, **pipes) as child:
        child.stdout.readline()
        with perfidious.open("page-faults:u", child.pid).enable() as handle:
            touch(5000)
            child.communicate(b"\n")
            assert 5000 <= handle.read_dict()["page-faults:u"] < 6000


def test_with_a_cpu_it_counts_there_alone(pinned):
    machine.require_perf_events()
    on, first, second = pinned
    with perfidious.open("page-faults:u", cpu=first).enable() as handle:
        for cpu, pages in ((first, 1000), (second, 3000)):
            with on(cpu):
                touch(pages)
        result = handle.read()
    assert 1000 <= result.values["page-faults:u"] < 1500
    assert 0 < result.time_running < result.time_enabled


def test_the_raw_stream_is_the_kernels_on_a_descriptor_of_its_own():
    machine.require_perf_events()
    with perfidious.open("minor-faults:u,task-clock") as handle:
        handle.raw_stream().close()
        stream = handle.raw_stream()
        handle.enable()
        touch(100)
        counted = handle.disable().read_dict()["minor-faults:u"]
        events, enabled, running, faults, clock = struct.unpack("5Q", stream.read(4096))
    with stream:
        assert not os.get_inheritable(stream.fileno())
    assert (events, running) == (2, enabled)
    assert 100 <= faults <= counted
    assert clock > 0


def read_huge(monkeypatch, value, **options):
    machine.require_perf_events()
    with perfidious.open("task-clock", **options) as handle:
        monkeypatch.setattr(Group, "totals", lambda _: [value, 1, 1])
        return handle.read_dict()["task-clock"]


@pytest.mark.parametrize("value", [2**63, 2**63 + 5, 2**64 - 1])
def test_overflow_modes(monkeypatch, value):
    with pytest.raises(perfidious.CounterOverflowError, match=f"task-clock is {value}"):
        read_huge(monkeypatch, value)
    with pytest.warns(RuntimeWarning, match="signed 64-bit"):
        assert read_huge(monkeypatch, value, overflow="warn") == value
    assert read_huge(monkeypatch, value, overflow="saturate") == 2**63 - 1
    [wrapped] = struct.unpack("q", struct.pack("Q", value))
    assert read_huge(monkeypatch, value, overflow="wrap") == wrapped


def test_the_largest_signed_value_is_no_overflow(monkeypatch):
    assert read_huge(monkeypatch, 2**63 - 1) == 2**63 - 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"events": " , "}, "no event was named"),
        ({"events": "page-fautls"}, "Did you mean page-faults"),
        ({"engine": "quick"}, "unknown engine 'quick'"),
        ({"overflow": "ignore"}, "unknown overflow mode 'ignore'"),
        ({"pid": -2}, "pid must be"),
        ({"pid": 2**31}, "pid must be"),
        ({"cpu": "0"}, "cpu must be"),
        ({"pid": -1}, "needs a cpu"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(perfidious.PerfidiousError, match=message):
        perfidious.open(**{"events": "task-clock", **arguments})


def test_a_handle_cannot_be_copied():
    with perfidious.open("task-clock") as handle, pytest.raises(TypeError, match="open another"):
        copy.copy(handle)


def test_derived_figures_need_both_parts():
    values = {"instructions": 30, "cycles": 20, "branch-misses": 1, "LLC-load-misses": 1}
    assert derived(values) == {"IPC": 1.5}
    assert derived({**values, "cycles": 0, "branches": 4, "LLC-loads": 10}) == {
        "branch-miss-rate": 0.25,
        "LLC-load-miss-rate": 0.1,
    }


def test_the_package_loads_only_what_is_used():
    source = """if True:
        import sys, pytest_perfidious as p
        assert "_cffi_backend" not in sys.modules
        p.open("task-clock,cs").close()
        assert not {"pytest", "cffi"} & set(sys.modules)
        assert all(getattr(p, name) for name in p.__all__) and set(p.__all__) <= set(dir(p))
    """
    subprocess.run([sys.executable, "-c", source], check=True)
