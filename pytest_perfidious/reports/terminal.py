"""The summary at the end of a run: a table for each event, worst first."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_perfidious.gate.results import (
    IMPROVED,
    NOT_MEASURED,
    REGRESSED,
    UNSTEADY,
    Figure,
    Result,
)
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.wording import change, label, number, printable, some

#: The rows of a short summary, shared between its tables.
ROWS = 20
REMARKS = 5
_NARROWEST_NAME = 16
_RED, _GREEN, _YELLOW, _BOLD = "31", "32", "33", "1"
_COLOURS = {REGRESSED: _RED, NOT_MEASURED: _YELLOW, UNSTEADY: _YELLOW, IMPROVED: _GREEN}

#: A line's text and its colour.
_Line = tuple[str, str | None]


def summary(
    report: Report, *, colour: bool = False, everything: bool = False, width: int = 80
) -> list[str]:
    """The lines to write. Only a command, which must survive pasting, is wider than `width`."""
    lines = [*_tables(report, everything, width), *_messages(report, everything, width)]
    return [f"\x1b[{code}m{text}\x1b[0m" if colour and code else text for text, code in lines]


def _tables(report: Report, everything: bool, width: int) -> Iterator[_Line]:
    by_event: dict[str, list[tuple[Result, Figure]]] = defaultdict(list)
    for result in report.results:
        for figure in result.figures:
            by_event[figure.event.name].append((result, figure))
    most = None if everything else max(ROWS // max(len(by_event), 1), 3)
    for pairs in by_event.values():
        pairs.sort(key=lambda pair: (pair[1].badness, -pair[1].value, pair[0].key))
        shown = pairs[:most]
        rows = [
            (r.key, number(f.baseline), number(f.value), change(f.value, f.baseline), f.status)
            for r, f in shown
        ]
        headers = (label(pairs[0][1].event), "baseline", "count", "change", "status")
        heading, rule, *body = _table(headers, rows, width)
        yield from [(heading, _BOLD), (rule, None)]
        yield from zip(body, (_COLOURS.get(figure.status) for _, figure in shown), strict=True)
        if len(shown) < len(pairs):
            yield f"... and {len(pairs) - len(shown):,} more (-v shows them all)", None
        yield "", None


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """The first column is a test's key, which gives way so that the figures fit."""
    from tabulate import tabulate

    # tabulate keeps two spaces between columns, and pads each header by two.
    taken = sum(
        2 + max(len(header) + 2, *(len(row[column]) for row in rows))
        for column, header in enumerate(headers)
        if column
    )
    room = max(width - taken, _NARROWEST_NAME)
    return tabulate(
        [(_shorten(printable(key), room), *figures) for key, *figures in rows],
        [printable(header) for header in headers],
        colalign=["left", *("left" if name == "status" else "right" for name in headers[1:])],
        disable_numparse=True,
    ).split("\n")


def _shorten(key: str, room: int) -> str:
    """Give up the path first, then the middle of the name."""
    if len(key) <= room:
        return key
    name = key.partition("::")[2] or key
    if len(name) <= room:
        return name
    head = (room - 3) // 2
    return f"{name[:head]}...{name[head + 3 - room :]}"


def _messages(report: Report, everything: bool, width: int) -> Iterator[_Line]:
    remarks = list(remarks_on(report).items())
    for text, keys in remarks[: None if everything else REMARKS]:
        yield from _wrap(f"{some(keys, len(keys) if everything else 2)}: {text}", width, _YELLOW)
    if not everything and len(remarks) > REMARKS:
        yield f"... and {len(remarks) - REMARKS:,} more remarks (-v shows them all)", None
    for notice in report.notices:
        yield from _wrap(notice, width, None)
    for problem in report.problems:
        yield from _wrap(f"FAILED: {problem}", width, _RED)
    against = f" against {report.against}" if report.against else ""
    tally = f"{report.tally}{against} ({report.environment.title})"
    yield from _wrap(tally, width, _RED if report.failed else _GREEN)


def remarks_on(report: Report) -> dict[str, list[str]]:
    """Each reason and piece of advice once, with the tests that it is about, worst first."""
    remarks: dict[str, list[str]] = defaultdict(list)
    remarked = (result for result in report.results if result.reason or result.advice)
    for result in sorted(remarked, key=lambda result: result.badness):
        if result.reason:
            prefix = "not measured: " if result.status == NOT_MEASURED else ""
            remarks[prefix + result.reason].append(result.key)
        for advice in result.advice:
            remarks[advice].append(result.key)
    return remarks


def _wrap(text: str, width: int, colour: str | None) -> Iterator[_Line]:
    for line in map(printable, text.split("\n")):
        # An indented line is a command or an item of a list.
        if line.startswith("  "):
            yield line, colour
        else:
            parts = textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
            yield from ((part, colour) for part in parts)
