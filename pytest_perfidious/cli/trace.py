"""`perfidious trace print`, `summary` and `convert`."""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from pytest_perfidious.counters.source import Count
from pytest_perfidious.errors import FileFormatError, SettingError
from pytest_perfidious.gate.wording import plural, printable
from pytest_perfidious.reports import json_report
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.export import check_name, write_records
from pytest_perfidious.trace.layout import lay_out
from pytest_perfidious.trace.names import Names
from pytest_perfidious.trace.reader import Cursor, Reader
from pytest_perfidious.trace.state import State

KINDS = "definitions", "events", "snapshots", "statistics"
#: Seconds of work before a progress bar appears.
PROGRESS_DELAY = 1.0
_RECORDS_PER_UPDATE = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    printer = actions.add_parser("print", help="print the records, one to a line")
    printer.add_argument("trace", type=Path, metavar="NAME.otf")
    printer.add_argument("--kind", choices=KINDS, action="append", help="only these records")
    printer.add_argument("--limit", type=_whole, metavar="N", help="stop after N records")
    printer.add_argument(
        "--from",
        dest="start",
        type=_whole,
        metavar="TICKS",
        help="print the last snapshot by this time, and the events after it",
    )
    printer.set_defaults(action=_print)

    summary = actions.add_parser("summary", help="time by function, and each counter's range")
    summary.add_argument("trace", type=Path, metavar="NAME.otf")
    summary.add_argument("--limit", type=_whole, default=30, metavar="N", help="show N functions")
    summary.set_defaults(action=_summary)

    convert = actions.add_parser("convert", help="write a trace or a JSON report as another trace")
    convert.add_argument("trace", type=Path, metavar="FROM", help="NAME.otf, or a --perf-json file")
    convert.add_argument("to", type=Path, metavar="TO", help="NAME.otf, NAME.otf.z or NAME.json")
    convert.set_defaults(action=_convert)


def run(options: argparse.Namespace) -> int:
    options.action(options)
    return 0


def _whole(text: str) -> int:
    if not text.isdecimal() or int(text) > sys.maxsize:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number below 2**63")
    return int(text)


def _open(path: Path) -> Reader:
    if path.suffix == ".json":
        raise SettingError(
            f"{path} is not an OTF trace. Perfetto opens Trace Event JSON, and "
            "`perfidious trace convert` makes a trace of a JSON report."
        )
    return Reader(path)


def _with_progress(cursor: Cursor[r.Timed], hidden: bool = False) -> Iterator[r.Timed]:
    """The bar is drawn only on a terminal."""
    total = cursor.byte_progress().maximum
    style: dict[str, Any] = {"unit": "B", "unit_scale": True, "leave": False}
    with tqdm(total=total, delay=PROGRESS_DELAY, disable=hidden or None, **style) as bar:
        for count, record in enumerate(cursor):
            if not count % _RECORDS_PER_UPDATE:
                bar.update(cursor.byte_progress().current - bar.n)
            yield record


def _print(options: argparse.Namespace) -> None:
    if options.kind and options.start is not None:
        raise SettingError("--from prints a snapshot and events: leave out --kind")
    with _open(options.trace) as reader:
        definitions = list(reader.definitions())
        # On a terminal, the records themselves show the progress.
        hidden = sys.stdout.isatty()
        records: Iterable[r.Record]
        if options.start is None:
            records = chain.from_iterable(
                _with_progress(getattr(reader, kind)(), hidden)
                for kind in KINDS
                if kind in (options.kind or KINDS)
            )
        else:
            state, events = reader.from_snapshot(options.start)
            records = chain(state, _with_progress(events, hidden))
        names = Names(definitions)
        for record in islice(records, options.limit):
            print(printable(_describe(record, names)))


def _describe(record: r.Record, names: Names) -> str:
    fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    place = ""
    if isinstance(record, r.Timed):
        place = f"{fields.pop('time'):>12}  {names.process(fields.pop('process')).name}  "
    if fields.get("function"):
        fields["function"] = names.function(fields["function"]).name
    if isinstance(record, r.CounterValue | r.CounterSnapshot):
        counter = names.counter(record.counter)
        fields.update(counter=counter.name, value=counter.decode(record.value))
    if not fields.get("source"):
        fields.pop("source", None)
    values = (f"{name}={value!r}" for name, value in fields.items())
    return " ".join([place + type(record).__name__, *values])


def _summary(options: argparse.Namespace) -> None:
    with _open(options.trace) as reader:
        definitions = list(reader.definitions())
        names, state = Names(definitions), State(definitions)
        counters: dict[int, tuple[int, Count, Count]] = {}
        count = first = last = 0
        events = reader.events()
        for count, event in enumerate(_with_progress(events), 1):
            state.follow(event)
            first, last = event.time if count == 1 else first, event.time
            if isinstance(event, r.CounterValue):
                value = names.counter(event.counter).decode(event.value)
                seen, least, most = counters.get(event.counter, (0, value, value))
                counters[event.counter] = seen + 1, min(least, value), max(most, value)
    milliseconds = 1000 / names.ticks_per_second
    print(
        f"{plural(count, 'event')} in {plural(len(reader.streams), 'stream')}, "
        f"over {(last - first) * milliseconds:,.3f} ms"
    )
    _say_passed_over(events.passed_over)
    costs = [cost for cost in state.statistics(last) if isinstance(cost, r.FunctionSummary)]
    costs.sort(key=lambda cost: -cost.inclusive)
    rows = [
        (
            names.function(cost.function).name,
            names.process(cost.process).name,
            f"{cost.calls:,}",
            f"{cost.inclusive * milliseconds:,.3f}",
            f"{cost.exclusive * milliseconds:,.3f}",
        )
        for cost in costs[: options.limit]
    ]
    _table(("function", "process", "calls", "total ms", "own ms"), rows)
    if len(costs) > len(rows):
        print(f"and {len(costs) - len(rows):,} more: raise --limit to see them")
    _table(
        ("counter", "unit", "values", "least", "most"),
        [
            (names.counter(id).name, names.counter(id).unit, *(f"{n:,}" for n in numbers))
            for id, numbers in sorted(counters.items())
        ],
    )


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        cells = [[printable(cell) for cell in row] for row in rows]
        alignment = "left", "left", "right", "right", "right"
        print(f"\n{tabulate(cells, headers, colalign=alignment, disable_numparse=True)}")


def _say_passed_over(count: int) -> None:
    if count:
        print(f"Left out: {plural(count, 'record')} of other kinds, such as messages.")


def _convert(options: argparse.Namespace) -> None:
    check_name(options.to)
    if options.trace.suffix == ".json":
        _convert_report(options.trace, options.to)
        return
    with Reader(options.trace) as reader:
        defined = reader.definitions()
        definitions = list(defined)
        if options.to.suffix != ".json" and r.TimeRange not in map(type, definitions):
            definitions.append(r.TimeRange(0, *reader.time_range()))
        events = reader.events()
        write_records(options.to, definitions, _with_progress(events))
    _say_passed_over(defined.passed_over + events.passed_over)


def _convert_report(report: Path, to: Path) -> None:
    results = json_report.read(report).results
    if to.exists() and to.samefile(report):
        raise SettingError(f"the trace would replace the report {report}: give it another name")
    try:
        records = lay_out(results)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FileFormatError(f"{report}: a timeline in it is damaged ({error!r})") from None
    write_records(to, *records)
