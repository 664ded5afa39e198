"""What a group makes of several kinds of core. Two CPUs stand in for two kinds."""

import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pytest_perfidious.counters.perf import group, names
from pytest_perfidious.counters.perf.tasks import Target
from tests.hardware import machine
from tests.hardware.workloads import touch

PAGES = 2000


@pytest.fixture(autouse=True)
def _perf_events():
    machine.require_perf_events()


class ThisThread(Target):
    def threads(self):
        return [0]


@pytest.fixture
def open_on(monkeypatch):
    """Open page faults so that each "kind of core" is counted on one CPU alone."""
    real = group.lib

    def open_group(*cpus):
        turns = iter(cpus)
        functions = {name: getattr(real, name) for name in dir(real)}

        def open_on_next_cpu(encodings, events, pid, _, descriptors):
            return real.perf_open_group(encodings, events, pid, next(turns), descriptors)

        functions["perf_open_group"] = open_on_next_cpu
        monkeypatch.setattr(group, "lib", SimpleNamespace(**functions))
        event = names.known("page-faults:u")
        return closing(
            group.Group([replace(event, encodings=event.encodings * len(cpus))], ThisThread())
        )

    return open_group


def work_on(counter, on, *cpus):
    for cpu in cpus:
        with on(cpu):
            counter.enable()
            touch(PAGES)
            counter.disable()
    return counter.read()


def test_both_kinds_of_core_add_up(pinned, open_on):
    on, first, second = pinned
    with open_on(first, second) as counter:
        reading = work_on(counter, on, first, second)
    assert reading.values["page-faults:u"] == pytest.approx(2 * PAGES, rel=0.02)
    assert reading.time_running == reading.time_enabled > 0


def test_a_group_that_ran_in_part_has_no_value(pinned, open_on):
    on, first, second = pinned
    with open_on(first) as counter:
        reading = work_on(counter, on, first, second)
        assert reading.values == {}
        assert "counted it for only" in reading.failures["page-faults:u"]
        counter.reset()
        assert work_on(counter, on, first).values["page-faults:u"] >= PAGES


def test_a_group_that_never_ran_has_no_value(pinned, open_on):
    on, first, second = pinned
    with open_on(first) as counter:
        reading = work_on(counter, on, second)
    assert reading.values == {}
    assert "for none of the time" in reading.failures["page-faults:u"]


def test_it_opens_and_reads_while_threads_come_and_go():
    events = [names.known("page-faults:u"), names.known("minor-faults:u")]
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            thread = threading.Thread()
            thread.start()
            thread.join()

    churner = threading.Thread(target=churn)
    churner.start()
    try:
        for _ in range(100):
            with closing(group.Group(events, Target())) as counter:
                counter.enable()
                touch(50)
                assert counter.read().values["minor-faults:u"] >= 50
    finally:
        stop.set()
        churner.join()
