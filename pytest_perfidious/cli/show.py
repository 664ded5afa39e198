"""`perfidious show SOURCE...`"""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_perfidious.cli import output
from pytest_perfidious.gate.comparisons import listing, merged
from pytest_perfidious.gate.records import read_folder
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.reports import json_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        type=Path,
        nargs="*",
        default=[Path("baselines")],
        metavar="SOURCE",
        help="JSON reports, such as the shards of a run, or baselines folders (default: baselines)",
    )
    output.add_arguments(parser)


@output.collector_paused()
def run(options: argparse.Namespace) -> int:
    reports: list[Report] = []
    for path in options.sources:
        if path.is_dir():
            reports += [listing(record, bool(options.html)) for record in read_folder(path)]
        else:
            reports.append(json_report.read(path))
    output.put_out(merged(reports), options)
    return 0
