"""The paragraphs of a failure: what moved, and by how much."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_perfidious.gate.entries import Entry
from pytest_perfidious.gate.results import Figure
from pytest_perfidious.gate.wording import change, label, number


def moved(figure: Figure, against: str | None) -> str:
    assert figure.baseline is not None
    value, baseline = figure.value, figure.baseline
    worse = value > baseline
    bound = baseline + (figure.allowed if worse else -figure.allowed)
    if isinstance(value, int) and isinstance(baseline, int):
        bound = baseline + int(bound - baseline)
    widened = ", widened by the test's own spread" if figure.widened else ""
    percent = change(value, baseline)
    verb, strictly = ("regressed", "") if worse else ("improved", ", which fails a strict run")
    rows = [
        ("baseline", number(baseline), f"in {against}" if against else ""),
        ("count", number(value), _sampled(figure)),
        ("change", f"{'+' if worse else ''}{number(value - baseline)}", percent),
        (
            "limit",
            number(bound),
            change(baseline + (1 if worse else -1) * figure.allowed, baseline) + widened,
        ),
    ]
    return _table(f"{label(figure.event)} {verb} by {percent.lstrip('+-')}{strictly}", rows)


def over_limit(figure: Figure) -> str:
    value = min(figure.samples)
    rows = [("count", number(value), _sampled(figure)), ("limit", number(figure.limit), "")]
    if figure.baseline is not None:
        rows.insert(0, ("baseline", number(figure.baseline), ""))
    excess = change(value, figure.limit).lstrip("+")
    table = _table(f"{label(figure.event)} is over its limit by {excess}", rows)
    return f"{table}\nNo save accepts this: do less work, or raise `limit` in the test's marker."


def unsteady(figure: Figure) -> str:
    return (
        f"{label(figure.event)} is unsteady, which fails a strict run: of {number(figure.value)}, "
        f"only a change over {number(round(figure.allowed))} would be caught.\n"
        "Take clocks, races and randomness out of the test and save again, or give it a wider "
        "`tolerance`."
    )


def no_baseline(figure: Figure, entry: Entry | None) -> str:
    why = f"the entry has only {', '.join(entry.counts)}" if entry else "the run is strict"
    return f"{label(figure.event)} counted {number(figure.value)} but has no baseline, and {why}"


def _sampled(figure: Figure) -> str:
    count = len(figure.samples)
    return f"the least of {count} samples" if count > 1 else ""


def _table(heading: str, rows: Sequence[tuple[str, str, str]]) -> str:
    width = max(len(figure) for _, figure, _ in rows)
    lines = [f"  {name:9} {figure:>{width}}  {remark}".rstrip() for name, figure, remark in rows]
    return "\n".join([heading, *lines])
