"""Finds a project's custom sources from outside pytest, for `perfidious list`."""

from __future__ import annotations

import io
from collections.abc import Generator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from pytest_perfidious.counters.source import Source
from pytest_perfidious.errors import SettingError
from pytest_perfidious.sources.loading import load_sources


def discover_sources() -> list[Source]:
    """The sources that pytest would find from the current folder. No test file is imported."""
    finder = _Finder()
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        status = pytest.main([], plugins=[finder])
    if isinstance(finder.outcome, SettingError):
        raise finder.outcome
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise SettingError(f"pytest could not load the project here:\n{output.getvalue().strip()}")
    return finder.outcome


class _Finder:
    """Reduces a pytest run to loading its plugins and conftest files."""

    def __init__(self) -> None:
        self.outcome: list[Source] | SettingError = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Generator[None, None, None]:
        # The plugins that addopts names are loaded by now. The rest of it would write reports.
        early = early_config.known_args_namespace
        early.cov_source = []
        args[:] = ["--collect-only", "-qq", f"--import-mode={early.importmode}"]
        return (yield)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return True if collection_path.is_file() else None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        try:
            self.outcome = load_sources(session.config.pluginmanager)
        except SettingError as error:
            self.outcome = error
