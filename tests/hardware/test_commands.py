"""`perfidious list` and `perfidious doctor`."""

import re

from pytest_perfidious.cli import main
from pytest_perfidious.counters.catalogue import ENGINES, get_engine
from tests.hardware import machine


def listing(project, *pattern):
    """What counts each event, and the whole run."""
    finished = project.run(
        "list", *pattern, program=("-m", "pytest_perfidious"), env={"COLUMNS": "500"}
    )
    rows = (re.split(r"  +", line) for line in finished.output.splitlines()[2:])
    return {row[0]: row[1] for row in rows if len(row) > 1}, finished


def test_list_says_what_really_counts_each_event(project):
    events, finished = listing(project)
    assert ("hardware" in events["instructions"]) == (not machine.pmu_error())
    sources = [events[name] for name in ("task-clock", "allocations", "io-reads")]
    assert sources == ["software", "allocations", "io"]
    if not get_engine("emulated").unavailable():
        assert events["cycles"].endswith("emulated (modelled)")
    if machine.pmu_error():
        note = events["ref-cycles"].removeprefix("no ")
        assert f"{note} hardware: {get_engine('hardware').unavailable()}" in finished


def test_list_takes_a_pattern_or_an_alias(project):
    assert list(listing(project, "M?NOR-*")[0]) == ["minor-faults"]
    assert "context-switches" in listing(project, "cs")[0]
    _, finished = listing(project, "nothing")
    assert (finished.status, finished.output) == (2, "perfidious: no event matches 'nothing'\n")


def test_list_survives_a_project_that_does_not_load(project):
    project.write("conftest.py", "import no_such_module")
    events, finished = listing(project, "task")
    assert (finished.status, events["task-clock"]) == (0, "software")
    assert "custom events are left out" in finished
    assert "no_such_module" in finished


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
