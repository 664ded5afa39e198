"""Builds the native test programs, and runs code under the engine in a process of its own."""

import ctypes
import gc
import os
import pickle
import platform
import shutil
import signal
import subprocess
import sys
import traceback
from functools import wraps
from pathlib import Path

import pytest

from pytest_perfidious.counters.emulated import EmulatedEngine

ENGINE = EmulatedEngine()
MACHINE = platform.machine()
PROGRAMS = Path(__file__).parent / "programs"
NATIVE = Path(__file__).parents[2] / "native" / "emulator"
PAGE = os.sysconf("SC_PAGE_SIZE")

#: `spin(n)` in programs/<machine>.S runs this many instructions a round.
SPIN = 2
ROUNDS = 5_000_000
STEADY = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}

only_x86 = pytest.mark.skipif(MACHINE != "x86_64", reason="needs an x86-64 machine")


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def compile_library(target, *arguments, compiler="cc"):
    command = [need(compiler), "-O1", "-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE"]
    subprocess.run([*command, "-o", target, *arguments], check=True)
    return target


class Library:
    """A C library whose functions all take and return longs."""

    def __init__(self, path, kind=ctypes.CDLL):
        self.path = path
        self.handle = kind(str(path))

    def __getattr__(self, name):
        function = self.handle[name]
        function.restype = ctypes.c_long
        function.argtypes = [ctypes.c_long] * 4
        setattr(self, name, lambda *values: function(*values, *[0] * (4 - len(values))))
        return getattr(self, name)

    def address(self, name):
        return ctypes.cast(self.handle[name], ctypes.c_void_p).value


def events(*names):
    return [ENGINE.find(name) for name in names or ["instructions"]]


def open_counter(*names):
    return ENGINE.open(events(*names))


def run(counter, body, *arguments):
    """The result of `body` and the reading of it."""
    counter.reset()
    counter.enable()
    try:
        result = body(*arguments)
    finally:
        counter.disable()
    return result, counter.read()


def measure(body, *arguments, names=()):
    counter = open_counter(*names)
    try:
        return run(counter, body, *arguments)
    finally:
        counter.close()


CALL_JITTER = 128


def growth(function, names=(), few=2000, many=4000):
    """What each further round of a native function adds to each count, free of Python's share."""
    counter = open_counter(*names)
    # Both sizes are past the cached integers. The interpreter specialises after some calls.
    for _ in range(70):
        run(counter, function, 1)
    # Its retries and its allocator's slow paths come now and then, and the least leaves them out.
    runs = [run(counter, function, n)[1].values for _ in range(12) for n in (few, many)]
    low, high = runs[::2], runs[1::2]
    counter.close()
    found = {}
    for name in low[0]:
        added = min(each[name] for each in high) - min(each[name] for each in low)
        whole = round(added / (many - few))
        # The two calls' own few instructions can still differ, by far less than one a round.
        exact = abs(added - whole * (many - few)) <= CALL_JITTER
        found[name] = whole if exact else added / (many - few)
    return found


def assert_whole(reading, spins=1, slack=0.1):
    """The reading holds `spins` calls of spin(ROUNDS), and little else."""
    assert not reading.failures, reading
    expected = spins * SPIN * ROUNDS
    assert expected <= reading.values["instructions"] < expected * (1 + slack), reading


def assert_refused(reading, words):
    assert reading.values == {}
    assert words in reading.failures["instructions"]


def in_fork(function, /, *arguments, **keywords):
    """Call `function` in a child, which has one thread and may crash or change the process."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            # A collection of what earlier tests left could fall in a count, and cost millions.
            gc.freeze()
            try:
                outcome = None, function(*arguments, **keywords)
            except pytest.skip.Exception as skipped:
                outcome = "skip", skipped.msg
            except BaseException:
                outcome = "fail", traceback.format_exc()
            with open(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {status}"
    action, value = pickle.loads(data)
    return getattr(pytest, action)(value) if action else value


def isolated(test):
    @wraps(test)
    def wrapper(*arguments, **keywords):
        in_fork(test, *arguments, **keywords)

    return wrapper


def pinned():
    """This process's environment, as the measuring process would have it."""
    variables = os.environ | STEADY | ENGINE.pinned_variables()
    return {name: value for name, value in variables.items() if value is not None}


def python(code, *arguments, prefix=(), env=None, flags=()):
    """The output of a new interpreter."""
    command = [*prefix, sys.executable, *flags, "-W", "error", "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout
