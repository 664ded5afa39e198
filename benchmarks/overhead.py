"""Times what the plugin itself costs: unused, for each trivial test, and for each test file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from suites import install, run_pytest
from tabulate import tabulate

python = install("overhead", [])
OFF = ("-p", "no:perfidious")
COUNTED_PYTEST = """
import sys, pytest, pytest_perfidious
with pytest_perfidious.open("instructions") as handle:
    handle.enable()
    assert pytest.main(["-q", *sys.argv[1:]]) == 0
    handle.disable()
    print(handle.read_dict()["instructions"])
"""


def project(folder: Path, files: int, tests: int) -> Path:
    root = folder / f"{files}x{tests}"
    root.mkdir()
    (root / "pytest.ini").write_text("[pytest]\nmarkers = counters\n")
    for file in range(files):
        body = "".join(f"def test_{number}(): pass\n" for number in range(tests))
        header = "import pytest\npytestmark = pytest.mark.counters\n"
        (root / f"test_{file}.py").write_text(header + body)
    return root


def side_by_side(root: Path, first, second, repeats: int) -> tuple[float, float]:
    """The least of several runs of each, taken in turn."""
    times = [
        [run_pytest(python, root, "-q", *options).check().seconds for options in (first, second)]
        for _ in range(repeats)
    ]
    return min(pair[0] for pair in times), min(pair[1] for pair in times)


def instructions(root: Path, options) -> int:
    """For a difference that is smaller than the noise of a clock."""
    command = [python, "-c", COUNTED_PYTEST, *options]
    environment = os.environ | {"PYTHONHASHSEED": "0"}
    return int(subprocess.check_output(command, cwd=root, env=environment).split()[-1])


def seconds_and_megabytes(root: Path) -> tuple[float, float]:
    command, started = [python, "-m", "pytest", "-q", "--perf"], time.perf_counter()
    process = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def command_seconds(argument: str) -> float:
    started = time.perf_counter()
    subprocess.run(
        [python.with_name("perfidious"), argument],
        check=True,
        capture_output=True,
        cwd=python.parent,
    )
    return time.perf_counter() - started


def main(folder: Path) -> None:
    one, hundred, files = project(folder, 1, 1), project(folder, 1, 100), project(folder, 100, 1)
    large = project(folder, 20, 500)
    rows = []
    off, on = side_by_side(one, OFF, (), 30)
    rows.append(("unused: added to pytest's start", (on - off) * 1e3, "ms"))
    off, on = side_by_side(large, OFF, (), 5)
    rows.append(("unused: added to 10,000 trivial tests", (on / off - 1) * 100, "%"))
    share = instructions(large, ()) / instructions(large, OFF) - 1
    rows.append(("unused: the same, in instructions", share * 100, "%"))

    def added(root: Path, repeats: int) -> float:
        native, measured = side_by_side(root, (), ("--perf",), repeats)
        return (measured - native) * 1e3

    fixed = added(one, 5)
    seconds, megabytes = seconds_and_megabytes(large)
    per_test = (added(hundred, 5) - fixed) / 99
    per_file = (added(files, 2) - fixed) / 99 - per_test
    rows += [
        ("measuring: one trivial test, with the start", fixed, "ms"),
        ("measuring: each trivial test, at 100", per_test, "ms"),
        ("measuring: each test file, at 100", per_file, "ms"),
        ("measuring: each trivial test, at 10,000", ((seconds - on) * 1e3 - fixed) / 9999, "ms"),
        ("measuring: largest process, at 100", seconds_and_megabytes(hundred)[1], "MB"),
        ("measuring: largest process, at 10,000", megabytes, "MB"),
        ("perfidious --help", min(command_seconds("--help") for _ in range(10)) * 1e3, "ms"),
        ("perfidious list", min(command_seconds("list") for _ in range(3)) * 1e3, "ms"),
    ]
    print(tabulate(rows, floatfmt=".2f"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
