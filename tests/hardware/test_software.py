"""Software events are true with privilege, without it, and with no perf_event_open at all."""

import errno
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

import pytest_perfidious as perfidious
from pytest_perfidious.counters.software import SoftwareSource
from pytest_perfidious.counters.source import HARNESS_THREADS
from tests.hardware import machine
from tests.hardware.workloads import in_child, nap, spin, touch, touch_in_kernel

PAGES = 3000
LIMITS = {
    "as we are": int,
    "unprivileged": machine.drop_privileges,
    "refused": partial(machine.refuse_perf_events, errno.EPERM),
}


def _limited(limit, function, *arguments):
    LIMITS[limit]()
    return function(*arguments)


@pytest.fixture(params=LIMITS)
def limited(request):
    return partial(machine.apart, _limited, request.param)


def open_counter(*names):
    source = SoftwareSource()
    return closing(source.open([source.find(name) for name in names]))


def read_around(counter, work, *arguments):
    counter.enable()
    work(*arguments)
    counter.disable()
    return counter.read()


def count_beside_getrusage():
    with perfidious.open("page-faults,minor-faults,major-faults,cs,task-clock") as handle:
        before, start = resource.getrusage(resource.RUSAGE_SELF), time.process_time_ns()
        handle.enable()
        touch(PAGES)
        touch_in_kernel(PAGES)
        nap(40)
        spin(50_000_000)
        handle.disable()
        after, end = resource.getrusage(resource.RUSAGE_SELF), time.process_time_ns()
        return handle.read(), before, after, end - start


def test_they_agree_with_getrusage(limited):
    result, before, after, cpu_time = limited(count_beside_getrusage)
    minor, major = after.ru_minflt - before.ru_minflt, after.ru_majflt - before.ru_majflt
    switches = after.ru_nvcsw + after.ru_nivcsw - before.ru_nvcsw - before.ru_nivcsw
    values = result.values
    assert 2 * PAGES <= values["minor-faults"] <= minor
    assert values["major-faults"] <= major
    assert 2 * PAGES <= values["page-faults"] <= minor + major + 20
    assert 40 <= values["context-switches"] <= switches
    # The kernel's task clock also runs while a hypervisor has the CPU.
    assert 0.8 * cpu_time <= values["task-clock"] <= 3 * cpu_time
    assert result.missing is None


def test_they_agree_with_perf_stat():
    source = (
        "import pytest_perfidious as p, tests.hardware.workloads as w, sys\n"
        "with p.open('page-faults:u').enable() as handle:\n"
        "    w.touch(int(sys.argv[1])); print(handle.read_dict()['page-faults:u'])"
    )
    if (
        not shutil.which("perf")
        or subprocess.run(["perf", "--version"], capture_output=True).returncode
    ):
        pytest.skip("perf is not installed")
    machine.require_perf_events()

    def faults(pages):
        command = ["perf", "stat", "-x,", "-e", "page-faults:u", sys.executable, "-c", source]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(
            [*command, str(pages)], capture_output=True, env=environment, check=True
        )
        return int(done.stdout), int(done.stderr.splitlines()[-1].split(b",")[0])

    faults(1)
    (our_few, their_few), (our_many, their_many) = faults(1), faults(20_001)
    assert our_many - our_few == pytest.approx(20_000, abs=10)
    assert our_many - our_few == pytest.approx(their_many - their_few, rel=0.01)


def count_everywhere():
    with ThreadPoolExecutor(1) as old, ThreadPoolExecutor(1) as new:
        old.submit(int).result()
        with open_counter("page-faults") as counter:
            places = [
                lambda: old.submit(touch, PAGES).result(),
                lambda: new.submit(touch, PAGES).result(),
                lambda: in_child(touch, PAGES),
            ]
            counts = []
            for place in places:
                counter.reset()
                counts.append(read_around(counter, place).values["page-faults"])
            counter.reset()
            return counts, counter.read()


def test_old_threads_new_threads_and_children_are_counted_and_reset(limited):
    counts, after_reset = limited(count_everywhere)
    assert all(PAGES <= count < 2 * PAGES for count in counts), counts
    assert (after_reset.values, after_reset.time_enabled) == ({"page-faults": 0}, 0)


def count_beside_a_harness_thread():
    with ThreadPoolExecutor(1) as pool:
        HARNESS_THREADS.add(pool.submit(threading.get_native_id).result())
        with open_counter("page-faults") as counter:
            pool.submit(touch, 1).result()
            return read_around(counter, lambda: pool.submit(touch, PAGES).result())


def test_harness_threads_are_left_out(limited):
    assert limited(count_beside_a_harness_thread).values["page-faults"] < PAGES / 10


def count_a_fixtures_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()
        with open_counter("page-faults") as counter:
            return read_around(counter, lambda: pool.submit(touch, PAGES).result())


def test_a_fixtures_child_process_is_counted_or_said_to_be_missing(limited):
    reading = limited(count_a_fixtures_pool)
    assert (reading.values["page-faults"] >= PAGES) != ("child process" in (reading.missing or ""))


def count_in_rounds():
    with open_counter("task-clock", "minor-faults", "page-faults") as counter:
        readings = []
        for _ in range(3):
            touch(PAGES)
            counter.enable()
            readings.append(read_around(counter, touch, PAGES))
            counter.disable()
        return readings


def test_every_event_of_a_group_adds_up_over_enabled_periods_alone(limited):
    for rounds, reading in enumerate(limited(count_in_rounds), start=1):
        assert reading.values["page-faults"] == pytest.approx(rounds * PAGES, rel=0.05)
        assert reading.values["minor-faults"] == pytest.approx(rounds * PAGES, rel=0.05)


def test_duration_includes_sleep():
    with perfidious.open("duration_time") as handle:
        start = time.monotonic_ns()
        handle.enable()
        time.sleep(0.02)
        counted = handle.disable().read_dict()["duration_time"]
        assert 20_000_000 <= counted <= time.monotonic_ns() - start
