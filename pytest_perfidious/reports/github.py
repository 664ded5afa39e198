"""The step summary and the annotations of GitHub Actions."""

from __future__ import annotations

import os
from pathlib import Path

from pytest_perfidious.gate.filenames import local_path, portable_name
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.reports import contents, markdown

#: GitHub shows no more errors than this for a step.
ANNOTATIONS = 10

_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def publish(report: Report, root: Path) -> list[str]:
    """On Actions, add to the step's summary, and give lines to print, each from the margin."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return []
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", root)).resolve()
    lines = [_command("error", problem, title="Performance") for problem in report.problems]
    for result in contents.failures(report)[:ANNOTATIONS]:
        place = {}
        if (file := (root / local_path(result.file)).resolve()).is_relative_to(workspace):
            name = portable_name(file.relative_to(workspace))
            place = {"file": name, "line": str(result.line or 1)}
        lines.append(_command("error", result.failure or "", **place, title=result.key))
    del lines[ANNOTATIONS:]
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(summary, "a", encoding="utf-8") as stream:
                stream.write(f"\n{markdown.render([report])}")
        except OSError as error:
            # As in a container that has the runner's variables and not its files.
            lines.append(_command("warning", f"No step summary: {error}", title="Performance"))
    return lines


def _command(name: str, message: str, **properties: str) -> str:
    listed = ",".join(f"{key}={value.translate(_PROPERTY)}" for key, value in properties.items())
    return f"::{name} {listed}::{message.translate(_MESSAGE)}"
