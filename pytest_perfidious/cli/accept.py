"""`perfidious accept REPORT...`"""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_perfidious.cli import output
from pytest_perfidious.errors import SettingError
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.comparisons import acceptance, merged
from pytest_perfidious.gate.filenames import local_path
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.store import save
from pytest_perfidious.reports import json_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports", type=Path, nargs="+", metavar="REPORT", help="files written by --perf-json"
    )
    parser.add_argument(
        "--baselines", type=Path, metavar="DIR", help="default: the folder that the run used"
    )
    parser.add_argument(
        "--only",
        action="append",
        metavar="ID",
        help="just this folder, file, class, test or region; * matches anything; may be repeated",
    )
    parser.add_argument("--note", metavar="TEXT", help="why, kept in each entry that changes")
    parser.add_argument(
        "--prune", action="store_true", help="also drop the entries that the run found vanished"
    )
    output.add_arguments(parser)


@output.collector_paused()
def run(options: argparse.Namespace) -> int:
    reports = merged(map(json_report.read, options.reports))
    if options.only:
        reports = _select(reports, options.only)
    if not any(report.results or report.vanished for report in reports):
        raise SettingError("there is nothing to accept: the reports hold no tests")
    stores = [Baselines(options.baselines or _usual_folder(r), r.environment) for r in reports]
    # Every environment is judged before any is written, so a damaged file stops them all.
    judged = list(map(acceptance, reports, stores))
    saved = [
        save(report, store.folder, options.prune, options.note, known=store)
        for report, store in zip(judged, stores, strict=True)
    ]
    output.put_out(saved, options)
    return int(any(report.failed for report in saved))


def _select(reports: Sequence[Report], wanted: Sequence[str]) -> list[Report]:
    keys = {result.key for report in reports for result in report.results}
    keys.update(key for report in reports for gone in report.vanished.values() for key in gone)
    chosen = set()
    for name in wanted:
        stem = re.escape(name.removeprefix("./").rstrip("/")).replace(r"\*", ".*")
        pattern = re.compile(rf"{stem}(?:\Z|::|[/\[#])", re.DOTALL)
        matches = [name] if name in keys and "*" in name else list(filter(pattern.match, keys))
        if not matches:
            raise SettingError(
                f"no test in the reports matches {name!r}: `perfidious show -v` lists them"
            )
        chosen.update(matches)
    narrowed = [
        replace(
            report,
            results=tuple(result for result in report.results if result.key in chosen),
            vanished={
                file: kept
                for file, gone in report.vanished.items()
                if (kept := tuple(key for key in gone if key in chosen))
            },
        )
        for report in reports
    ]
    return [report for report in narrowed if report.results or report.vanished]


def _usual_folder(report: Report) -> Path:
    """The run's own folder, provided that we stand in the same project and it lies within."""
    folder = Path(report.folder or "baselines")
    if folder.anchor or ".." in folder.parts:
        raise SettingError(f"the run's baselines were in {folder}: say where with --baselines")
    if not folder.is_dir() and not any(local_path(r.file).exists() for r in report.results):
        raise SettingError(
            f"neither {folder}/ nor the report's tests are in {Path.cwd()}: "
            "run this in the project's root, or pass --baselines"
        )
    return folder
