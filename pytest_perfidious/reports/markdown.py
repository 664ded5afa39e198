"""A report that fits a pull request's comment."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Iterator, Sequence

from pytest_perfidious.gate.results import IMPROVED, OK, REGRESSED
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.wording import printable, some
from pytest_perfidious.reports import contents

#: GitHub refuses a comment of more than 65,536 characters.
MAX_CHARACTERS = 60_000
ROWS = 60
FAILURES = 10
_LONGEST_NAME = 200
_LONGEST_BLOCK = 4_000
_CUT = "Cut short to fit a comment. The HTML and JSON reports hold everything."


def render(reports: Sequence[Report]) -> str:
    """Failed environments come first, and each has an equal share of the room."""
    blocks = []
    for report in sorted(reports, key=lambda report: not report.failed):
        room = MAX_CHARACTERS // len(reports)
        for block in _blocks(report):
            room -= len(block) + 2
            if room < len(_CUT):
                blocks.append(_CUT)
                break
            blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    title = "Baselines" if report.saved else "Performance"
    yield f"### {'❌' if report.failed else '✅'} {title}: {report.tally}"
    against = f", against {_code(report.against)}" if report.against else ""
    yield _code(report.environment.title) + against
    yield from (_fenced(f"FAILED: {problem}") for problem in report.problems)
    quiet = []
    for table in contents.tables(report, ROWS):
        notable = [row for row in table.rows if table.headers[-1] == "status" and row[-1] != OK]
        rest = table.rows[len(notable) :]
        if notable:
            yield _table(contents.Table(table.headers, notable, 0 if rest else table.hidden))
        if rest:
            body = _table(contents.Table(table.headers, rest, table.hidden))
            quiet.append(
                _folded(table.headers[0], body, after=" of the other tests" if notable else "")
            )
    failed = contents.failures(report)
    for result in failed[:FAILURES]:
        yield _folded(result.key, _fenced(result.failure or ""), "Why ", " fails")
    if len(failed) > FAILURES:
        yield f"… and {len(failed) - FAILURES:,} more failures."
    remarks = [f"{some(keys)}: {text}" for text, keys in contents.remarks(report).items()]
    if notes := [*report.notices, *remarks]:
        yield _fenced("\n".join(notes))
    yield from quiet


def _table(table: contents.Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    lines = [
        line([_code(table.headers[0]), *table.headers[1:]]),
        line([":--", *(":--" if name == "status" else "--:" for name in table.headers[1:])]),
    ]
    for key, *cells in table.rows:
        notable = cells[-1] in (REGRESSED, IMPROVED)
        lines.append(line([_code(key), *cells[:-1], f"**{cells[-1]}**" if notable else cells[-1]]))
    if table.hidden:
        lines.append(f"\n… and {table.hidden:,} more.")
    return "\n".join(lines)


def _folded(name: str, body: str, before: str = "", after: str = "") -> str:
    summary = f"{before}<code>{html.escape(_shortened(name))}</code>{after}"
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _shortened(name: str) -> str:
    name, half = printable(name), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def _code(text: str) -> str:
    """In a code span, text is never markup, a link, a mention or an emoji."""
    text = _shortened(text)
    ticks = _ticks(text, 1)
    pad = " " if text != text.strip("` ") or not text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _fenced(text: str) -> str:
    if len(text) > _LONGEST_BLOCK:
        text = text[:_LONGEST_BLOCK] + "…"
    text = "\n".join(map(printable, text.split("\n")))
    fence = _ticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
