"""The whole gate on a real PMU driver, at default settings."""

import json
import random

import pytest

from tests.hardware import machine

WORK = """
    import json, re, zlib

    def interpret(size):
        return sum(number * number % 7 for number in range(300, 300 + 100 * size))

    def parse(size):
        for _ in range(size):
            json.loads(json.dumps({"numbers": list(range(40)), "text": "x" * 99}))

    def match(size):
        for _ in range(size):
            WORDS.findall("some words, and 12 numbers " * 10)

    def compress(size):
        for _ in range(size):
            zlib.compress(b"abcdefgh" * 100)

    WORDS = re.compile(r"[a-z]+")
"""
TESTS = """
    import pytest, work
    from size import SIZE

    pytestmark = pytest.mark.counters

    def test_interpret():
        work.interpret(SIZE)

    def test_parse(perf):
        perf(work.parse, SIZE)

    def test_match(perf):
        with perf.measure("words"):
            work.match(SIZE)

    def test_compress():
        work.compress(SIZE)
"""
NAMES = ["interpret", "parse", "match", "compress"]


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs the tests with this percentage of their work, and gives the outcome and the report."""
    machine.require_pmu()
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(work=WORK, test_work=TESTS)

    def run_at(percent, *arguments):
        # Python trusts bytecode whose source has the same length and the same second.
        pytester.makepyfile(size=f"SIZE = {percent} {'#' * percent}")
        result = pytester.runpytest_subprocess(
            "-ppytest_perfidious.plugin", "--perf-json=report.json", *arguments
        )
        return result, json.loads((pytester.path / "report.json").read_text())

    return run_at


def changes(report):
    counts = [test["events"]["instructions"] for test in report["tests"].values()]
    return [100 * (count["value"] / count["baseline"] - 1) for count in counts]


def test_save_pass_and_a_regression_of_3_percent(run):
    events = "--perf-events=instructions,cycles"
    result, report = run(100, events, "--perf-save")
    assert (result.ret, report["environment"]["engine"]) == (0, "hardware")
    for test in report["tests"].values():
        assert [count["modelled"] for count in test["events"].values()] == [False, False]
    result, report = run(100, events)
    assert changes(report) == [pytest.approx(0, abs=0.5)] * len(NAMES)
    result.assert_outcomes(passed=len(NAMES))
    result, report = run(103, events)
    result.assert_outcomes(failed=len(NAMES))
    assert changes(report) == [pytest.approx(3, abs=0.5)] * len(NAMES)


def test_ten_unchanged_runs_in_varied_order_pass_and_2_percent_more_work_fails(run):
    assert run(100, "--perf-save")[0].ret == 0
    for seed in range(10):
        order = random.Random(seed).sample(NAMES, len(NAMES))
        result, report = run(100, "--perf", *(f"test_work.py::test_{name}" for name in order))
        result.assert_outcomes(passed=len(NAMES))
        assert {test["status"] for test in report["tests"].values()} == {"ok"}
    result, report = run(102, "--perf")
    result.assert_outcomes(failed=len(NAMES))
    assert changes(report) == [pytest.approx(2, abs=0.5)] * len(NAMES)
