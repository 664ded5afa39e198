"""The summary at the end of a run: a table for each event, worst first."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from pytest_perfidious.gate.results import (
    IMPROVED,
    NOT_MEASURED,
    REGRESSED,
    UNSTEADY,
)
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.wording import printable, some
from pytest_perfidious.reports import contents

#: The rows of a short summary, shared between its tables.
ROWS = 20
REMARKS = 5
_NARROWEST_NAME = 16
_FOLDERS, _FILE = re.compile(r"^[^:]*/"), re.compile(r"^[^:]*::")
_RED, _GREEN, _YELLOW, _BOLD = "31", "32", "33", "1"
_COLOURS = {REGRESSED: _RED, NOT_MEASURED: _YELLOW, UNSTEADY: _YELLOW, IMPROVED: _GREEN}

#: A line's text and its colour.
_Line = tuple[str, str | None]


def summary(
    report: Report, *, colour: bool = False, everything: bool = False, width: int = 80
) -> list[str]:
    """The lines to write. Only a command, which must survive pasting, is wider than `width`."""
    lines = [*_tables(report, everything, width), *_messages(report, everything, width)]
    return _paint(lines, colour)


def failures(report: Report, *, colour: bool = False, everything: bool = False) -> list[str]:
    """Each failure under its test's name, for where there is no pytest to show them."""
    failed = contents.failures(report)
    lines: list[_Line] = []
    for result in failed[: None if everything else REMARKS]:
        lines.append((f"FAILED {printable(result.key)}", _RED))
        lines += [(printable(line), None) for line in f"{result.failure}\n".split("\n")]
    if not everything and len(failed) > REMARKS:
        lines += [(f"... and {len(failed) - REMARKS:,} more (-v shows them all)", None), ("", None)]
    return _paint(lines, colour)


def _paint(lines: Sequence[_Line], colour: bool) -> list[str]:
    return [f"\x1b[{code}m{text}\x1b[0m" if colour and code else text for text, code in lines]


def _tables(report: Report, everything: bool, width: int) -> Iterator[_Line]:
    tables = contents.tables(report, None if everything else ROWS)
    for table in tables:
        heading, rule, *body = _lay_out(table.headers, table.rows, width)
        yield from [(heading, _BOLD), (rule, None)]
        yield from (
            (line, _COLOURS.get(row[-1])) for line, row in zip(body, table.rows, strict=True)
        )
        if table.hidden:
            yield f"... and {table.hidden:,} more (-v shows them all)", None
        yield "", None


def _lay_out(headers: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """The first column is a test's key, which gives way so that the figures fit."""
    from tabulate import tabulate

    # tabulate keeps two spaces between columns, and pads each header by two.
    taken = sum(
        2 + max(len(header) + 2, *(len(row[column]) for row in rows))
        for column, header in enumerate(headers)
        if column
    )
    names = _shorten([printable(row[0]) for row in rows], max(width - taken, _NARROWEST_NAME))
    return tabulate(
        [(name, *row[1:]) for name, row in zip(names, rows, strict=True)],
        [printable(header) for header in headers],
        colalign=["left", *("left" if name == "status" else "right" for name in headers[1:])],
        disable_numparse=True,
    ).split("\n")


def _shorten(keys: list[str], room: int) -> list[str]:
    """All give up their folders, then their files if that confuses none, then their middles."""
    for needless in (_FOLDERS, _FILE):
        if max(map(len, keys)) <= room:
            return keys
        shorter = [needless.sub("", key) for key in keys]
        if len(set(shorter)) == len(keys):
            keys = shorter
    head = (room - 3) // 2
    return [key if len(key) <= room else f"{key[:head]}...{key[head + 3 - room :]}" for key in keys]


def _messages(report: Report, everything: bool, width: int) -> Iterator[_Line]:
    remarks = list(contents.remarks(report).items())
    for text, keys in remarks[: None if everything else REMARKS]:
        yield from _wrap(f"{some(keys, len(keys) if everything else 2)}: {text}", width, _YELLOW)
    if not everything and len(remarks) > REMARKS:
        yield f"... and {len(remarks) - REMARKS:,} more remarks (-v shows them all)", None
    for notice in report.notices:
        yield from _wrap(notice, width, None)
    for problem in report.problems:
        yield from _wrap(f"FAILED: {problem}", width, _RED)
    yield from _wrap(contents.headline(report), width, _RED if report.failed else _GREEN)


def _wrap(text: str, width: int, colour: str | None) -> Iterator[_Line]:
    for line in map(printable, text.split("\n")):
        # An indented line is a command or an item of a list.
        if line.startswith("  "):
            yield line, colour
        else:
            parts = textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
            yield from ((part, colour) for part in parts)
