"""Times whole pytest processes on real suites: native, ours, and pytest-codspeed's simulation."""

import argparse
import shlex
import subprocess
import tempfile
from pathlib import Path

from suites import SUITES, install_suites, run_pytest
from tabulate import tabulate

# As CodSpeed's runner starts it.
VALGRIND = shlex.split(
    "setarch -R valgrind -q --tool=callgrind --cache-sim=yes --I1=32768,8,64 --D1=32768,8,64 "
    "--LL=8388608,16,64 --instr-atstart=no --combine-dumps=yes --dump-line=no"
)
RUNNER = {
    "PYTHONHASHSEED": "0",
    "PYTHONMALLOC": "malloc",
    "CODSPEED_ENV": "runner",
    "CODSPEED_RUNNER_MODE": "instrumentation",
}
# One process and no coverage, for every contender alike.
COMMON = ("-q", "-n0", "--no-cov")
CYCLES = "--perf-events=instructions,cycles"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--suite", default="yarl", choices=[suite.name for suite in SUITES])
name = parser.parse_args().suite
[suite] = (suite for suite in SUITES if suite.name == name)
python = install_suites([suite])

with tempfile.TemporaryDirectory() as temporary:
    root = suite.unpack(Path(temporary))
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=root, check=True)

    def seconds(*options, **keywords):
        arguments = (*COMMON, *options, *suite.paths(root))
        return run_pytest(python, root, *arguments, **keywords).check().seconds

    saving = seconds(CYCLES, "--perf-save")
    # Taken in turn, so that a slow spell of the machine falls on all alike.
    rounds = [
        {
            "native": seconds("--benchmark-disable"),
            "--perf": seconds("--perf"),
            CYCLES: seconds(CYCLES),
            "--perf-against": seconds("--perf-against=HEAD"),
            "pytest-codspeed": seconds("--codspeed", env=RUNNER, prefix=VALGRIND),
        }
        for _ in range(3)
    ]

times = {run: min(each[run] for each in rounds) for run in rounds[0]}
times["--perf-save, with cycles"] = saving
native = times["native"]
rows = [(run, time, time / native, times["pytest-codspeed"] / time) for run, time in times.items()]
print(tabulate(rows, [suite.requirement, "seconds", "x native", "x faster"], floatfmt=".2f"))
floor = 2 * times["--perf"] - native
print(f"--perf-against takes {times['--perf-against'] / floor:.2f}x as long as measuring twice")
