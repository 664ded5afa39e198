"""`perfidious list`: every event, and what can really count it on this machine."""

from __future__ import annotations

import argparse
import shutil
import sys
import textwrap
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tabulate import tabulate

from pytest_perfidious.counters.catalogue import ENGINES, Catalogue, get_engine
from pytest_perfidious.counters.source import Engine, Event, Source
from pytest_perfidious.errors import CounterIOError, EventNotFoundError, SettingError
from pytest_perfidious.gate.wording import printable
from pytest_perfidious.sources.discovery import discover_sources

_LEAST_DESCRIPTION_WIDTH = 30


@dataclass
class _Row:
    description: str
    counted_by: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pattern",
        nargs="?",
        default="",
        metavar="PATTERN",
        help="a part of a name, with * and ? as wildcards; libpfm4's names are searched too",
    )


def run(options: argparse.Namespace) -> int:
    pattern = options.pattern.strip()
    rows: dict[str, _Row] = {}
    for source in _sources():
        unavailable = source.unavailable() if isinstance(source, Engine) else None
        for event in _matching(source, pattern):
            description = (
                f"{event.description} ({event.units})" if event.units else event.description
            )
            row = rows.setdefault(event.name, _Row(description.strip()))
            if obstacle := unavailable or source.obstacle(event):
                row.obstacles.append(f"{source.name}: {obstacle}")
            else:
                row.counted_by.append(source.name + (" (modelled)" if event.modelled else ""))
    if not rows:
        raise EventNotFoundError(f"no event matches {pattern!r}")
    _print(rows)
    return 0


def _sources() -> list[Source]:
    engines = [get_engine(name) for name in ENGINES]
    try:
        custom = discover_sources()
    except SettingError as error:
        print(f"perfidious: custom events are left out: {error}", file=sys.stderr)
        custom = []
    _, *others = Catalogue(engines[0], custom).sources()
    return [*engines, *others]


def _matching(source: Source, pattern: str) -> list[Event]:
    def matches(name: str) -> bool:
        return fnmatchcase(name.lower(), f"*{pattern.lower()}*")

    events = [event for event in source.events() if matches(event.name)]
    if pattern:
        # The pattern may be an alias, or a name that no list holds, such as a raw event.
        names = [pattern]
        if source.name == "hardware":
            from pytest_perfidious.counters.perf import libpfm

            with suppress(CounterIOError):
                names += filter(matches, libpfm.core_event_names())
        for name in names:
            with suppress(EventNotFoundError):
                events += filter(None, [source.find(name)])
    return list(dict.fromkeys(events))


def _print(rows: dict[str, _Row]) -> None:
    """What can be counted comes first. The others refer to notes that say why not."""
    notes: dict[str, int] = {}
    table = []
    for name, row in sorted(rows.items(), key=lambda item: not item[1].counted_by):
        counted_by = ", ".join(row.counted_by)
        if not counted_by:
            marks = [f"[{notes.setdefault(text, len(notes) + 1)}]" for text in row.obstacles]
            counted_by = f"no {''.join(marks)}"
        table.append([printable(text) for text in (name, counted_by, row.description)])
    width = shutil.get_terminal_size().columns
    headers = ["event", "counted here by", "description"]
    taken = sum(max(len(line[column]) for line in [headers, *table]) + 4 for column in (0, 1))
    for line in table:
        line[2] = textwrap.fill(line[2], max(width - taken, _LEAST_DESCRIPTION_WIDTH))
    print(tabulate(table, headers, disable_numparse=True))
    for text, number in notes.items():
        note = printable(f"[{number}] {' '.join(text.split())}")
        print(f"\n{textwrap.fill(note, width, break_on_hyphens=False)}")
