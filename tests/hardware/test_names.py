"""Event names, against the kernel's numbers and libpfm4's tables."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_perfidious import EventNotFoundError
from pytest_perfidious.counters.hardware import HardwareEngine, cpu_model
from pytest_perfidious.counters.perf import libpfm, names, sysfs
from pytest_perfidious.counters.perf.encoding import GUEST, HOST, HYPERVISOR, IDLE, KERNEL, USER
from pytest_perfidious.counters.software import SoftwareSource
from tests.hardware import machine

CORE = {
    "format/event": "config:0-7,32-35",
    "format/umask": "config:8-15",
    "format/edge": "config:18",
    "format/ldlat": "config1:0-15",
    "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "events/mem-loads.scale": "1",
    "events/needs-umask": "event=1,umask=?",
}


@pytest.fixture
def devices(tmp_path, monkeypatch):
    def forget():
        for cached in (sysfs.pmus, sysfs.core_pmus, names.parse):
            cached.cache_clear()

    def create(**pmus):
        for pmu, files in pmus.items():
            for name, text in files.items():
                (tmp_path / pmu / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / pmu / name).write_text(f"{text}\n")
        monkeypatch.setattr(sysfs, "DEVICES", tmp_path)
        forget()

    yield create
    forget()


@pytest.fixture
def one_kind(devices):
    devices(
        cpu={"type": 4, **CORE},
        msr={"type": 9, "format/event": "config:0-63", "events/tsc": "event=0"},
    )


def numbers(name):
    return [(encoding.type, encoding.config) for encoding in names.parse(name).encodings]


@pytest.mark.parametrize(
    ("typed", "canonical", "type", "config"),
    [
        ("instructions", "instructions", 0, 1),
        (" CPU-Cycles ", "cycles", 0, 0),
        ("branch-instructions:u", "branches", 0, 4),
        ("branch-misses", "branch-misses", 0, 5),
        ("branch-load-misses", "branch-load-misses", 3, 0x10005),
        ("l1d-read-miss", "L1-dcache-load-misses", 3, 0x10000),
        ("llc-stores", "LLC-stores", 3, 0x102),
        ("dTLB-misses", "dTLB-load-misses", 3, 0x10003),
        ("faults", "page-faults", 1, 2),
        ("task-clock:u", "task-clock", 1, 1),
        ("R00C0", "rc0", 4, 0xC0),
        ("cpu/event=0x1c0, umask=2, edge/", "cpu/event=0x1c0,umask=2,edge/", 4, 0x1_0004_02C0),
        ("CPU/MEM-LOADS/", "cpu/mem-loads/", 4, 0x1CD),
        ("cpu/mem-loads,umask=2/k", "cpu/mem-loads,umask=2/k", 4, 0x2CD),
        ("mem-loads", "mem-loads", 4, 0x1CD),
        ("msr/tsc/", "msr/tsc/", 9, 0),
    ],
)
def test_spellings(one_kind, typed, canonical, type, config):
    assert names.parse(typed).name == canonical
    assert numbers(typed) == [(type, config)]
    assert names.parse(canonical) == names.parse(typed)


@pytest.mark.parametrize(
    ("typed", "canonical", "exclude"),
    [
        ("cycles", "cycles", KERNEL | HYPERVISOR | GUEST),
        ("cycles:ppU", "cycles", KERNEL | HYPERVISOR | GUEST),
        ("cycles:k", "cycles:k", USER | HYPERVISOR | GUEST),
        ("cycles:KU", "cycles:uk", HYPERVISOR | GUEST),
        ("cycles:Gk", "cycles:kG", USER | HYPERVISOR | HOST),
        ("cycles:I", "cycles:I", KERNEL | HYPERVISOR | GUEST | IDLE),
        ("page-faults", "page-faults", 0),
        ("page-faults:u", "page-faults:u", KERNEL | HYPERVISOR),
    ],
)
def test_modifiers(one_kind, typed, canonical, exclude):
    event = names.parse(typed)
    assert (event.name, event.encodings[0].exclude) == (canonical, exclude)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("cpu/evnet=1/", "'evnet' is neither an event nor a term .*edge, event"),
        ("cpu/umask=0x100/", "umask needs a number that fits bits 8-15"),
        ("cpu/umask=-1/", "umask needs a number"),
        ("cpu/needs-umask/", "umask needs a number"),
    ],
)
def test_a_bad_term_is_named(one_kind, name, problem):
    with pytest.raises(EventNotFoundError, match=problem):
        names.parse(name)


def test_each_source_lists_its_own_events(one_kind):
    hardware = {event.name for event in HardwareEngine().events()}
    software = {event.name for event in SoftwareSource().events()}
    assert {name for name in hardware if "/" in name} == {"cpu/mem-loads/"}
    assert {"msr/tsc/", "task-clock"} <= software
    assert not hardware & software
    assert names.parse("mem-loads").encodings[0].config1 == 3


def test_a_hybrid_cpu_counts_on_both_kinds_of_core(devices):
    devices(
        cpu_atom={"type": 10, "cpus": "8-15", **CORE}, cpu_core={"type": 4, "cpus": "0-7", **CORE}
    )
    assert numbers("instructions") == [(0, 10 << 32 | 1), (0, 4 << 32 | 1)]
    assert numbers("LLC-loads") == [(3, 10 << 32 | 2), (3, 4 << 32 | 2)]
    assert numbers("rc0") == [(10, 0xC0), (4, 0xC0)]
    assert numbers("mem-loads") == [(10, 0x1CD), (4, 0x1CD)]
    assert numbers("task-clock") == [(1, 1)]
    one_kind = names.parse("cpu_core/mem-loads/")
    assert (one_kind.pmu, len(one_kind.encodings), names.on_cpu(one_kind)) == ("cpu_core", 1, True)


def test_libpfm4_gives_the_generic_names_the_same_numbers(one_kind):
    machine.require_libpfm()
    compared = 0
    for event in names.listed():
        if theirs := "/" not in event.name and libpfm.load().find(f"perf::{event.name}"):
            assert numbers(event.name) == [(theirs.encoding.type, theirs.encoding.config)]
            compared += 1
    assert compared >= 35


WORDS = ["cycles", "cs", "l1d", "load", "miss", "r", "c0", "software", "config", "perf", "u", "k"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*WORDS, *"-:/=,._ 1\0é", "::"]), max_size=8).map("".join))
def test_any_text_is_refused_or_gives_a_name_that_parses_back(text):
    try:
        event = names.parse(text)
    except EventNotFoundError:
        return
    assert event is None or names.parse(event.name) == event


@pytest.mark.parametrize(
    ("cpuinfo", "model"),
    [
        (
            "cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD  EPYC\ncpu MHz\t\t: 2.1\n\n" * 2,
            "AMD EPYC (family 25 model 1)",
        ),
        (
            "CPU implementer\t: 0x41\nCPU part\t: 0xd0b\n\n"
            "CPU implementer\t: 0x41\nCPU part\t: 0xd05\n",
            "implementer 0x41 part 0xd05+0xd0b",
        ),
    ],
)
def test_the_cpu_model_does_not_depend_on_the_number_of_cores(cpuinfo, model):
    assert cpu_model(cpuinfo) == model
