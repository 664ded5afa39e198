"""How figures and users' text are spelled, the same in every message and report."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice

from pytest_perfidious.counters.source import Count, Event


def number(value: Count | None) -> str:
    if value is None:
        return ""
    return f"{round(value):,}" if value == int(value) or abs(value) >= 1e5 else f"{value:,.6g}"


def change(value: Count, baseline: Count | None) -> str:
    """The change as a percentage, or as a count where the baseline is zero."""
    if baseline is None:
        return ""
    if value == baseline:
        return "0%"
    if baseline == 0:
        return f"{'+' if value > 0 else ''}{number(value)}"
    return f"{(value - baseline) / abs(baseline):+,.2%}"


def label(event: Event) -> str:
    remarks = [event.units] if event.units else []
    remarks += ["modelled"] if event.modelled else []
    return f"{event.name} ({', '.join(remarks)})" if remarks else event.name


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def some(names: Collection[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(map(printable, islice(names, most)))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
