"""Runs the gate on real projects, each with its own configuration. Exits 1 if a check fails.

regression   attrs 21.4.0 to 22.1.0 fails the gate, and unchanged it passes 20 times
benchmarks   five suites written for the peers are saved, then pass, with all measured
ordinary     --perf-all on two ordinary suites changes no outcome, and a second run passes
"""

import argparse
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from suites import SUITES, Suite, install, install_suites, pip, run_pytest

POINTS = """
import attrs

Point = attrs.make_class("Point", list("abcde"), frozen=True, slots=True)

def work():
    for _ in range(1000):
        Point(1, 2, 3, 4, 5)

def test_points(perf):
    perf(work)
"""
# A project's least coverage is meant for all of its tests.
PART_OF_SUITE = "--cov-fail-under=0"
# Threads that race do different work each time.
REPEATABLE = ("-k", "not thread and not deadlock")
ORDINARY = (
    Suite("yarl", "1.25.1", "yarl", "tests/test_[cnqu]*[!s].py", ("covdefaults", "cython")),
    Suite("multidict", "7.3.0", "multidict", "tests/test_mu*dict.py"),
)


def tally(run) -> dict[str, int]:
    return dict(Counter(row["status"] for row in run.tests.values()))


def regression(folder: Path) -> bool:
    python = install("regression", ["attrs==21.4.0"])
    (folder / "test_points.py").write_text(POINTS)
    run_pytest(python, folder, "--perf-save").check()
    passed = sum(tally(run_pytest(python, folder, "--perf")) == {"ok": 1} for _ in range(20))
    pip(python, "install", "attrs==22.1.0")
    changed = run_pytest(python, folder, "--perf")
    print(changed.output)
    print(f"attrs 21.4.0: passed {passed} times of 20. attrs 22.1.0: {tally(changed)}")
    return passed == 20 and changed.status == 1 and tally(changed) == {"regressed": 1}


def benchmarks(folder: Path) -> bool:
    python, sound = install_suites(SUITES), True
    for suite in SUITES:
        root = suite.unpack(folder)
        for option in ("--perf-save", "--perf"):
            run = run_pytest(python, root, PART_OF_SUITE, option, *suite.paths(root))
            print(f"{suite.name} {option}: {tally(run)}; {run.last_line}", flush=True)
            if run.status or "not-measured" in tally(run) or len(run.tests) < count_passed(run):
                print(run.output[-4000:])
                sound = False
    return sound


def count_passed(run) -> int:
    return int(re.search(r"(\d+) passed", run.last_line)[1])


def ordinary(folder: Path) -> bool:
    python, sound = install_suites(ORDINARY), True
    for suite in ORDINARY:
        root = suite.unpack(folder)
        outcomes = []
        for options in ([], ["--perf-all", "--perf-save"], ["--perf-all"]):
            arguments = (PART_OF_SUITE, *REPEATABLE, "-rA", *options, *suite.paths(root))
            run = run_pytest(python, root, *arguments)
            print(f"{suite.name} {' '.join(options)}: {tally(run)}; {run.last_line}", flush=True)
            pattern = r"^(?:PASSED|FAILED|ERROR|XFAIL|XPASS) \S+"
            outcomes.append(Counter(re.findall(pattern, run.output, re.MULTILINE)))
        if run.status or not outcomes[0] == outcomes[1] == outcomes[2]:
            print(outcomes[0] - outcomes[2], run.output[-4000:])
            sound = False
    return sound


if __name__ == "__main__":
    checks = {check.__name__: check for check in (regression, benchmarks, ordinary)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=checks)
    only = parser.parse_args().only
    results = []
    for name in [only] if only else checks:
        with tempfile.TemporaryDirectory() as temporary:
            results.append(checks[name](Path(temporary)))
    sys.exit(not all(results))
