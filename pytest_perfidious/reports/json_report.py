"""The JSON report, from which every other report can be made and baselines can be accepted."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pytest_perfidious.errors import FileFormatError
from pytest_perfidious.gate import files
from pytest_perfidious.gate.environment import Environment, Machine
from pytest_perfidious.gate.results import OK, Result, event_to_json, events_from_json
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.tolerances import parse_tolerances


def render(report: Report) -> bytes:
    fields: dict[str, Any] = {
        "environment": dict(report.environment.facts),
        "failed": report.failed,
        "saved": report.saved,
        "pruned": report.pruned,
        "against": report.against,
        "baselines": report.folder,
        "tolerance": str(report.tolerances) or None,
        "problems": report.problems,
        "notices": report.notices,
        "vanished": dict(report.vanished),
    }
    # Only a count that someone might accept needs it, and it is slow to find.
    if any(result.status != OK for result in report.results) and (machine := report.machine()):
        fields["machine"] = machine.to_json()
    return files.render(
        fields,
        events={name: event_to_json(event) for name, event in report.events.items()},
        tests={result.key: result.row() for result in report.results},
    )


def read(path: Path) -> Report:
    data = files.parse(files.read(path), path)
    if "environment" not in data or "tests" not in data:
        raise FileFormatError(
            f"{path} is not a report: give a file written by --perf-json, or a baselines folder"
        )
    place = ""
    try:
        events = events_from_json(data.get("events", {}))
        machine = Machine.from_json(data["machine"]) if "machine" in data else None
        vanished = files.as_object(data.get("vanished", {}), '"vanished"')
        results = []
        for key, row in files.as_object(data["tests"], '"tests"').items():
            place = key
            results.append(Result.from_row(key, row, events))
        place = ""
        against, folder = data.get("against"), data.get("baselines")
        return Report(
            Environment.from_json(data["environment"]),
            tuple(results),
            problems=files.as_texts(data.get("problems", []), '"problems"'),
            notices=files.as_texts(data.get("notices", []), '"notices"'),
            vanished={file: files.as_texts(keys, '"vanished"') for file, keys in vanished.items()},
            tolerances=parse_tolerances(data.get("tolerance")),
            against=None if against is None else files.as_text(against, '"against"'),
            saved=bool(data.get("saved")),
            pruned=bool(data.get("pruned")),
            folder=None if folder is None else files.as_text(folder, '"baselines"'),
            machine=lambda: machine,
        )
    except (ValueError, TypeError) as error:
        where = f" in the test {place!r}" if place else ""
        raise FileFormatError(f"{path} is damaged{where}: {error}") from None
