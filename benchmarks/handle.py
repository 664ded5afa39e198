"""What enable + disable + read costs from Python, beside the same system calls made from C.

python benchmarks/handle.py [ROUNDS]
"""

import ctypes
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

import pytest_perfidious as perfidious

C_LOOP = """
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <unistd.h>

int loop(int leader, long rounds) {
    unsigned long long words[16];
    while (rounds--)
        if (ioctl(leader, PERF_EVENT_IOC_ENABLE, 0) || ioctl(leader, PERF_EVENT_IOC_DISABLE, 0) ||
            read(leader, words, sizeof words) <= 0)
            return -1;
    return 0;
}
"""
GROUPS = {
    "task-clock": "auto",
    "task-clock,page-faults:u,minor-faults:u,major-faults:u": "auto",
    "instructions,cycles": "hardware",
}
REPEATS = 9


def compile_loop():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "loop.so")
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=C_LOOP, text=True, check=True)
        return ctypes.CDLL(str(library)).loop


def time_both(c_loop, handle, leader, rounds):
    start = time.perf_counter_ns()
    if c_loop(leader, ctypes.c_long(rounds)):
        sys.exit("the C loop failed")
    middle = time.perf_counter_ns()
    for _ in range(rounds):
        handle.enable()
        handle.disable()
        handle.read()
    return (middle - start) / rounds, (time.perf_counter_ns() - middle) / rounds


def main(rounds=50_000):
    c_loop = compile_loop()
    rows = []
    for events, engine in GROUPS.items():
        try:
            # C drives the very same group, through the handle's duplicate descriptor.
            with perfidious.open(events, engine=engine) as handle, handle.raw_stream() as stream:
                times = [time_both(c_loop, handle, stream.fileno(), rounds) for _ in range(REPEATS)]
        except perfidious.CounterIOError:
            print(f"left out, since the kernel does not count it here: {events}")
            continue
        c, python = map(min, zip(*times, strict=True))
        rows.append([events, round(c), round(python), f"{python / c:.2f}x"])
    print(tabulate(rows, ["events", "C, ns", "Python, ns", "ratio"]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
