"""Runs pytest on throwaway projects, as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

#: Source for test files: `spin(n)` costs about as much as n is large.
SPIN = """
import pytest

def spin(rounds):
    total = 0
    for number in range(rounds):
        total += number & 3
    return total
"""


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    report: dict | None

    def __contains__(self, text):
        """Looks through the output with its line wrapping undone."""
        return " ".join(text.split()) in " ".join(self.output.split())

    def __repr__(self):
        return f"<exit {self.status}>\n{self.output}"

    @property
    def tests(self):
        """The report's rows, by what follows the file's name."""
        assert self.report, self.output
        return {key.partition("::")[2]: row for key, row in self.report["tests"].items()}

    @property
    def statuses(self):
        return {name: row["status"] for name, row in self.tests.items()}

    def counts(self, event="instructions"):
        return {
            name: row["events"][event]["value"]
            for name, row in self.tests.items()
            if event in row["events"]
        }


class Project:
    def __init__(self, root: Path):
        self.root = root
        self.report = root.with_name(f"{root.name}-report.json")
        self._writes = 0
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, *parts):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(map(textwrap.dedent, parts)), encoding="utf-8")
        # A .pyc passes for fresh if its source has the same size and whole second.
        self._writes += 1
        os.utime(path, (1e9 + self._writes,) * 2)
        return path

    def edit(self, name, old, new):
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def baselines(self):
        """Each file's bytes, to see that nothing was touched."""
        folder = self.root / "baselines"
        return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*.json")}

    def entries(self):
        files = (self.root / "baselines").rglob("*.py.json")
        found = {k: v for file in files for k, v in json.loads(file.read_bytes())["tests"].items()}
        return {key.partition("::")[2]: entry for key, entry in found.items()}

    def environment(self, plugins=(), **extra):
        """Only the plugins named are loaded, which keeps each run quick."""
        dropped = ("PYTEST_", "GITHUB_", "PYTHONDONTWRITEBYTECODE")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
        # Where these are set, pytest repeats each failure whole in its summary.
        inherited.pop("CI", None)
        inherited.pop("BUILD_NUMBER", None)
        return inherited | {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_ADDOPTS": " ".join(f"-p {name}" for name in ("perfidious", *plugins)),
            "COLUMNS": "80",
            **extra,
        }

    def run(self, *arguments, plugins=(), env=None, cwd="", stdin="", program=("-m", "pytest")):
        self.report.unlink(missing_ok=True)
        measuring = any(str(argument).startswith("--perf") for argument in arguments)
        report = [f"--perf-json={self.report}"] if measuring else []
        done = subprocess.run(
            [sys.executable, *program, *report, *map(str, arguments)],
            cwd=self.root / cwd,
            env=self.environment(plugins, **(env or {})),
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        data = json.loads(self.report.read_bytes()) if self.report.exists() else None
        return Finished(done.returncode, done.stdout, data)
