"""Shows that measuring is under way, once it has gone on long enough to wonder."""

from __future__ import annotations

import time

import pytest

_QUIET_SECONDS = 1.0
_TERMINAL_INTERVAL = 0.1
_LOG_INTERVAL = 10.0


class Progress:
    """Rewrites one line on a terminal; in a log, adds a line now and then."""

    def __init__(self, config: pytest.Config) -> None:
        shown = config.pluginmanager.has_plugin("terminalreporter")
        shown = shown and not hasattr(config, "workerinput")
        self._writer = config.get_terminal_writer() if shown else None
        self._rewrites = shown and bool(config.pluginmanager.getplugin("terminalreporter").isatty)
        self._due: float | None = None
        self._width = 0

    def __call__(self, purpose: str, done: int, total: int) -> None:
        now = time.monotonic()
        if self._due is None:
            self._due = now + (_QUIET_SECONDS if self._rewrites else _LOG_INTERVAL / 2)
        if not self._writer or now < self._due:
            return
        line = f"perf: {purpose} {done}/{total}"
        if self._rewrites:
            self._writer.write(f"\r{line:<{self._width}}", flush=True)
            self._width = len(line)
        else:
            self._writer.write(f"{line}\n", flush=True)
        self._due = now + (_TERMINAL_INTERVAL if self._rewrites else _LOG_INTERVAL)

    def clear(self) -> None:
        if self._writer and self._width:
            self._writer.write(f"\r{'':<{self._width}}\r", flush=True)
            self._width = 0
