"""A custom source behind the interface that every source has."""

import math
import signal
import sys
import threading
import time

import numpy
import pytest

from pytest_perfidious.measuring.recorder import Entry, Recorder
from pytest_perfidious.sources import CounterSource, guard
from pytest_perfidious.sources.adapter import CustomSource


@pytest.fixture
def source():
    return CounterSource("mine")


def count(source, body=lambda: None):
    adapted = CustomSource(source)
    counter = adapted.open(adapted.events())
    counter.enable()
    body()
    counter.disable()
    return counter.read()


def test_only_enabled_periods_add_up(source):
    done = []
    source.add_counter("read", read=lambda: len(done), multiplier=10)
    told = source.add_counter("told")

    def work(times):
        done.extend(range(times))
        source.report({told.id: times})

    adapted = CustomSource(source)
    counter = adapted.open(adapted.events())
    for times, switch in [(1, counter.enable), (2, counter.enable), (4, counter.disable)] * 2:
        work(times)
        switch()
    assert counter.read().values == {"read": 120, "told": 12}
    counter.enable()
    work(100)
    counter.reset()
    work(3)
    assert counter.read().values == {"read": 30, "told": 3}


def test_a_region_keeps_a_negative_count(source):
    source.add_counter("hits", multiplier=-1)
    adapted = CustomSource(source)
    recorder, entry = Recorder(adapted.events(), adapted.open(adapted.events()), None), Entry(None)
    with recorder.block(entry, None):
        source.report({0: 3})
    assert entry.reading.values == {"hits": -3}


def test_an_absolute_counter_gives_its_peak_and_cores_peak_together(source):
    source.add_counter("depth", kind="absolute", cores=2)
    batches = [{0: 5, 1: 1}, {0: 1, 1: 6}, {1: 0}]
    reading = count(source, lambda: [source.report(batch) for batch in batches])
    assert reading.values == {"depth": 7, "depth.core0": 5, "depth.core1": 6}
    assert "reported no level for depth" in count(source).failures["depth"]


def test_a_level_from_an_earlier_region_is_forgotten(source):
    source.add_counter("depth", kind="absolute")
    adapted = CustomSource(source)
    counter = adapted.open(adapted.events())
    for level in 100, 3:
        counter.reset()
        counter.enable()
        source.report({0: level})
        counter.disable()
        assert counter.read().values == {"depth": level}


def test_what_gathered_before_the_region_is_not_counted(source):
    queue = [1000]
    source.add_counter("jobs")
    source.poll = lambda: [source.report({0: queue.pop()}) for _ in list(queue)]
    assert count(source, lambda: queue.extend([1, 2])).values == {"jobs": 3}


def test_values_have_64_bits_and_may_be_numpys(source):
    totals = numpy.zeros(2, "uint64")
    source.add_counter("big", read=lambda: totals, cores=2)
    reading = count(source, lambda: totals.fill(2**62 + 1))
    assert reading.values == {"big.core0": 2**62 + 1, "big.core1": 2**62 + 1}
    assert type(reading.values["big.core0"]) is int
    assert "does not fit 64 bits" in reading.failures["big"]


def test_reports_from_many_threads_all_arrive(source):
    source.add_counter("jobs")

    def body():
        work = lambda: [source.report({0: 1}) for _ in range(2000)]  # noqa: E731
        threads = [threading.Thread(target=work) for _ in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    assert count(source, body).values == {"jobs": 8000}


def test_a_thread_local_total_is_read_on_the_tests_thread(source):
    local = threading.local()
    source.add_counter("queries", read=lambda: getattr(local, "queries", 0))
    assert count(source, lambda: setattr(local, "queries", 4)).values == {"queries": 4}


def stubborn():
    while True:
        try:
            time.sleep(1)
        except Exception:
            continue


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        (lambda: 1 / 0, "source mine: reading bad raised ZeroDivisionError"),
        (sys.exit, "raised SystemExit"),
        (pytest.skip, "Skipped"),
        (lambda: "7", "'7' is not a finite number"),
        (lambda: math.nan, "nan is not a finite number"),
        (lambda: -time.monotonic_ns(), "bad went down"),
        (stubborn, "source mine: reading bad did not return within 0.3 s"),
    ],
)
def test_a_bad_reader_is_named_and_spoils_only_its_counter(source, monkeypatch, read, reason):
    monkeypatch.setattr(guard, "PATIENCE", 0.3)
    source.add_counter("bad", read=read)
    good = source.add_counter("good")
    reading = count(source, lambda: source.report({good.id: 2}))
    assert reading.values == {"good": 2}
    assert reason in reading.failures["bad"]


@pytest.mark.parametrize("method", ["select", "poll"])
def test_a_failing_method_spoils_the_source(source, method):
    source.add_counter("jobs")
    setattr(source, method, lambda *_: {}["key"])
    reading = count(source)
    assert not reading.values
    assert f"source mine: {method} raised KeyError" in reading.failures["jobs"]
    assert not source.profiling


@pytest.mark.parametrize(
    "arguments", [({9: 1},), ({0: None},), ({0: -1},), ({0: 10**400},), (5,), ([0],), ({0: 1}, 1.5)]
)
def test_a_bad_report_spoils_the_count_and_not_the_test(source, arguments):
    source.add_counter("jobs")
    assert "source mine" in count(source, lambda: source.report(*arguments)).failures["jobs"]


def test_the_alarm_is_given_back():
    def handler(*_):
        pass

    earlier = signal.signal(signal.SIGALRM, handler)
    timer = signal.setitimer(signal.ITIMER_REAL, 500)
    try:
        assert guard.guarded("it", lambda: 5) == 5
        assert signal.getsignal(signal.SIGALRM) is handler
        assert 100 < signal.getitimer(signal.ITIMER_REAL)[0] <= 500
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, earlier)
