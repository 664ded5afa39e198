"""The project's own hot paths, gated with itself: `pytest --perf benchmarks/test_hot_paths.py`."""

import pytest

from pytest_perfidious.counters.source import Event
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.entries import Entry
from pytest_perfidious.gate.environment import Environment
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.store import save
from pytest_perfidious.gate.verdicts import Rules, Subject, judge
from pytest_perfidious.measuring.results import Measurement
from pytest_perfidious.reports import json_report
from pytest_perfidious.trace import Reader
from pytest_perfidious.trace.export import write_trace

TESTS = 200
FILE = "tests/test_a.py"
EVENTS = [Event("instructions", "emulated")]
ENVIRONMENT = Environment({"engine": "emulated"})
SUBJECTS = [Subject(f"{FILE}::test_a[{number}]", FILE, EVENTS) for number in range(TESTS)]
MEASUREMENT = Measurement({"instructions": (1_000_500,) * 3})


def judge_all(entry, rules):
    return tuple(judge(subject, MEASUREMENT, entry, rules) for subject in SUBJECTS)


@pytest.fixture
def report():
    return Report(ENVIRONMENT, judge_all(None, Rules(saving=True)))


def test_judging(perf):
    results = perf(judge_all, Entry({"instructions": 1_000_000}), Rules())
    assert {result.status for result in results} == {"ok"}


def test_reading_baselines(perf, report, tmp_path):
    save(report, tmp_path)
    assert len(perf(lambda: Baselines(tmp_path, ENVIRONMENT).file(FILE).entries)) == TESTS


def test_writing_a_report(perf, report):
    assert perf(json_report.render, report).count(b"1000500") >= TESTS


def test_reading_a_trace(perf, report, tmp_path):
    write_trace(tmp_path / "run.otf", report)
    with Reader(tmp_path / "run.otf") as reader:
        assert perf(lambda: sum(1 for _ in reader.events())) > 2 * TESTS
