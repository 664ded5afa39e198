"""What the reports for people say, apart from how each one lays it out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_perfidious.counters.derived import PARTS, derived
from pytest_perfidious.gate.results import NOT_MEASURED, RANK, Figure, Result
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.wording import change, label, number

_FEWEST_ROWS = 3
#: More ratios than this, side by side, leave no room for a test's name.
_RATIOS_PER_TABLE = 2


@dataclass(frozen=True)
class Table:
    """Cells as text. The first column is a test's key."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: How many milder rows were left out.
    hidden: int


def headline(report: Report) -> str:
    against = f" against {report.against}" if report.against else ""
    return f"{report.tally}{against} ({report.environment.title})"


def failures(report: Report) -> list[Result]:
    return sorted((result for result in report.results if result.fails), key=lambda r: r.badness)


def tables(report: Report, rows: int | None) -> list[Table]:
    """One for each event, then the ratios; worst first, and about `rows` long in all."""
    by_event: dict[str, list[tuple[Result, Figure]]] = defaultdict(list)
    for result in report.results:
        for figure in result.figures:
            by_event[figure.event.name].append((result, figure))
    names = [name for name, parts in PARTS.items() if all(part in by_event for part in parts)]
    groups = [names[i : i + _RATIOS_PER_TABLE] for i in range(0, len(names), _RATIOS_PER_TABLE)]
    most = rows and max(rows // (len(by_event) + len(groups) or 1), _FEWEST_ROWS)
    for pairs in by_event.values():
        pairs.sort(key=lambda pair: (pair[1].badness, -pair[1].value, pair[0].key))
    worst_first = sorted(by_event.values(), key=lambda pairs: RANK[pairs[0][1].status])
    found = [_counts(pairs, most) for pairs in worst_first]
    for group in groups:
        parts = {part for name in group for part in PARTS[name]}
        results = {r.key: r for name in by_event if name in parts for r, _ in by_event[name]}
        found += _ratios(group, list(results.values()), most)
    return found


def ratios(result: Result) -> dict[str, tuple[str, str]]:
    """Figures such as IPC, each with its label and its value."""
    modelled = {figure.event.name for figure in result.figures if figure.event.modelled}
    return {
        name: (
            name if modelled.isdisjoint(PARTS[name]) else f"{name} (modelled)",
            f"{ratio:.2%}" if name.endswith("-rate") else f"{ratio:.2f}",
        )
        for name, ratio in derived({f.event.name: f.value for f in result.figures}).items()
    }


def remarks(report: Report) -> dict[str, list[str]]:
    """Each reason and piece of advice once, with the tests that it is about, worst first."""
    found: dict[str, list[str]] = defaultdict(list)
    remarked = (result for result in report.results if result.reason or result.advice)
    for result in sorted(remarked, key=lambda result: result.badness):
        if result.reason:
            prefix = "not measured: " if result.status == NOT_MEASURED else ""
            found[prefix + result.reason].append(result.key)
        for advice in result.advice:
            found[advice].append(result.key)
    return found


def _counts(pairs: Sequence[tuple[Result, Figure]], most: int | None) -> Table:
    shown, event = pairs[:most], label(pairs[0][1].event)
    hidden = len(pairs) - len(shown)
    if all(figure.baseline is None for _, figure in shown):
        rows = [(result.key, number(f.value), f.status) for result, f in shown]
        return Table((event, "count", "status"), rows, hidden)
    compared = [
        (result.key, number(f.baseline), number(f.value), change(f.value, f.baseline), f.status)
        for result, f in shown
    ]
    return Table((event, "baseline", "count", "change", "status"), compared, hidden)


def _ratios(names: Sequence[str], results: Sequence[Result], most: int | None) -> Iterator[Table]:
    shown = [(result.key, ratios(result)) for result in results[:most]]
    labels = {name: found[name][0] for name in names for _, found in shown if name in found}
    rows = [
        (key, *(found[name][1] if name in found else "" for name in labels))
        for key, found in shown
        if not labels.keys().isdisjoint(found)
    ]
    if rows:
        yield Table(("ratios", *labels.values()), rows, len(results) - len(shown))
