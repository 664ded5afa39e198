"""The PMU tables, libpfm4's names, and `perfidious validate`."""

import os
import platform
import subprocess
import sys

import pytest

import pytest_perfidious as perfidious
from pytest_perfidious.cli import main
from pytest_perfidious.counters.perf import libpfm, names, validation
from tests.hardware import machine

OTHER_CPU = {"x86_64": "knc", "aarch64": "arm_xgene"}[platform.machine()]


@pytest.fixture(autouse=True)
def _libpfm():
    machine.require_libpfm()


def test_a_pmu_is_found_by_name_or_number():
    pmus = perfidious.list_pmus()
    generic = perfidious.get_pmu_info(" PERF")
    assert generic in pmus
    assert (generic.name, generic.type, generic.is_present) == ("perf", 3, True)
    assert perfidious.get_pmu_info(pmus[-1].pmu) == pmus[-1]
    assert not perfidious.get_pmu_info(OTHER_CPU).is_present


def test_a_pmus_events_are_listed_whether_it_is_present_or_not():
    other = perfidious.get_pmu_info(OTHER_CPU)
    events = perfidious.list_pmu_events(other)
    assert len(events) == other.nevents
    assert {(event.pmu, event.is_present) for event in events} == {(other.pmu, False)}
    generic = {event.name: event for event in perfidious.list_pmu_events("perf")}
    assert generic["perf::CYCLES"].equiv == "PERF_COUNT_HW_CPU_CYCLES"
    assert generic["perf::PERF_COUNT_HW_CPU_CYCLES"].equiv is None


@pytest.mark.parametrize("pmu", [-1, 2**40, "", "pref"])
def test_an_unknown_pmu(pmu):
    for function in (perfidious.get_pmu_info, perfidious.list_pmu_events):
        with pytest.raises(perfidious.PmuNotFoundError, match="unknown PMU"):
            function(pmu)


def test_every_name_for_this_cpu_has_one_spelling_that_parses_back():
    for name in libpfm.core_event_names():
        event = names.parse(name.lower())
        assert event == names.parse(event.name) == names.parse(f"{name}:u")
    assert names.parse("perf::PERF_COUNT_HW_CACHE_L1D:MISS:READ") == names.parse(
        "perf_count_hw_cache_l1d.read.miss"
    )


def test_its_names_for_software_events_count_the_kernel_too():
    assert names.parse("perf::PERF_COUNT_SW_CONTEXT_SWITCHES") == names.parse("context-switches")


def test_bad_names_are_explained():
    event = perfidious.list_pmu_events(OTHER_CPU)[0]
    with pytest.raises(perfidious.EventNotFoundError, match="which this machine is not"):
        names.parse(event.name)
    with pytest.raises(perfidious.EventNotFoundError, match="unit masks are READ, WRITE"):
        names.parse("perf::PERF_COUNT_HW_CACHE_LL:RAED")


def test_without_the_library_its_names_say_what_to_install(monkeypatch):
    monkeypatch.setattr(libpfm, "LIBRARY", "libpfm-absent.so")
    monkeypatch.setattr(libpfm, "load", libpfm.Libpfm)
    assert libpfm.find("rows_read") is None
    with pytest.raises(perfidious.EventNotFoundError, match="Install libpfm4"):
        libpfm.find("skl::INST_RETIRED")
    with pytest.raises(perfidious.CounterIOError, match="Install libpfm4"):
        perfidious.list_pmus()


def test_validate_passes_every_pmu(capfd):
    assert main(["validate"]) == 0
    layouts, tables, encodings = capfd.readouterr().out.splitlines()
    assert tables == f"tables: {len(perfidious.list_pmus())} passed, 0 failed"
    assert layouts.startswith("layouts:")
    assert encodings.startswith("encodings:")


def test_validate_runs_only_what_is_selected(capfd):
    assert main(["validate", "--pmu", OTHER_CPU]) == 0
    assert capfd.readouterr().out == "tables: 1 passed, 0 failed\n"
    assert main(["validate", "layout"]) == 2
    assert "unknown check 'layout'" in capfd.readouterr().err


def validate_after(change):
    source = (
        "from pytest_perfidious.cli import main\n"
        "from pytest_perfidious.counters.perf import libpfm, validation\n"
        f"{change}\n"
        "raise SystemExit(main(['validate', 'layouts', 'encodings']))"
    )
    environment = {**os.environ, validation.INACTIVE: "1"}
    done = subprocess.run(
        [sys.executable, "-c", source], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("uint64_t default_value;", "", "pfm_event_attr_info_t: it is 56 bytes, but 64"),
        (", pad0;", ";", "pfm_perf_encode_arg_t: it has 32 bits of hidden padding"),
        ("int pmu, dtype,", "int dtype, pmu,", "pfm_event_info_t.pmu: it reads"),
    ],
)
def test_validate_fails_on_a_wrong_layout(right, wrong, message):
    change = f"libpfm.DECLARATIONS = libpfm.DECLARATIONS.replace({right!r}, {wrong!r})"
    assert f"FAILED {message}" in validate_after(change)


def test_validate_fails_on_a_wrong_encoding():
    change = "validation._KNOWN_ENCODINGS['perf::CYCLES'] = (0, 1, None)"
    assert "FAILED perf::CYCLES: it reads (0, 0, None)" in validate_after(change)
