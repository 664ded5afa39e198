"""Writes the reports that a run was asked for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from pytest_perfidious import reports
from pytest_perfidious.errors import SettingError
from pytest_perfidious.gate.runs import Report


def check_reports(files: Mapping[str, Path], period: float | None) -> None:
    """Refuse what cannot work now, and not after all the measuring."""
    if period is not None:
        from pytest_perfidious.sampling.sampler import check_period

        check_period(period)
    if "trace" in files:
        from pytest_perfidious.trace.export import check_name

        check_name(files["trace"])
    for kind, file in files.items():
        if file.is_dir():
            raise SettingError(f"--perf-{kind} needs a file's name, and {file} is a folder")


def publish(report: Report, files: Mapping[str, Path], root: Path) -> list[str]:
    """Returns lines for the CI service to read. Each writer is imported only if it is used."""
    if "json" in files:
        from pytest_perfidious.reports import json_report

        reports.write(files["json"], json_report.render(report))
    if "markdown" in files:
        from pytest_perfidious.reports import markdown

        reports.write(files["markdown"], markdown.render([report]))
    if "html" in files:
        from pytest_perfidious.reports import html

        reports.write(files["html"], html.render([report]))
    if "trace" in files:
        from pytest_perfidious.trace.export import write_trace

        write_trace(files["trace"], report)
    if "GITHUB_ACTIONS" in os.environ:
        from pytest_perfidious.reports import github

        return github.publish(report, root)
    return []
