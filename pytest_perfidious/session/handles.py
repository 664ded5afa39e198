"""Handles that count the whole pytest run and the current test, for any code to read."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_perfidious.errors import PerfidiousError

if TYPE_CHECKING:
    from pytest_perfidious.counters.handle import Handle

# A stack, because a test can run pytest in its own process.
_plugins: list[HandlesPlugin] = []


def global_handle() -> Handle | None:
    """Enabled since pytest was configured. None unless `perf_global_events` is set."""
    return _plugins[-1].whole_run if _plugins else None


def request_handle() -> Handle | None:
    """Enabled since the current test's setup. None between tests, or without the ini key."""
    return _plugins[-1].current_test if _plugins else None


class HandlesPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.current_test: Handle | None = None
        # Opened once here, so that a bad name is reported before any test runs.
        if trial := self._open("perf_request_events"):
            trial.close()
        self.whole_run = self._open("perf_global_events")
        _plugins.append(self)
        config.add_cleanup(self._close)
        if self.whole_run:
            self.whole_run.enable()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        # A handle for each test: one that the test closes or keeps does no harm to the next.
        self.current_test = handle = self._open("perf_request_events")
        if handle is None:
            return (yield)
        try:
            handle.enable()
            return (yield)
        finally:
            self.current_test = None
            handle.close()

    def _open(self, key: str) -> Handle | None:
        from pytest_perfidious.counters import handle

        events = self._config.getini(key)
        engine = self._config.option.perf_engine or self._config.getini("perf_engine") or "auto"
        try:
            return handle.open(events, engine=engine) if events else None
        except PerfidiousError as error:
            raise pytest.UsageError(f"{key}: {error}") from None

    def _close(self) -> None:
        _plugins.remove(self)
        if self.whole_run:
            self.whole_run.close()
