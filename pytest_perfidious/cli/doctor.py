"""`perfidious doctor`: what can count on this machine, what mends the rest, and how steadily."""

from __future__ import annotations

import argparse
import json
import textwrap
from collections.abc import Iterator
from contextlib import closing

from tabulate import tabulate

from pytest_perfidious.counters.catalogue import ENGINES, Catalogue, get_engine
from pytest_perfidious.counters.source import Count, Engine, Event
from pytest_perfidious.errors import NotCountedError, PerfidiousError

_WARM_UP_ROUNDS = 3
_ROUNDS = 10
_WIDTH = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if no engine can run here."


def run(options: argparse.Namespace) -> int:
    available = []
    for engine in map(get_engine, ENGINES):
        if obstacle := engine.unavailable():
            _say(f"{engine.name} engine", f"unavailable: {obstacle}")
        else:
            identity = ", ".join(f"{key}: {value}" for key, value in engine.identity().items())
            _say(f"{engine.name} engine", f"available ({identity})")
            available.append(engine)
    _say("software events", _software())
    _say("libpfm4", _libpfm())
    if not available:
        print("\nNo engine can run here, so no test can be measured.")
        return 1
    print(f"\nNoise, over {_ROUNDS} runs of one small workload in this process:\n")
    headers = ["event", "source", "least", "spread", "tolerance", ""]
    align = ["left", "left", "right", "right", "right", "left"]
    print(tabulate(list(_noise(available)), headers, colalign=align, disable_numparse=True))
    return 0


def _say(subject: str, state: str) -> None:
    label = f"{subject:17}"
    indent = " " * len(label)
    print(textwrap.fill(label + state, _WIDTH, subsequent_indent=indent, break_on_hyphens=False))


def _software() -> str:
    from pytest_perfidious.counters.perf import group, names

    refusal = group.refusal_of(names.known("context-switches"))
    if refusal is None:
        return "available"
    return (
        "clocks, faults and context-switches are available, through getrusage where need be; "
        f"cpu-migrations is not: {refusal.reason}"
    )


def _libpfm() -> str:
    from pytest_perfidious.counters.pmus import list_pmus

    try:
        present = [pmu.name for pmu in list_pmus() if pmu.is_present]
    except PerfidiousError as error:
        return f"{error} Only a CPU's own event names need it."
    return f"installed, with event names for {', '.join(present)}"


def _noise(engines: list[Engine]) -> Iterator[list[str]]:
    trials = [(engine, name) for engine in engines for name in ("instructions", "cycles")]
    for engine, name in [*trials, (engines[0], "task-clock")]:
        catalogue = Catalogue(engine)
        try:
            [event] = catalogue.resolve(name)
            counts = _count_rounds(catalogue, event)
        except PerfidiousError as error:
            yield [name, engine.name, "", "", "", textwrap.fill(str(error), _WIDTH // 3)]
            continue
        spread = (max(counts) - min(counts)) / (min(counts) or 1)
        yield [
            f"{name} (modelled)" if event.modelled else name,
            event.source,
            f"{min(counts):,} {event.units}".strip(),
            f"{spread:.2%}",
            f"{event.tolerance:.0%}",
            "steady" if spread <= event.tolerance else "too noisy",
        ]


def _count_rounds(catalogue: Catalogue, event: Event) -> list[Count]:
    counts = []
    with closing(catalogue.source(event.source).open([event])) as counter:
        for _ in range(_WARM_UP_ROUNDS + _ROUNDS):
            counter.reset()
            counter.enable()
            _workload()
            counter.disable()
            reading = counter.read()
            if reading.failures:
                raise NotCountedError(reading.failures[event.name])
            counts.append(reading.values[event.name])
    return counts[_WARM_UP_ROUNDS:]


def _workload() -> None:
    for first in range(10):
        records = [{"id": number, "name": str(number * 7919)} for number in range(first, 100)]
        sorted(json.loads(json.dumps(records)), key=lambda record: record["name"])
