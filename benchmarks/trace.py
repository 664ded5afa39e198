"""Our OTF reader against libotf with Python callbacks, on a trace that libotf writes.

    python benchmarks/trace.py [--records 10000000] [--streams 4]

Needs libotf (Debian: libopen-trace-format1). Each reader runs in a process of its own.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

# In place of this folder, where this file would hide the standard library's `trace`.
sys.path.pop(0)
sys.path.append(str(Path(__file__).parent.parent))

from pytest_perfidious.trace import Reader
from pytest_perfidious.trace import records as r
from tests.trace import libotf

FUNCTIONS = 500


def write(stub, records, streams):
    """Calls with a counter value in each. Every record has its own time: the costliest case."""
    with libotf.Writer(stub, streams) as writer:
        writer.DefTimerResolution(0, 10**9)
        for call in range(-(-records // 3)):
            now, process, function = call * 300, call % streams + 1, call * 7 % FUNCTIONS + 1
            writer.Enter(now, function, process, 0)
            writer.Counter(now + 100, process, 1, call * 1021)
            writer.Leave(now + 200, function, process, 0)


def with_libotf(stub):
    def handle(data, time, first, second, third, pairs):
        return 0

    return libotf.call_handlers(stub, "events", dict.fromkeys([1, 2, 12], handle))


def with_handlers(stub):
    def handle(record):
        pass

    with Reader(stub) as reader:
        return reader.events().read(dict.fromkeys([r.Enter, r.Leave, r.CounterValue], handle))


def as_iterator(stub):
    with Reader(stub) as reader:
        return sum(1 for _ in reader.events())


READERS = {"libotf": with_libotf, "handlers": with_handlers, "iterator": as_iterator}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=10_000_000)
    parser.add_argument("--streams", type=int, default=4)
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        began = time.process_time()
        count = READERS[options.read[0]](Path(options.read[1]))
        seconds = time.process_time() - began
        print(
            count, seconds, re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        )
        return
    if not libotf.lib:
        sys.exit(libotf.MISSING)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        stub = Path(folder, "large")
        write(stub, options.records, options.streams)
        for name in READERS:
            output = subprocess.check_output([sys.executable, __file__, "--read", name, stub])
            count, seconds, kibibytes = map(float, output.split())
            rows.append([name, int(count), count / seconds / 1e6, kibibytes * 1024 / 1e6])
    headers = "reader", "records", "million/s", "peak MB", "speed against libotf"
    print(tabulate([[*row, row[2] / rows[0][2]] for row in rows], headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
