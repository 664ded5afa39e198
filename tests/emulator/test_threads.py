"""The work of other threads and processes is counted, or the reading says that it is not."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_perfidious.counters.source import HARNESS_THREADS
from tests.emulator.support import (
    ENGINE,
    ROUNDS,
    assert_refused,
    assert_whole,
    events,
    in_fork,
    isolated,
    measure,
    open_counter,
    run,
)


def in_threads(function, *arguments, count=1):
    threads = [threading.Thread(target=function, args=arguments) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_child(function, *arguments):
    if not (child := os.fork()):
        function(*arguments)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def started_pool():
    pool = ThreadPoolExecutor(1, "early")
    pool.submit(int).result()
    return pool


@isolated
def test_threads_started_by_the_body(native, names):
    # Starting a thread takes a free-threaded interpreter over a million instructions.
    reading = measure(lambda: in_threads(native.spin, 4 * ROUNDS, count=4), names=names)[1]
    assert_whole(reading, spins=16)
    assert reading.missing is None


@isolated
def test_a_pool_started_in_set_up_counts_only_while_enabled(native, names):
    ENGINE.prepare(events(*names))
    pool = started_pool()
    counter = open_counter(*names)
    counter.enable()
    pool.submit(native.spin, ROUNDS).result()
    counter.disable()
    pool.submit(native.spin, ROUNDS).result()
    assert_whole(counter.read())


@pytest.mark.parametrize("wanted", [["instructions"], ["instructions", "cycles"]])
@isolated
def test_a_worker_forked_in_set_up_counts_the_events_that_it_was_forked_for(native, wanted):
    ENGINE.prepare(events())
    (jobs, submit), (results, answer) = os.pipe(), os.pipe()
    if not (worker := os.fork()):
        os.close(submit)
        os.read(jobs, 1), native.spin(ROUNDS), os.write(answer, b"."), os.read(jobs, 1)
        os._exit(0)
    reading = measure(lambda: (os.write(submit, b"."), os.read(results, 1)), names=wanted)[1]
    os.close(submit)
    os.waitpid(worker, 0)
    if "cycles" in wanted:
        assert_refused(reading, "other events")
    else:
        assert_whole(reading)


@isolated
def test_set_up_that_starts_nothing_stays_native(native):
    ENGINE.prepare(events())
    address, context = open_counter().native_reader()
    before = native.call(address)
    native.spin(ROUNDS)
    assert native.call(address) == before
    assert context == 0


@isolated
def test_a_waiting_thread_adds_nothing(native):
    ENGINE.prepare(events())
    started_pool().submit(time.sleep, 100)
    counter = open_counter()
    counts = [run(counter, native.spin, 100_000)[1].values["instructions"] for _ in range(40)]
    # The interpreter's own caches and allocator move it a little.
    assert max(counts[20:]) - min(counts[20:]) < 1000
    assert counts[0] - min(counts) < 20_000


@isolated
def test_work_by_an_older_thread_gives_no_count(native):
    pool = started_pool()
    assert_refused(measure(lambda: pool.submit(native.spin, ROUNDS).result())[1], "early_0")


@isolated
def test_work_by_an_older_thread_that_then_ends_gives_no_count(native):
    pool = started_pool()

    def body():
        pool.submit(native.spin, ROUNDS)
        pool.shutdown()
        time.sleep(0.02)

    assert_refused(measure(body)[1], "older than the counter")


@isolated
def test_an_idle_older_thread_is_no_obstacle(native):
    pool = started_pool()
    time.sleep(0.05)
    assert_whole(measure(native.spin, ROUNDS)[1])
    pool.shutdown()


@isolated
def test_a_harness_thread_is_left_out_and_may_read(native):
    pool = started_pool()
    HARNESS_THREADS.add(pool.submit(threading.get_native_id).result())
    ENGINE.prepare(events())
    counter = open_counter()

    def body():
        native.spin(ROUNDS)
        return pool.submit(lambda: (native.spin(ROUNDS), counter.read())[1]).result()

    midway, reading = run(counter, body)
    assert_whole(midway)
    assert_whole(reading)


@isolated
def test_forked_children_and_their_children(native, names):
    def grandchild():
        in_threads(native.spin, ROUNDS)
        # `join` returns a little before the thread ends, and exiting would cut it short.
        while len(os.listdir("/proc/self/task")) > 1:
            time.sleep(0.01)

    def family():
        native.spin(ROUNDS)
        in_child(grandchild)

    reading = measure(in_child, family, names=names)[1]
    assert_whole(reading, spins=2, slack=0.5)
    assert reading.missing is None


@isolated
def test_a_child_killed_at_work_is_reported(native):
    def body():
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.write(writer, b".")
            native.spin(2**60)
        os.read(reader, 1)
        time.sleep(0.2)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)

    assert "killed or still running" in measure(body)[1].missing


COMMAND = [sys.executable, "-S", "-c", ""]


@pytest.mark.parametrize(
    "start",
    [
        lambda: subprocess.run(COMMAND, check=True),
        lambda: subprocess.run(COMMAND, check=True, preexec_fn=int),
        lambda: os.waitpid(os.posix_spawn(COMMAND[0], COMMAND, os.environ), 0),
        lambda: os.system("exit"),
    ],
    ids=["vfork", "fork", "posix_spawn", "system"],
)
@isolated
def test_another_programs_work_is_said_to_be_missing(start):
    reading = measure(start)[1]
    assert "ran another program" in reading.missing
    assert reading.values["instructions"] > 0


@isolated
def test_an_exec_that_fails_misses_nothing(tmp_path):
    def body():
        with pytest.raises(FileNotFoundError):
            os.execv(tmp_path / "absent", ["absent"])

    assert measure(body)[1].missing is None


@isolated
def test_a_process_that_shares_memory_gives_no_count(native):
    waited, reading = measure(native.share_memory_with_child, 1000)
    if not waited:
        pytest.skip("needs clone with CLONE_VM alone")
    assert_refused(reading, "cannot be followed")


@isolated
def test_forks_of_a_process_with_an_open_counter_do_not_share_it(native):
    counter = open_counter()
    run(counter, in_child, int)
    counter.reset()
    for _ in range(2):
        assert_whole(in_fork(lambda: run(counter, in_child, native.spin, ROUNDS)[1]), slack=0.5)
    assert counter.read().values == {"instructions": 0}
    assert_whole(run(counter, native.spin, ROUNDS)[1])


@isolated
def test_a_forked_child_can_use_counters_of_its_own(native):
    inner, outer = measure(in_fork, lambda: measure(native.spin, ROUNDS)[1])
    assert_whole(inner)
    assert_whole(outer, slack=0.9)


@isolated
def test_many_threads_switch_counters_at_once(native):
    readings = []

    def switch():
        for _ in range(20):
            readings.append(measure(native.spin, 10_000)[1])

    in_threads(switch, count=8)
    assert len(readings) == 160
    assert all(r.failures or r.values["instructions"] > 20_000 for r in readings)
    time.sleep(0.05)
    assert_whole(measure(native.spin, ROUNDS)[1])
