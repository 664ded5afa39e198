"""`perfidious list` and `perfidious doctor`."""

import re
import sys

import pytest

from pytest_perfidious.cli import main
from pytest_perfidious.counters.catalogue import ENGINES, get_engine
from tests.hardware import machine


@pytest.fixture
def listing(pytester, monkeypatch):
    """Runs the command in an empty project, and gives what counts each event."""
    monkeypatch.setenv("COLUMNS", "500")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_perfidious.plugin")

    def run(*pattern):
        result = pytester.run(sys.executable, "-m", "pytest_perfidious", "list", *pattern)
        rows = (re.split(r"  +", line) for line in result.outlines[2:])
        return {row[0]: row[1] for row in rows if len(row) > 1}, result

    return run


def test_list_says_what_really_counts_each_event(listing):
    events, result = listing()
    assert ("hardware" in events["instructions"]) == (not machine.pmu_error())
    assert (events["task-clock"], events["allocations"], events["io-reads"]) == (
        "software",
        "allocations",
        "io",
    )
    if not get_engine("emulated").unavailable():
        assert events["cycles"].endswith("emulated (modelled)")
    if machine.pmu_error():
        [note] = re.fullmatch(r"no (\[\d\])", events["ref-cycles"]).groups()
        assert f"{note} hardware: {get_engine('hardware').unavailable()}" in result.outlines


def test_list_takes_a_pattern_or_an_alias(listing):
    events, _ = listing("M?NOR-*")
    assert list(events) == ["minor-faults"]
    assert "context-switches" in listing("cs")[0]
    _, result = listing("no-such-event")
    assert (result.ret, result.errlines) == (2, ["perfidious: no event matches 'no-such-event'"])


def test_list_survives_a_project_that_does_not_load(listing, pytester):
    pytester.makeconftest("import no_such_module")
    events, result = listing("task")
    assert (result.ret, "task-clock" in events) == (0, True)
    result.stderr.fnmatch_lines(["*custom events are left out*", "*no_such_module*"])


def test_doctor_gives_each_engines_state_and_the_noise(capsys):
    assert main(["doctor"]) == 0
    report = " ".join(capsys.readouterr().out.split())
    for engine in map(get_engine, ENGINES):
        if obstacle := engine.unavailable():
            assert f"{engine.name} engine unavailable: {obstacle}" in report
        else:
            assert re.search(rf"instructions {engine.name} [\d,]{{9,}} \d+\.\d\d% 1%", report)
    assert re.search(r"task-clock software [\d,]+ ns", report)


def test_doctor_fails_when_nothing_can_count(capsys, monkeypatch):
    for engine in map(get_engine, ENGINES):
        monkeypatch.setattr(type(engine), "unavailable", lambda _: "it is broken")
    assert main(["doctor"]) == 1
    assert "No engine can run here" in capsys.readouterr().out
