"""The whole gate on a real PMU driver, at default settings."""

import random
import statistics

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
def run(project):
    """Runs the tests with a percentage of their usual work."""
    machine.require_pmu()
    project.write("work.py", WORK)
    project.write("test_work.py", TESTS)

    def run_at(percent, *arguments):
        project.write("size.py", f"SIZE = {percent}")
        return project.run(*arguments)

    return run_at


def assert_all(finished, status, percent):
    assert list(finished.statuses.values()) == [status] * len(NAMES), finished
    assert f"{len(NAMES)} {'passed' if status == 'ok' else 'failed'}" in finished
    counts = [test["events"]["instructions"] for test in finished.tests.values()]
    changes = [100 * (count["value"] / count["baseline"] - 1) for count in counts]
    assert changes == pytest.approx([percent] * len(NAMES), abs=0.5)
    assert statistics.median(changes) == pytest.approx(percent, abs=0.2)


def test_unchanged_runs_pass_in_any_order_and_a_few_percent_more_work_fails(run):
    events = "--perf-events=instructions,cycles"
    saved = run(100, events, "--perf-save")
    assert saved.status == 0, saved
    assert saved.report["environment"]["engine"] == "hardware"
    for test in saved.tests.values():
        assert [count["modelled"] for count in test["events"].values()] == [False, False]
    assert_all(run(100, events), "ok", 0)
    assert_all(run(103, events), "regressed", 3)

    # From the same save, which takes most of a minute in the lab.
    for seed in range(10):
        order = random.Random(seed).sample(NAMES, len(NAMES))
        assert_all(run(100, "--perf", *(f"test_work.py::test_{name}" for name in order)), "ok", 0)
    assert_all(run(102, "--perf"), "regressed", 2)
