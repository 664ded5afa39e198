"""A suite whose counts are given, not measured, taken through the gate as the plugin would."""

import json

from pytest_perfidious.counters.source import Event
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.entries import key_of
from pytest_perfidious.gate.environment import Environment, Machine
from pytest_perfidious.gate.runs import Run, conclude
from pytest_perfidious.gate.store import save
from pytest_perfidious.gate.verdicts import Rules, Subject, judge
from pytest_perfidious.measuring.results import Measurement
from pytest_perfidious.reports import json_report, write

INSTRUCTIONS = Event("instructions", "emulated", floor=200)
CYCLES = Event("cycles", "emulated", modelled=True, tolerance=0.03)
CLOCK = Event("task-clock", "software", units="ns", noisy=True, tolerance=0.2)
EVENTS = {event.name: event for event in (INSTRUCTIONS, CYCLES, CLOCK)}

HERE = Environment({"engine": "emulated", "python": "CPython 3.12.1", "architecture": "x86_64"})
ELSEWHERE = Environment({**HERE.facts, "python": "CPython 3.13.0"})
MACHINE = Machine({"attrs": "21.4.0"}, "avx2 sse2")

FILE = "tests/test_a.py"
A, B, C = (f"{FILE}::test_{name}" for name in "abc")
HUNG = Measurement(failures={"instructions": "it hung"})
AWKWARD = [
    "<img src=x onerror=alert(1)>",
    "</script><script>document.title='broken'</script><!--",
    "a|b\\|c `d` ``e`` **f** [g](h) @i #1 :tada: &amp;",
    "'; $(echo) \" % %0A, ::",
    "line\nbreak\r\x1b[31m\x00",
    "é 漢 \udc80",
]


def profile(own):
    return {"profile": {"functions": [[-1, "test", 1, 1000, "a"], [0, "parse", 7, own, "b"]]}}


def measurement(counts, **fields):
    """From a count or samples of instructions, or a dict of either by event."""
    if isinstance(counts, Measurement):
        return counts
    by_event = counts if isinstance(counts, dict) else {"instructions": counts}
    samples = {name: c if isinstance(c, tuple) else (c,) * 3 for name, c in by_event.items()}
    return Measurement(samples, **fields)


class Suite:
    def __init__(self, root):
        self.root, self.folder = root, root / "baselines"
        (root / "tests").mkdir(parents=True, exist_ok=True)
        (root / FILE).touch()

    def judge(self, tests, *, environment=HERE, machine=MACHINE, run=None, marker=None, **rules):
        """`tests` gives the counts of each node id, or of each pair of id and region."""
        rules = Rules(machine=machine if callable(machine) else lambda: machine, **rules)
        baselines = Baselines(self.folder, environment)
        results, collected = [], {}
        for test, counts in tests.items():
            node_id, region = test if isinstance(test, tuple) else (test, None)
            file, measured = node_id.partition("::")[0], measurement(counts)
            events = [EVENTS[name] for name in (*measured.samples, *measured.failures)]
            subject = Subject(node_id, file, events, region, **(marker or {}))
            entry = baselines.entry(file, key_of(node_id, region))
            if not measured.samples:
                entry = baselines.any_entry(file, node_id)
            results.append(judge(subject, measured, entry, rules))
            collected.setdefault(file, set()).add(node_id)
        ids = {result.node_id for result in results}
        facts = {"collected": collected, "marked": ids, "passed": ids, **(run or {})}
        return conclude(results, Run(self.root, **facts), baselines, rules)

    def save(self, tests, prune=False, **options):
        return save(self.judge(tests, saving=True, prune=prune, **options), self.folder, prune)

    def report(self, name, tests, **options):
        write(self.root / name, json_report.render(self.judge(tests, **options)))
        return name

    def path(self, environment=HERE, suffix=".json"):
        return self.folder / environment.folder / (FILE + suffix)

    def entries(self, environment=HERE):
        return json.loads(self.path(environment).read_bytes())["tests"]

    def counts(self, environment=HERE):
        return {key: e["counts"]["instructions"] for key, e in self.entries(environment).items()}

    def edit(self, key, **fields):
        data = json.loads(self.path().read_bytes())
        data["tests"][key].update(fields)
        self.path().write_text(json.dumps(data))

    def files(self):
        return {
            path: (path.read_bytes(), path.stat().st_mtime_ns)
            for path in self.folder.rglob("*.json")
        }
