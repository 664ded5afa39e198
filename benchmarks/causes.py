"""What finding a cause costs, and how often it finds the right one.

python benchmarks/causes.py cost [--size N]   I/O accounting and the profile, over their floors
python benchmarks/causes.py blame             injects regressions, and ranks the guilty function
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

from injected_regressions import APPLICATION, REGRESSIONS
from tabulate import tabulate

from pytest_perfidious.counters.allocations import AllocationSource
from pytest_perfidious.counters.catalogue import choose_engine
from pytest_perfidious.counters.io import IoSource
from pytest_perfidious.counters.profile import ProfileSource
from pytest_perfidious.counters.source import Source


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def counted_seconds(work: Callable[[], object], source: Source, *names: str) -> float:
    events = [event for event in source.events() if event.name in names]
    source.prepare(events)
    with closing(source.open(events)) as counter:
        return seconds(
            lambda: (counter.reset(), counter.enable(), work(), counter.disable(), counter.read())
        )


def cost(size: int) -> None:
    document = [{"id": number, "tags": ["a", "b"]} for number in range(size // 10)]

    def encode() -> None:
        list(json.JSONEncoder(indent=1).iterencode(document))

    def write_to(descriptor: int) -> Callable[[], None]:
        def write() -> None:
            for _ in range(size):
                os.write(descriptor, b"x")

        return write

    engine = choose_engine()
    with tempfile.TemporaryFile() as file, open(os.devnull, "wb") as null:
        to_file, to_null = write_to(file.fileno()), write_to(null.fileno())
        # The floors come first, because hooks stay once they are in.
        plain = {work: seconds(work) for work in (to_file, to_null, encode)}
        counted = counted_seconds(encode, engine, "instructions")
        profiled = counted_seconds(encode, ProfileSource(engine))
        rows = [
            (f"profile of JSON encoding, over the {engine.name} count", profiled, counted),
            ("allocations of it", counted_seconds(encode, AllocationSource()), plain[encode]),
            (
                "I/O, one-byte writes to a file",
                counted_seconds(to_file, IoSource()),
                plain[to_file],
            ),
            ("I/O, the same to /dev/null", counted_seconds(to_null, IoSource()), plain[to_null]),
        ]
    table = [(name, 1000 * ours, 1000 * floor, ours / floor) for name, ours, floor in rows]
    print(tabulate(table, ["", "ms", "floor, ms", "ratio"], floatfmt=".2f"))


def blame(verbose: bool) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pytest.ini").touch()
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        pytest = [sys.executable, "-m", "pytest", "-p", "perfidious", "--perf-all"]
        for index, case in enumerate(REGRESSIONS):
            assert APPLICATION.count(case.old) == 1, case
            (folder / f"shop{index}.py").write_text(APPLICATION, encoding="utf-8")
            with open(folder / "test_shop.py", "a", encoding="utf-8") as file:
                file.write(f"import shop{index}\ndef test_{index}():\n")
                file.write(f"    shop{index}.background()\n    shop{index}.{case.entry}()\n")
        subprocess.run([*pytest, "--perf-save"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        for index, case in enumerate(REGRESSIONS):
            edited = "# Every line has moved.\n" + APPLICATION.replace(case.old, case.new)
            (folder / f"shop{index}.py").write_text(edited, encoding="utf-8")
        subprocess.run([*pytest, "--junitxml=results.xml"], cwd=folder, stdout=subprocess.DEVNULL)
        tests = ElementTree.parse(folder / "results.xml").iter("testcase")
        failures = {test.get("name"): test.findtext("failure", "") for test in tests}

    rows = []
    for index, case in enumerate(REGRESSIONS):
        failure = failures[f"test_{index}"]
        if verbose:
            print(failure, end="\n\n")
        named = re.findall(r"\+[\d,]+  (\S+)  \(.*calls", failure)
        guilty = f"shop{index}:{case.guilty}"
        rank = named.index(guilty) + 1 if guilty in named else None
        rows.append((case.kind, case.guilty, rank, named[0] if named else "(nothing)"))
    print(tabulate(rows, ["regression", "guilty", "rank", "named first"], missingval="-"))
    first, top = (sum(rank in range(1, last + 1) for _, _, rank, _ in rows) for last in (1, 3))
    print(f"\nOf {len(rows)}: {first} named first, {top} among the first three")
    return first >= 0.9 * len(rows) and top == len(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["cost", "blame"], nargs="?", default="cost")
    parser.add_argument("--size", type=int, default=200_000, help="writes in the loop")
    parser.add_argument("--verbose", action="store_true", help="show each failure")
    options = parser.parse_args()
    if options.what == "cost":
        cost(options.size)
    elif not blame(options.verbose):
        sys.exit("the guilty function must come first in 90%, and among the first three in all")
