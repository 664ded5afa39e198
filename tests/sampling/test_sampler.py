import json
import pickle
import sys
import threading
import time

import pytest

from pytest_perfidious.counters.catalogue import Catalogue, choose_engine
from pytest_perfidious.counters.source import HARNESS_THREADS
from pytest_perfidious.errors import SettingError
from pytest_perfidious.measuring.recorder import Entry
from pytest_perfidious.measuring.timelines import TimelineRecorder
from pytest_perfidious.sampling import periods
from pytest_perfidious.sampling.sampler import TimelineSource
from pytest_perfidious.sources import CounterSource, entities, guard
from pytest_perfidious.sources.adapter import CustomSource


def opened(names, *sources, period=0.002):
    catalogue = Catalogue(choose_engine(), [CustomSource(source) for source in sources])
    timeline, events = TimelineSource(catalogue, period), catalogue.resolve(names)
    timeline.prepare(events)
    return timeline.open(events)


def record(body, names, *sources, **options):
    sampler = opened(names, *sources, **options)
    sampler.reset()
    sampler.enable()
    body()
    sampler.disable()
    reading = sampler.read()
    sampler.close()
    return reading.values, json.loads(json.dumps(reading.details["timeline"]))


def values(timeline, name):
    return [value for _, value in timeline["series"][name]["samples"]]


class Polled(CounterSource):
    """Lets a body wait for samples, so that no test depends on the machine's speed."""

    def __init__(self, name="polled"):
        super().__init__(name)
        self.threads = []

    def poll(self):
        self.threads.append(threading.get_native_id())

    def spin_for(self, samples):
        wanted = len(self.threads) + samples
        while len(self.threads) < wanted:
            pass


def test_samples_add_up_to_the_total_even_if_the_body_never_yields():
    source, done = Polled(), []
    source.add_counter("rounds", read=lambda: len(done))

    def body():
        for _ in range(5):
            done.append(None)
            source.spin_for(2)
        assert HARNESS_THREADS.issuperset(source.threads[1:])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        totals, timeline = record(body, "rounds,task-clock", source)
        assert sys.getswitchinterval() == 1000
    finally:
        sys.setswitchinterval(interval)
    assert [value for value in values(timeline, "rounds") if value] == [1] * 5
    assert sum(values(timeline, "task-clock")) == pytest.approx(totals["task-clock"])
    times = [time for time, _ in timeline["series"]["task-clock"]["samples"]]
    assert times == sorted(set(times))
    assert times[-1] == timeline["end"] - timeline["start"]


def test_the_samplers_own_work_is_not_counted():
    source = Polled()
    source.add_counter("nothing")
    main, spent, enough = threading.current_thread(), [], threading.Event()

    def poll():
        if threading.current_thread() is not main and not enough.is_set():
            while time.thread_time() < 0.2:
                pass
            spent.append(time.thread_time_ns())
            enough.set()

    source.poll = poll
    totals, timeline = record(enough.wait, "nothing,task-clock", source, period=0.02)
    scale = {"ns": 1, "ms": 10**6}[timeline["series"]["task-clock"]["units"]]
    assert totals["task-clock"] * scale < spent[0] / 2


def test_timestamped_reports_are_samples_of_their_own():
    source = CounterSource("npu")
    source.add_counter("level", kind="absolute", interpolation="linear", multiplier=2)
    stamps = []

    def body():
        stamps.extend(time.monotonic_ns() + step for step in (0, 1))
        source.report({0: 9}, stamps[1])
        source.report({0: 4}, stamps[0])

    totals, timeline = record(body, "level", source, period=100)
    series = timeline["series"]["level"]
    assert series["samples"][:2] == [
        [t - timeline["start"], v] for t, v in zip(stamps, (8, 18), strict=True)
    ]
    assert (series["absolute"], series["interpolation"], totals) == (True, "linear", {"level": 18})


def test_too_many_samples_and_entities_are_thinned(monkeypatch):
    monkeypatch.setattr(periods, "MAX_SAMPLES", 10)
    monkeypatch.setattr(entities, "MAX_ENTITIES", 10)
    source = CounterSource("npu")
    source.add_counter("jobs")

    def body():
        for _ in range(95):
            with source.entity("job"):
                source.report({0: 1}, time.monotonic_ns())

    _, timeline = record(body, "jobs", source)
    assert len(values(timeline, "jobs")) <= 10
    assert sum(values(timeline, "jobs")) == 95
    assert (len(timeline["entities"]), timeline["dropped_entities"]) == (10, 85)


def test_entities_nest_and_stay_inside_the_region():
    source = CounterSource("db")
    source.add_counter("queries")
    outside = source.start_entity("before the region")

    def body():
        assert source.profiling
        with source.entity("transaction", parent=outside), source.entity("query"):
            pass
        source.start_entity("never ends", time=0)

    _, timeline = record(body, "queries", source, period=0)
    transaction, query, endless = timeline["entities"]
    assert timeline["series"] == {}
    assert (transaction["parent"], query["parent"]) == (None, transaction["id"])
    assert transaction["start"] <= query["start"] <= query["end"] <= transaction["end"]
    assert (endless["start"], endless["end"]) == (0, timeline["end"] - timeline["start"])
    assert not source.profiling


def test_a_source_that_hangs_its_sampler_spoils_no_other(monkeypatch):
    monkeypatch.setattr(guard, "PATIENCE", 0.5)
    good, stuck = Polled(), CounterSource("stuck")
    hung, released, main = threading.Event(), threading.Event(), threading.current_thread()
    good.add_counter("polls", read=lambda: len(good.threads))
    stuck.add_counter("never")
    stuck.poll = lambda: threading.current_thread() is main or (hung.set(), released.wait())
    _, timeline = record(lambda: (hung.wait(), good.spin_for(3)), "never,polls", stuck, good)
    released.set()
    assert timeline["failures"] == {"never": "source stuck did not return within 0.5 s"}
    assert list(timeline["series"]) == ["polls"]
    assert len(values(timeline, "polls")) >= 3


def test_each_region_has_its_own_timeline_however_they_nest_and_alternate():
    source = CounterSource("db")
    source.add_counter("queries")
    recorder = TimelineRecorder(opened("queries", source), lambda: None)

    def work(name, amount):
        with recorder.block(Entry(name), None), source.entity(name):
            source.report({0: amount})

    with recorder.block(Entry("outer"), None):
        source.report({0: 1000})
        work("inner", 100)
    for _ in range(3):
        work("a", 10)
        work("b", 1)
    recorder.close()
    sent = pickle.loads(pickle.dumps([(entry.name, entry.reading) for entry in recorder.entries]))
    timelines = {name: reading.details["timeline"] for name, reading in sent if reading.details}
    assert sum(bool(reading.details) for _, reading in sent) == 4
    totals = {name: sum(values(timeline, "queries")) for name, timeline in timelines.items()}
    assert totals == {"outer": 1100, "inner": 100, "a": 30, "b": 3}
    assert [entity["label"] for entity in timelines["a"]["entities"]] == ["a"] * 3
    assert timelines["outer"]["start"] < timelines["inner"]["start"]


@pytest.mark.parametrize("period", [-1, 1e-9, float("nan"), float("inf")])
def test_an_impossible_period_is_refused(period):
    with pytest.raises(SettingError, match="cannot sample every"):
        opened([], period=period)
