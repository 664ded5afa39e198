"""One self-contained page. Its script draws only the rows and graphs that are looked at."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from pytest_perfidious import causes
from pytest_perfidious.causes.files import Activity
from pytest_perfidious.gate.results import STATUSES, Figure, Result
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.wording import change, label, number, printable
from pytest_perfidious.reports import contents

_BOX = attrgetter(
    "depth", "start", "own", "own_before", "total", "total_before", "calls", "calls_before"
)


def render(reports: Sequence[Report]) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    ordered = sorted(reports, key=lambda report: not report.failed)
    return templates.get_template("page.html").render(
        failed=any(report.failed for report in reports),
        sections=[(report, _tally(report), _data(report)) for report in ordered],
    )


def _tally(report: Report) -> dict[str, int]:
    counts = Counter(result.status for result in report.results)
    return {status: counts[status] for status in STATUSES if counts[status]}


def _data(report: Report) -> dict[str, Any]:
    """Rows are lists, which page.js names: keys would double the size of a large page."""
    events = report.events
    index = {name: position for position, name in enumerate(events)}
    # Most functions are in many tests' flame graphs, so each name is written once.
    functions: dict[str, int] = {}
    return {
        "events": [label(event) for event in events.values()],
        "buckets": causes.BUCKETS,
        "tests": [
            [
                printable(result.key),
                result.status,
                [_figure(figure, index[figure.event.name]) for figure in result.figures],
                _more(result, functions),
            ]
            for result in sorted(report.results, key=lambda result: (result.badness, result.key))
        ],
        "functions": list(functions),
    }


def _figure(figure: Figure, event: int) -> list[Any]:
    return [
        event,
        figure.status,
        figure.value,
        figure.baseline,
        figure.allowed,
        number(figure.value),
        number(figure.baseline),
        change(figure.value, figure.baseline),
    ]


def _more(result: Result, functions: dict[str, int]) -> str:
    """What an opened row shows, as JSON text that the browser parses only then."""
    more: dict[str, Any] = {}
    if result.failure:
        more["failure"] = result.failure
    if result.reason or result.advice:
        more["remarks"] = list(filter(None, (result.reason, *result.advice)))
    if len(result.figures) > 1 and (ratios := contents.ratios(result)):
        more["ratios"] = list(ratios.values())
    if "profile" in result.details:
        more["flame"] = [
            (functions.setdefault(frame.name, len(functions)), *_BOX(frame))
            for frame in causes.flame(result.baseline_details, result.details)
        ]
    if result.details.get("io"):
        now = causes.IoStatistics(result.details["io"])
        before = causes.IoStatistics(result.baseline_details.get("io", {}))
        more["io"] = [
            {
                "name": printable(name),
                "filesystem": file.filesystem,
                **_activity(file),
                "before": _activity(before[name]) if name in before else None,
            }
            for name, file in now.items()
        ]
    if "timeline" in result.details:
        more["timeline"] = result.details["timeline"]
    return json.dumps(more, separators=(",", ":")) if more else ""


def _activity(activity: Activity) -> dict[str, Any]:
    return {kind: vars(getattr(activity, kind)) for kind in ("read", "write", "other", "errors")}
