"""Timelines and traces of real pytest runs."""

import json

import pytest

from pytest_perfidious.trace import Reader
from pytest_perfidious.trace import records as r
from tests.projects import SPIN
from tests.trace.making import counts_by_otfprint, counts_by_otfprofile, needs_otf_tools


@needs_otf_tools
def test_otf_tools_show_what_the_json_report_does_with_a_stream_for_each_worker(project):
    tests = """
        @pytest.mark.counters
        @pytest.mark.parametrize("text", ['"quoted" 100%41', "é\\n;<b>"])
        def test_odd(text):
            spin(1000)

        def test_regions(perf):
            with perf.measure("outer"):
                spin(1000)
                with perf.measure('in "it"'):
                    spin(300)
        """
    project.write("test_a.py", SPIN, tests)
    run = project.run("--perf", "--perf-trace=out/run.otf", "-n2", plugins=["xdist"])
    assert run.status == 0, run
    trace = project.root / "out" / "run.otf"
    rows = run.report["tests"]
    counts = {key: row["events"]["instructions"]["value"] for key, row in rows.items()}
    assert len(counts) == 4
    assert counts_by_otfprint(trace) == {key: {"instructions": n} for key, n in counts.items()}
    assert counts_by_otfprofile(trace, "instructions").items() >= counts.items()
    with Reader(trace) as reader:
        processes = [d.name for d in reader.definitions() if isinstance(d, r.Process)]
        assert (processes, len(reader.streams)) == (["gw0", "gw1"], 2)
    outer, inner = (rows[f"test_a.py::test_regions#{n}"]["timeline"] for n in ("outer", 'in "it"'))
    assert outer["start"] < inner["start"] < inner["end"] < outer["end"]


def test_a_body_that_is_busy_then_asleep_then_busy_shows_as_such(project):
    project.write(
        "conftest.py",
        """
        from pytest_perfidious.sources import CounterSource

        source = CounterSource("phases")
        source.add_counter("rounds")

        def pytest_perfidious_sources():
            yield source
        """,
    )
    tests = """
        import time
        from conftest import source

        def busy():
            with source.entity("busy"):
                for _ in range(20):
                    until = time.thread_time() + 0.015
                    while time.thread_time() < until:
                        spin(1000)
                    source.report({0: 1})

        @pytest.mark.counters("instructions", "rounds")
        def test_phases():
            busy()
            with source.entity("asleep"):
                time.sleep(0.3)
            busy()
        """
    project.write("test_a.py", SPIN, tests)
    run = project.run("--perf", "--perf-trace=run.json")
    timeline = run.tests["test_phases"]["timeline"]
    assert timeline["period"] == 10_000_000
    rounds = sum(value for _, value in timeline["series"]["rounds"]["samples"])
    assert rounds == run.counts("rounds")["test_phases"] == 40
    samples = timeline["series"]["instructions"]["samples"]
    before, asleep, after = (
        [value for time, value in samples if phase["start"] < time <= phase["end"]][1:]
        for phase in timeline["entities"]
    )
    assert asleep
    assert sum(asleep) * 50 < min(sum(before), sum(after))
    items = json.loads((project.root / "run.json").read_bytes())["traceEvents"]
    slices = [item["name"] for item in items if item["ph"] == "X"]
    assert slices == ["busy", "asleep", "busy", "test_a.py::test_phases", "run"]


@pytest.mark.parametrize("option", ["--perf-trace=run.txt", "--perf-period=0.001ms"])
def test_bad_options_are_refused_before_any_test_runs(project, option):
    project.write("test_a.py", "def test_it(): open('ran', 'w').close()")
    assert project.run("--perf-all", option).status == pytest.ExitCode.USAGE_ERROR
    assert not (project.root / "ran").exists()
