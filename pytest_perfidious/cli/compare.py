"""`perfidious compare OLD NEW`"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from pytest_perfidious.cli import output
from pytest_perfidious.gate.comparisons import compare
from pytest_perfidious.gate.records import Record, ReportRecord, read_folder
from pytest_perfidious.gate.tolerances import among, parse_tolerances
from pytest_perfidious.gate.verdicts import Rules
from pytest_perfidious.reports import github, json_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="a JSON report or a baselines folder")
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, to be judged against OLD")
    parser.add_argument(
        "--tolerance", metavar="SPEC", help="such as 0.5%% or instructions=0.5%%,cycles=3%%"
    )
    parser.add_argument(
        "--strict", action="store_true", help="fail on new, vanished, unsteady and improved tests"
    )
    output.add_arguments(parser)


@output.collector_paused()
def run(options: argparse.Namespace) -> int:
    old, new = _read(options.old), _read(options.new)
    counted = dict.fromkeys(name for record in new for name in record.events)
    tolerances = parse_tolerances(options.tolerance, among(counted, str(options.new)))
    reports = compare(old, new, Rules(tolerances, options.strict, against=str(options.old)))
    output.put_out(reports, options)
    for report in reports:
        for line in github.publish(report, Path.cwd()):
            print(line)
    return int(any(report.failed for report in reports))


def _read(path: Path) -> Sequence[Record]:
    return read_folder(path) if path.is_dir() else [ReportRecord(json_report.read(path))]
