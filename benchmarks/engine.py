"""Times native code, the emulated engine and Callgrind side by side, as ratios to native.

Each figure is the least CPU time of a few runs after one to warm up, so neither tool pays for
starting or for translating. All run with the engine's pinned instruction-set level.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from statistics import geometric_mean

import workloads
from tabulate import tabulate

from pytest_perfidious.counters.emulated import EmulatedEngine

ENGINE = EmulatedEngine()
SETS = {"tuning": workloads.TUNING, "held-out": workloads.HELD_OUT}
OURS = {"instructions": ["instructions"], "+cycles": ["instructions", "cycles"]}
CALLGRIND = {"Callgrind": "--cache-sim=no", "+cache": "--cache-sim=yes"}


def seconds(work: workloads.Work, names: list[str] | None = None) -> float:
    counter = ENGINE.open([ENGINE.find(name) for name in names]) if names else None
    start = time.process_time()
    if counter:
        counter.enable()
    work()
    if counter:
        counter.disable()
    elapsed = time.process_time() - start
    if counter:
        counter.close()
        if failures := counter.read().failures:
            sys.exit(f"not counted: {failures}")
    return elapsed


def time_here(options: argparse.Namespace) -> None:
    columns = {"native": None} | (OURS if options.child == "ours" else {})
    rows = {}
    for workload in SETS[options.set[0]]:
        work = workload(options.size)
        runs = [
            {column: seconds(work, names) for column, names in columns.items()}
            for _ in range(1 + options.repeat)
        ]
        rows[workload.__name__.rstrip("_")] = {c: min(run[c] for run in runs[1:]) for c in columns}
    print(json.dumps(rows))


def time_in_child(name: str, size: float, callgrind: str | None) -> dict[str, dict[str, float]]:
    variables = os.environ | {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
    variables |= ENGINE.pinned_variables()
    command = [sys.executable, __file__, f"--set={name}", f"--size={size}"]
    if callgrind:
        tool = ["valgrind", "-q", "--tool=callgrind", "--callgrind-out-file=/dev/null", callgrind]
        command = [*tool, *command, "--child=plain", "--repeat=1"]
    else:
        command.append("--child=ours")
    environment = {key: value for key, value in variables.items() if value is not None}
    return json.loads(subprocess.check_output(command, env=environment))


def compare(name: str, options: argparse.Namespace) -> None:
    rows = time_in_child(name, options.size, None)
    for column, flag in {} if options.no_callgrind else CALLGRIND.items():
        for workload, times in time_in_child(name, options.size, flag).items():
            rows[workload][column] = times["native"]
    ratios = {
        workload: {
            column: value / row["native"] for column, value in row.items() if column != "native"
        }
        for workload, row in rows.items()
    }
    columns = list(next(iter(ratios.values())))
    means = {column: geometric_mean(row[column] for row in ratios.values()) for column in columns}
    table = [[w, rows[w]["native"] * 1000, *row.values()] for w, row in ratios.items()]
    table.append(["geometric mean", None, *means.values()])
    print(tabulate(table, [name, "native ms", *columns], floatfmt=".2f"))
    for ours, theirs in zip(OURS, CALLGRIND, strict=True):
        if theirs in means:
            print(f"{ours} is {means[theirs] / means[ours]:.1f}x faster than {theirs}")
    print()


def count_long_body(target: float) -> None:
    counter = ENGINE.open([ENGINE.find("instructions"), ENGINE.find("cycles")])
    works = [workload(1) for workload in workloads.TUNING]
    rows, count = [], 0
    counter.enable()
    for step in range(1, 6):
        while count < target * step / 5:
            for work in works:
                work()
            count = counter.read().values["instructions"]
        rows.append([count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024])
    counter.close()
    print(tabulate(rows, ["instructions so far", "peak MiB"], intfmt=",", floatfmt=".1f"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, action="append", help="default: both")
    parser.add_argument("--size", type=float, default=1, help="scales the work")
    parser.add_argument("--no-callgrind", action="store_true", help="time only native and ours")
    parser.add_argument(
        "--long",
        type=float,
        metavar="N",
        help="instead, count one body of N instructions (such as 1e11) and show the peak memory",
    )
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--repeat", type=int, default=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return time_here(options)
    if obstacle := ENGINE.unavailable():
        parser.error(f"the emulated engine is unavailable: {obstacle}")
    if options.long:
        return count_long_body(options.long)
    if not options.no_callgrind and not shutil.which("valgrind"):
        parser.error("Callgrind is missing: install valgrind, or pass --no-callgrind")
    for name in options.set or SETS:
        compare(name, options)


if __name__ == "__main__":
    main()
