"""The directory, as a source's author sees it."""

import math
import os
import subprocess
import sys

import pytest

from pytest_perfidious.errors import EventNotFoundError, SettingError
from pytest_perfidious.sources import CounterSource, CounterStatus, Device, Selection, static_id
from pytest_perfidious.sources.directory import register


@pytest.fixture
def source():
    source = CounterSource("npu")
    source.add_category("inference")
    source.add_device("chip", cores=2, category="inference")
    source.add_counter_set("bank", size=1)
    return source


def test_a_per_core_counter_takes_an_id_and_an_event_for_each_core(source):
    jobs = source.add_counter("jobs", "Jobs", id=10, category="inference", device="chip")
    whole = source.add_counter("jobs", device="chip", cores=0, counter_set="bank", units="jobs")
    assert (list(jobs.ids), list(whole.ids)) == ([10, 11], [12])
    [adapted] = register([("conftest.py", source)], [])
    assert [(e.name, e.description, e.units) for e in adapted.events()] == [
        ("inference.jobs", "Jobs (device chip)", ""),
        ("inference.jobs.core0", "Jobs (device chip)", ""),
        ("inference.jobs.core1", "Jobs (device chip)", ""),
        ("jobs", "(device chip, set bank)", "jobs"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "FIRST"}, "already has a counter named first"),
        ({"name": "a,b"}, "cannot name a counter"),
        ({"name": ""}, "cannot name a counter"),
        ({"id": 6}, "id 6 already belongs to first"),
        ({"id": 4, "cores": 2}, "id 5 already belongs to first"),
        ({"id": -1}, "id must be"),
        ({"multiplier": 0}, "multiplier must be"),
        ({"multiplier": math.nan}, "multiplier must be"),
        ({"multiplier": math.inf}, "multiplier must be"),
        ({"kind": "gauge"}, "'delta' or 'absolute'"),
        ({"interpolation": "cubic"}, "'linear' or 'step'"),
        ({"read": 5}, "read must be a function"),
        ({"description": len}, "description must be text"),
        ({"cores": 10**9}, "cores must be"),
        ({"category": "other"}, "no Category 'other'"),
        ({"device": "bank"}, "no Device 'bank'"),
        ({"counter_set": "chip"}, "no CounterSet 'chip'"),
    ],
)
def test_a_bad_counter_is_refused_and_leaves_no_trace(source, options, message):
    first = source.add_counter("first", id=5, cores=2)
    with pytest.raises(SettingError, match=message):
        source.add_counter(**{"name": "second", **options})
    assert source.counters == [first]


def test_names_are_unique_in_the_directory(source):
    with pytest.raises(SettingError, match="already has Device"):
        source.add_device("chip")
    source.add_counter("jobs")
    for add, name in [("category", "inference"), ("device", "chip"), ("counter", "jobs")]:
        other = CounterSource("other")
        getattr(other, f"add_{add}")(name)
        with pytest.raises(SettingError, match=f"'{name}' is used by source npu in a and by .* b"):
            register([("a", source), ("b", other)], [])


def test_a_parent_may_be_another_sources_but_must_exist(source):
    other = CounterSource("other")
    other.add_counter("shared", device=source.add_device("gpu"))
    register([("a", source), ("b", other)], [])
    other.add_counter("lost", device=Device("made-up"))
    with pytest.raises(SettingError, match=r"made-up.*no source has added"):
        register([("a", source), ("b", other)], [])


def test_a_set_with_few_registers_takes_several_passes(source):
    source.add_counter("a", counter_set="bank", cores=2)
    source.add_counter("b", counter_set="bank")
    source.add_counter("free")
    [adapted] = register([("a", source)], [])
    passes = [[event.name for event in group] for group in adapted.plan(adapted.events())]
    assert passes == [["a", "a.core0", "a.core1", "free"], ["b"]]


def test_status_follows_the_selection(source):
    before = CounterSource("before")
    before.add_counter("x", cores=3)
    source.add_counter("jobs", id=7, device="chip")
    told = []
    source.select = told.append
    assert source.status(8) == CounterStatus(8, None, False, 0)
    _, adapted = register([("a", before), ("b", source)], [])
    assert not source.profiling

    counter = adapted.open([adapted.find("jobs.core1")], 0.01)
    counter.enable()
    assert source.profiling
    assert source.active_counters() == [CounterStatus(8, 4, True, 0.01)]
    assert source.status(7) == CounterStatus(7, 3, False, 0)
    counter.close()
    assert told == [Selection(0.01, frozenset([8])), Selection()]
    assert not source.profiling
    assert source.active_counters() == []

    with pytest.raises(EventNotFoundError):
        source.status(9)
    with pytest.raises(EventNotFoundError):
        _.open(adapted.events())


def test_no_period_or_no_counters_stops_the_capture():
    assert Selection(None, frozenset([1]))
    assert not Selection(0, frozenset([1]))
    assert not Selection(0.01)


def test_static_ids_are_stable_and_dynamic_ones_count_up_apart_from_other_processes(source):
    code = (
        "from pytest_perfidious.sources import *; e = CounterSource('s').start_entity('label');"
        "print(e.static_id, e.id)"
    )
    env = os.environ | {"PYTHONHASHSEED": "random"}
    static, dynamic = map(
        int, subprocess.check_output([sys.executable, "-c", code], env=env).split()
    )
    first, second = source.start_entity("label"), source.start_entity("other")
    assert first.static_id == static == static_id("label") != second.static_id
    assert static >> 63 == 1
    assert first.id + 1 == second.id < 2**53
    assert dynamic >> 31 != first.id >> 31
