"""Run pytest, or any command, in an emulated aarch64 machine that has a real PMU driver.

    scripts/pmu-lab                          the whole proof: both engines, on aarch64
    scripts/pmu-lab -- tests/hardware -x     pytest, with these arguments
    scripts/pmu-lab --run -- perfidious doctor

The command runs unprivileged in a copy of the project, and its exit status is ours.
"""

import argparse
import io
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.lab import guest, image
from tests.lab.guest import Machine

PYTEST = ["python3", "-m", "pytest"]
WITHOUT_COUNTERS = ["tests/hardware/test_refusals.py", "tests/hardware/test_software.py"]
WITH_COUNTERS = [f"tests/hardware/test_{name}.py" for name in ("pmu", "handle", "libpfm")]
PROOF = [
    # Two cycles to the instruction, so that swapping the two cannot go unseen.
    (Machine(shift=1), WITH_COUNTERS + WITHOUT_COUNTERS),
    (Machine(), ["tests/hardware/test_gate.py"]),
    (Machine(paranoid=3), WITHOUT_COUNTERS),
    (Machine(pmu=False), WITHOUT_COUNTERS),
]


def emulator_tests(names):
    # Single-stepping crawls in the guest, and its PMU is as exact an oracle.
    files = [f"tests/emulator/test_{name}.py" for name in names.split()]
    return [*PYTEST, "-q", *files, "-k", "not single_stepping"]


# It has SVE, LSE, BTI and pointer authentication, of which the default CPU has none.
NEWEST_CPU = "max,pauth-impdef=on"
EMULATOR_PACKAGES, EMULATOR_WHEELS = ["gcc", f"libpython{image.PYTHON}-testsuite"], ["numpy"]
EMULATOR_PROOF = [
    (Machine(), emulator_tests("against_pmu aarch64 exact counter model changing_code")),
    (Machine(NEWEST_CPU), emulator_tests("aarch64 signals threads")),
    (Machine(pmu=False), ["python3", "examples/demo.py"]),
    (Machine(), ["python3", "scripts/cpython-suite", "ctypes", "thread", "generators", "mmap"]),
]


def parse():
    parser = argparse.ArgumentParser(
        "scripts/pmu-lab", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--run", action="store_true", help="the arguments are a command, not pytest's")
    add("--cpu", default=Machine.cpu, help="QEMU's CPU model, such as max,pauth-impdef=on")
    add("--pmu", choices=["on", "off"], default="on")
    add("--shift", type=int, default=Machine.shift, help="2**SHIFT cycles to the instruction")
    add("--paranoid", type=int, default=Machine.paranoid, help="the guest's perf_event_paranoid")
    add("--timeout", type=float, default=Machine.timeout, help="in seconds")
    add("--apt", action="append", default=[], metavar="PACKAGE", help="add a Debian package")
    add("--pip", action="append", default=[], metavar="WHEEL", help="add a Python package")
    add("arguments", nargs="*")
    options = parser.parse_args()
    if sys.argv[1:] and not options.arguments:
        parser.error("say what to run, or give no options for the whole proof")
    return options


def main():
    options = parse()
    image.check_host()
    system = image.system(options.apt, options.pip, guest.warm_up)
    if options.arguments:
        machine = Machine(
            options.cpu, options.pmu == "on", options.shift, options.paranoid, options.timeout
        )
        command = options.arguments if options.run else PYTEST + options.arguments
        return guest.run(system, machine, command)
    with_tools = image.system(EMULATOR_PACKAGES, EMULATOR_WHEELS, guest.warm_up)
    parts = [(with_tools, machine, command) for machine, command in EMULATOR_PROOF]
    parts += [(system, machine, [*PYTEST, "-q", *arguments]) for machine, arguments in PROOF]
    # A guest keeps one CPU busy.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return max(pool.map(lambda part: prove(*part), parts))


def prove(system, machine, command):
    log = io.BytesIO()
    status = guest.run(system, machine, command, log)
    output = log.getvalue().decode(errors="replace")
    print(f"pmu-lab: {machine}: {shlex.join(command)}\n{output}", flush=True)
    return status


sys.exit(main())
