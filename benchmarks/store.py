"""The baselines and reports at scale, and under fire.

    python benchmarks/store.py          times save, compare, accept and each report
    python benchmarks/store.py --kills  kills 200 saves at random moments, and checks every file

Counts are made up: no test is measured. Commands are timed as whole processes.
"""

import argparse
import json
import multiprocessing
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from pytest_perfidious.counters.source import Event
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.environment import Environment
from pytest_perfidious.gate.runs import Run, conclude
from pytest_perfidious.gate.store import save
from pytest_perfidious.gate.verdicts import Rules, Subject, judge
from pytest_perfidious.measuring.results import Measurement
from pytest_perfidious.reports import html, json_report, markdown, terminal, write

ENVIRONMENT = Environment.current("emulated", {})
EVENTS = [Event("instructions", "emulated")]


def measured(entries, count_of, samples=3, per_file=100):
    pairs = []
    for number in range(entries):
        file = f"tests/test_{number // per_file}.py"
        subject = Subject(f"{file}::test_something[{number}]", file, EVENTS)
        pairs.append((subject, Measurement({"instructions": (count_of(number),) * samples})))
    return pairs


def gate(root, pairs, saving):
    """All that the plugin asks of the gate in a run."""
    baselines, rules = Baselines(root / "baselines", ENVIRONMENT), Rules(saving=saving)
    results = [judge(s, m, baselines.entry(s.file, s.key), rules) for s, m in pairs]
    collected = {}
    for subject, _ in pairs:
        collected.setdefault(subject.file, []).append(subject.node_id)
    ids = {subject.node_id for subject, _ in pairs}
    return conclude(results, Run(root, collected, ids, ids), baselines, rules)


def timings(root, entries):
    seconds = {}

    def timed(name, action):
        start = time.perf_counter()
        result = action()
        seconds[name] = time.perf_counter() - start
        return result

    def command(*arguments, status=0):
        line = [sys.executable, "-m", "pytest_perfidious", *arguments]
        done = timed(
            f"perfidious {' '.join(arguments)}",
            lambda: subprocess.run(line, cwd=root, stdout=subprocess.DEVNULL),
        )
        assert done.returncode == status, line

    folder = root / "baselines"
    before = measured(entries, lambda n: 100_000 + n)
    after = measured(entries, lambda n: 100_000 + n + (5_000 if n % 100 == 0 else n % 7), samples=1)
    first = timed("first save", lambda: save(gate(root, before, True), folder))
    write(root / "old.json", json_report.render(first))
    del first
    timed("unchanged save", lambda: save(gate(root, before, True), folder))
    report = timed("judge, 1% regressed", lambda: gate(root, after, False))
    timed("terminal summary", lambda: terminal.summary(report))
    timed("terminal summary, -v", lambda: terminal.summary(report, everything=True))
    timed("JSON report", lambda: write(root / "new.json", json_report.render(report)))
    timed("Markdown report", lambda: write(root / "new.md", markdown.render([report])))
    timed("HTML report", lambda: write(root / "new.html", html.render([report])))
    shutil.copytree(folder, root / "old")
    command("show", "baselines")
    command("show", "new.json", "--html", "page.html")
    command("compare", "old.json", "new.json", status=1)
    command("accept", "new.json")
    command("accept", "new.json", "--baselines", "empty")
    command("compare", "old", "baselines", status=1)

    floor = "floor: json.loads and dumps of the report"
    text = (root / "new.json").read_bytes()
    timed(floor, lambda: json.dumps(json.loads(text)))
    rows = [(name, taken, taken / seconds[floor]) for name, taken in seconds.items()]
    print(tabulate(rows, [f"{entries:,} entries", "seconds", "x floor"], floatfmt=".2f"))


def in_small_files(entries, count):
    """Many files, so that much of a save's time goes in writing them."""
    return measured(entries, lambda _: count, per_file=10)


def save_generation(root, entries, generation, ready):
    """Each generation's counts are equal, and beyond the tolerance of every other's."""
    report = gate(root, in_small_files(entries, int(1e6 * 1.02**generation)), True)
    report.machine()
    ready.send(None)
    save(report, root / "baselines")
    ready.send(None)


def start_save(root, entries, generation):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(
        target=save_generation, args=(root, entries, generation, theirs)
    )
    process.start()
    theirs.close()
    ours.recv()
    return process, ours


def generations(root, entries):
    """The count in each file, read without our code. Raises unless every file is whole."""
    documents = {path: json.loads(path.read_bytes()) for path in root.rglob("*.json")}
    tables = [data["tests"] for path, data in documents.items() if path.name.endswith(".py.json")]
    assert sum(map(len, tables)) == entries
    counts = []
    for table in tables:
        [count] = {entry["counts"]["instructions"] for entry in table.values()}
        assert all(entry["note"] == "by hand" for entry in table.values())
        counts.append(count)
    return counts


def kills(root, entries, wanted):
    first = gate(root, in_small_files(entries, 1_000), True)
    save(first, root / "baselines", note="by hand")
    process, pipe = start_save(root, entries, 0)
    start = time.perf_counter()
    pipe.recv()
    longest = time.perf_counter() - start
    process.join()

    chance, killed, partway, generation = random.Random(0), 0, 0, 0
    while killed < wanted:
        generation += 1
        process, pipe = start_save(root, entries, generation)
        if not pipe.poll(chance.uniform(0, longest)):
            process.kill()
        process.join()
        counts = generations(root, entries)
        if process.exitcode:
            killed += 1
            partway += 0 < counts.count(int(1e6 * 1.02**generation)) < len(counts)

    process, pipe = start_save(root, entries, generation + 1)
    process.join()
    assert process.exitcode == 0 and len(set(generations(root, entries))) == 1
    print(f"{killed} saves killed, {partway} of them between their first file and their last.")
    print(f"Every file was whole after each, with all {entries:,} entries and their notes.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--entries", type=int, help="default: 50,000, or 500 with --kills")
    parser.add_argument("--kills", type=int, nargs="?", const=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.kills:
            kills(Path(folder), options.entries or 500, options.kills)
        else:
            timings(Path(folder), options.entries or 50_000)


if __name__ == "__main__":
    main()
