"""Keeps track of which tests exist, so that an entry is called vanished only when it is."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from pytest_perfidious.gate.filenames import portable_name
from pytest_perfidious.measuring.marks import name_in_file


@cache
def file_name(path: Path, root: Path) -> str:
    return portable_name(Path(os.path.relpath(path, root)))


def gated_id(item: pytest.Item) -> str:
    """A test's node id, in the one spelling that baselines use."""
    return f"{file_name(item.path, item.config.rootpath)}::{name_in_file(item)}"


class Inventory:
    """What the run has learnt besides its verdicts. A worker sends its own to the controller."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collected: dict[str, list[str]] = {}
        self._files: dict[str, str] = {}
        self._incomplete: set[str] = set()
        #: The selected tests that are to be measured.
        self.marked: set[str] = set()
        #: The run's tolerances, with each event under its canonical name.
        self.tolerances = ""
        self.measuring_seconds = 0.0
        #: A thread that made every pass collect its file anew.
        self.thread: str | None = None
        #: Time spent on setting up again what a plain run sets up once, by fixture.
        self.repeated_seconds: dict[str, float] = {}

    @property
    def collected(self) -> dict[str, list[str]]:
        """Every test of each file that was collected whole."""
        # These leave tests out during collection, where deselection cannot be seen.
        if self._config.getoption("lf", False) or any("::" in arg for arg in self._config.args):
            return {}
        return {file: ids for file, ids in self._collected.items() if file not in self._incomplete}

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if any(isinstance(node, pytest.File) for node in collector.listchain()):
            file = file_name(collector.path, self._config.rootpath)
            self._files[collector.nodeid] = file
            self._collected.setdefault(file, [])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and report.nodeid in self._files:
            self._incomplete.add(self._files[report.nodeid])

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        file = file_name(item.path, self._config.rootpath)
        self._collected.setdefault(file, []).append(gated_id(item))

    def to_json(self) -> dict[str, Any]:
        return {
            "collected": self.collected,
            "marked": list(self.marked),
            "tolerances": self.tolerances,
            "thread": self.thread,
            "seconds": self.measuring_seconds,
            "repeated": self.repeated_seconds,
        }

    def merge(self, data: dict[str, Any]) -> None:
        self._collected |= data["collected"]
        self.marked.update(data["marked"])
        self.measuring_seconds += data["seconds"]
        self.tolerances = data["tolerances"]
        self.thread = self.thread or data["thread"]
        for name, seconds in data["repeated"].items():
            self.repeated_seconds[name] = self.repeated_seconds.get(name, 0) + seconds
