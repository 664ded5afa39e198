"""Reports and traces to test with."""

import random
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

from pytest_perfidious.counters.source import Event
from pytest_perfidious.gate.environment import Environment
from pytest_perfidious.gate.results import Figure, Result
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.trace import Reader
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.writer import write_otf

KINDS = "definitions", "events", "snapshots", "statistics"
AWKWARD = [
    't.py::test["quoted" text]',
    "t.py::test[back\\slash\\n, 100%, %41 and %22]",
    "t.py::test[é 日本 🐍]",
    "t.py::test[new\nline\ttab\x00nul]",
    "t.py::test[<b>&$x_{1}^#;</b>]",
    "t.py::test[\udcff]",
    "t.py::test[" + "long " * 500 + "]",
]

needs_otf_tools = pytest.mark.skipif(
    not shutil.which("otfprint"), reason="otfprint is not installed (Debian: otf-trace)"
)


def tool(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert "error" not in done.stderr.lower()
    return done.stdout


def timeline(start, end, entities=(), **series):
    """`entities` are (id, parent, label, start, end); `series` are the samples of deltas."""
    keys = "id", "parent", "label", "start", "end"
    shape = {"units": "", "modelled": False, "absolute": False, "interpolation": "step"}
    return {
        "start": start,
        "end": end,
        "period": 10,
        "series": {name: {**shape, "samples": samples} for name, samples in series.items()},
        "entities": [{"source": "db", **dict(zip(keys, e, strict=True))} for e in entities],
        "dropped_entities": 0,
        "failures": {},
    }


def result(node_id, recorded, counts, region=None, worker=None):
    events = {
        "cycles": Event("cycles", "emulated", modelled=True),
        "peak": Event("peak", "allocations", absolute=True),
    }
    figures = tuple(
        Figure(events.get(name, Event(name, "emulated")), "new", value, (value,))
        for name, value in counts.items()
    )
    status = "new" if counts else "not-measured"
    details = {"timeline": recorded} if recorded else {}
    return Result(node_id, "t.py", region, status, figures, details=details, worker=worker)


def report(*results):
    return Report(Environment({"engine": "emulated"}), results)


def read_all(path, **options):
    with Reader(path, **options) as reader:
        return {kind: list(getattr(reader, kind)()) for kind in KINDS}


def calls(path, count=300, processes=3, seed=0):
    """Write a trace of random nested calls and counter values, and return its events."""
    rng = random.Random(seed)
    events, time = [], 0
    stacks = {process: [] for process in range(1, processes + 1)}
    for _ in range(count):
        time += rng.choice([0, 1, 7, 300])
        process = rng.randint(1, processes)
        choice = rng.random()
        if choice < 0.2:
            events.append(r.CounterValue(time, process, 1, rng.getrandbits(64)))
        elif choice < 0.6 and stacks[process]:
            events.append(r.Leave(time, process, stacks[process].pop()))
        else:
            stacks[process].append(rng.randint(1, 5))
            events.append(r.Enter(time, process, stacks[process][-1]))
    events += [r.Leave(time, p, f) for p, stack in stacks.items() for f in reversed(stack)]
    events.sort(key=lambda event: (event.time, event.process))
    definitions = [
        r.TimerResolution(0, 1000),
        r.TimeRange(0, 0, time),
        r.FunctionGroup(0, 1, "all"),
        r.CounterDefinition(0, 1, 0, "level", r.ABSOLUTE, "items"),
        *(r.Process(0, process, f"p{process}") for process in stacks),
        *(r.Function(0, id, 1, f"f{id}") for id in range(1, 6)),
    ]
    write_otf(path, definitions, events)
    return events


def counts_by_otfprint(path):
    """By test or region, from the comment that follows its Enter."""
    names, entered, counts = {}, {}, {}
    for line in tool("otfprint", path.name, cwd=path.parent).split("\n"):
        if found := re.search(r'\tDefFunction: stream 0, function (\d+), name "(.*)"', line):
            names[found[1]] = unquote(found[2], errors="surrogatepass")
        elif found := re.search(r"\t\d+ Enter: function (\d+), process (\d+)", line):
            entered[found[2]] = names[found[1]]
        elif found := re.search(r'EventComment: process (\d+), comment "counts (.*)"', line):
            pairs = (pair.split("=") for pair in found[2].split())
            counts[entered[found[1]]] = {name: float(value) for name, value in pairs}
    return counts


def counts_by_otfprofile(path, counter):
    """It gives each function's time, and a counter's rate over that time, to nine digits."""
    tool("otfprofile", "-i", path.name, "--csv", "--notex", cwd=path.parent)
    text = (path.parent / "result.csv").read_text(encoding="utf-8")
    seconds = dict(re.findall(r"^FUNCTION;[^;]*;(.*);\d+;[^;]*;([\d.e+-]+)$", text, re.M))
    rates = re.findall(rf"^COUNTER;[^;]*;(.*);{re.escape(counter)};[^;]*;([\d.e+-]+)$", text, re.M)
    return {
        unquote(name, errors="surrogatepass"): round(float(rate) * float(seconds[name]))
        for name, rate in rates
    }
