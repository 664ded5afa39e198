"""Shows that unchanged code passes whatever else changes, and that 2% more work does not.

It saves baselines for real suites and for fifty varied workloads, compares ten runs with them, and
then kills 200 saves. Exits 1 if a figure misses its mark.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import varied
from suites import ATTRS, CATTRS, YARL, install_suites, run_pytest
from tabulate import tabulate

SUITES = (YARL, ATTRS, CATTRS)
BASE = ("-q", "-n0", "--no-cov", "-p", "no:randomly")
SHUFFLED = ("-q", "-n0", "--no-cov")
UNRELATED = "\n\nclass Unrelated:\n    def method(self, a, b):\n        return {a: [b] * 3}\n"
CPU_SETTINGS = {
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-AVX,-SSSE3",
    "OPENSSL_ia32cap": "0:0",
    "OMP_NUM_THREADS": "4",
}


@dataclass(frozen=True)
class Variation:
    name: str
    options: tuple[str, ...] = BASE
    env: dict = field(default_factory=dict)
    place: str | None = None
    edit: bool = False
    load: bool = False
    one_file: bool = False


VARIATIONS = (
    Variation("order, hash seed", SHUFFLED, {"PYTHONHASHSEED": "7"}),
    Variation("-k", (*BASE, "-k", "not (e and o and n)")),
    Variation("one file alone", one_file=True),
    Variation("long path", place="some/where/" + "deep-" * 12),
    Variation(
        "no .pyc files", env={"PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": "/none"}
    ),
    Variation("variables", env={"PADDING": "x" * 2345, "PYTHONMALLOC": "malloc", **CPU_SETTINGS}),
    Variation("-vv -s, load", (*BASE, "-vvv", "-s"), load=True),
    Variation(
        "coverage, -n 2", ("-q", "-n2", "--cov=.", "--cov-fail-under=0", "-p", "no:randomly")
    ),
    Variation("unrelated edit", place="p", edit=True),
    Variation("most at once", (*SHUFFLED, "-v"), {"PYTHONHASHSEED": "9"}, "a b/c", True, True),
)


@contextmanager
def machine_load(wanted: bool):
    command = [sys.executable, "-c", "while True: bytes(10**7).count(1)"]
    spinners = [subprocess.Popen(command) for _ in range(2 if wanted else 0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def run_variation(python, root: Path, paths: list[str], variation: Variation, events: str):
    if variation.place:
        moved = root.parent / variation.place / root.name
        root = shutil.copytree(root, moved, ignore=shutil.ignore_patterns("__pycache__"))
    files = [file for path in paths for file in [root / path, *(root / path).glob("test_*.py")]]
    files = sorted(file for file in files if file.is_file())
    if variation.edit:
        for file in files:
            text = file.read_text(encoding="utf-8")
            place = text.index("\ndef ")
            place = text.rindex("\n\n", 0, place + 1)
            file.write_text(text[:place] + UNRELATED + text[place:], encoding="utf-8")
    if variation.one_file:
        paths = [str(files[-1].relative_to(root))]
    with machine_load(variation.load):
        return run_pytest(python, root, events, *variation.options, *paths, env=variation.env)


def most(ordered: list[float]) -> float:
    """The value that 99% of these are within."""
    return ordered[-(len(ordered) // 100) - 1]


def unchanged(python, projects, events: str) -> bool:
    drifts = defaultdict(lambda: defaultdict(dict))
    widened, alarms = set(), 0
    for root, paths in projects:
        run_pytest(python, root, events, "--perf-save", *BASE, *paths).check()
    for variation in VARIATIONS:
        measured = failed = 0
        for root, paths in projects:
            run = run_variation(python, root, paths, variation, events)
            if run.status not in (0, 5):
                print(run.output[-3000:])
                failed += 1
            for key, row in run.tests.items():
                measured += bool(row["events"])
                for event, figure in row["events"].items():
                    drift = abs(figure["value"] / figure["baseline"] - 1) * 100
                    drifts[event][key][variation.name] = drift
                    if figure.get("widened"):
                        widened.add(key)
        print(f"{variation.name}: {measured} measured, {failed} runs failed", flush=True)
        alarms += failed
    rows = {}
    for event, by_test in drifts.items():
        worst = sorted(max(each.values()) for each in by_test.values())
        drift = sorted(drift for each in by_test.values() for drift in each.values())
        rows[event] = (event, statistics.median(drift), most(drift), most(worst), worst[-1])
    headers = ["drift in %", "median", "99% of counts", "99% of tests, at their worst", "worst"]
    print(tabulate(rows.values(), headers, floatfmt=".4f"))
    by_test = drifts["instructions"]
    peaks = [(*max(zip(by.values(), by, strict=True)), key) for key, by in by_test.items()]
    for drift, name, key in sorted(peaks, reverse=True)[:10]:
        print(f"  {drift:.3f}% {key} ({name})")
    print(f"{len(by_test)} tests, {alarms} false alarms, {len(widened)} needed a wider limit")
    _, median, _, tail, _ = rows["instructions"]
    return not alarms and len(widened) <= 0.02 * len(by_test) and median < 0.01 and tail <= 0.3


def more_work(python, root: Path, events: str) -> bool:
    (root / "test_varied.py").write_text(varied.test_file(rounds=102))
    run = run_pytest(python, root, events, *BASE)
    failed = {key for key, row in run.tests.items() if "failure" in row}
    changed = {key for key in run.tests if "::test_changed_" in key}
    print(f"2% more work: caught in {len(failed & changed)} of {len(changed)}, ", end="")
    print(f"{len(failed - changed)} other tests failed", *sorted(failed ^ changed))
    return failed == changed and len(changed) == len(varied.WORK)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the interpreter to measure")
    parser.add_argument("--events", default="instructions")
    options = parser.parse_args()
    python = install_suites(SUITES, options.python, extra=["pytest-randomly"])
    events = f"--perf-events={options.events}"
    with tempfile.TemporaryDirectory() as temporary:
        roots = [suite.unpack(Path(temporary)) for suite in SUITES]
        projects = [(root, suite.paths(root)) for root, suite in zip(roots, SUITES, strict=True)]
        own = Path(temporary, "varied")
        own.mkdir()
        (own / "pytest.ini").write_text("[pytest]\n")
        (own / "test_varied.py").write_text(varied.test_file(rounds=100))
        steady = unchanged(python, [*projects, (own, ["test_varied.py"])], events)
        caught = more_work(python, own, events)
    killed = subprocess.run([python, Path(__file__).with_name("store.py"), "--kills"])
    return steady and caught and not killed.returncode


if __name__ == "__main__":
    sys.exit(not main())
