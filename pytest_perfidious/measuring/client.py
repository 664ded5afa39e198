"""Starts a measuring process and drives its chain of fork servers. Nothing here can hang."""

from __future__ import annotations

import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from pytest_perfidious._native.steady import lib
from pytest_perfidious.errors import NotCountedError
from pytest_perfidious.measuring.protocol import Outcome, Ready, Refused, Run, Share, TimeLimit

# For an interrupted test to tear its fixtures down.
_GRACE_SECONDS = 3.0
# How much slower than native speed a counted run may be.
_SLOWDOWN = 20
_NUMBER = struct.Struct("i")
_START = (
    "import os, runpy, sys; sys.path[:] = sys.argv.pop().split(os.pathsep); "
    "runpy.run_module('pytest_perfidious.measuring')"
)


class SourceMissingError(NotCountedError):
    """The test is sound, but its conftest files lack the source of these events."""


@dataclass(frozen=True)
class Launch:
    """How to start the interpreter."""

    folder: Path
    import_path: Sequence[str]
    environment: Mapping[str, str]
    engine: str
    #: The engine's events that most passes will count.
    events: Sequence[str]
    #: Where its output goes.
    log: Path
    #: Seconds that one step may take.
    timeout: float


class _Process:
    """One process of the chain, leader of its own process group."""

    def __init__(self, pid: int, end: socket.socket, parent: _Process | None) -> None:
        self.pid, self.parent = pid, parent
        self.connection: Connection[Any, Any] = Connection(os.dup(end.fileno()))
        self._socket = end
        self._ending: str | None = None

    def fork(self, timeout: float) -> _Process:
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):
            socket.send_fds(self._socket, [b"f"], [theirs.fileno()], socket.MSG_NOSIGNAL)
        pid = self._number(timeout)
        if pid is None or pid < 0:
            ours.close()
            cause = os.strerror(-pid) if pid else "it has ended"
            raise NotCountedError(f"the measuring process cannot fork: {cause}")
        return _Process(pid, ours, self)

    def send(self, job: object) -> None:
        # If it has ended, the next `receive` says how.
        with suppress(OSError):
            self.connection.send(job)

    def receive(self, timeout: float) -> Any:
        # A child of the test may hold the connection open, so watch for the exit as well.
        ends = [self.connection, self.parent.connection] if self.parent else [self.connection]
        ready = wait(ends, timeout)
        if not ready:
            self.stop(interrupt=True)
            raise NotCountedError(f"it was still running after {timeout:g} s (--perf-timeout)")
        if self.connection in ready or self.connection.poll():
            with suppress(EOFError, OSError):
                return self.connection.recv()
        raise NotCountedError(f"the measuring process {self.stop(interrupt=True)}")

    def stop(self, interrupt: bool = False, patience: float = _GRACE_SECONDS) -> str:
        """End it and all that it started. Returns how it ended."""
        if self._ending is None:
            self._ending = "was killed"
            status = None
            try:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)
                if interrupt and (status := self._status(0.05)) is None:
                    self._signal(signal.SIGINT)
                if status is None:
                    status = self._status(patience)
            finally:
                if status is None:
                    self._signal(signal.SIGKILL)
                    self._status(_GRACE_SECONDS)
                self.connection.close()
                self._socket.close()
            if status is not None and status < 0:
                self._ending = f"was killed by {signal.Signals(-status).name}"
            elif status is not None:
                self._ending = f"exited with status {status}"
        return self._ending

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _status(self, timeout: float) -> int | None:
        assert self.parent
        status = self.parent._number(timeout)
        return None if status is None else os.waitstatus_to_exitcode(status)

    def _number(self, timeout: float) -> int | None:
        with suppress(OSError, struct.error):
            if self.connection.poll(timeout):
                return int(_NUMBER.unpack(self._socket.recv(_NUMBER.size, socket.MSG_WAITALL))[0])
        return None


class _Interpreter(_Process):
    """The first process of the chain."""

    def __init__(self, launch: Launch, layout: int) -> None:
        ours, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), str(layout), launch.engine, ",".join(launch.events)]
        # The environment sits on top of the stack, so its size moves every frame.
        padding = {"PERFIDIOUS_LAYOUT": "x" * (layout * 200)}
        personality = lib.steady_fix_addresses()
        try:
            with theirs, launch.log.open("ab") as log:
                self._popen = subprocess.Popen(
                    [sys.executable, "-c", _START, *arguments, os.pathsep.join(launch.import_path)],
                    cwd=launch.folder,
                    env={**launch.environment, **padding},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        finally:
            lib.steady_restore_personality(personality)
        super().__init__(self._popen.pid, ours, None)

    def _status(self, timeout: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._popen.wait(timeout)
        return None


@dataclass
class _Stage:
    job: object
    process: _Process
    ready: Ready | None = None


class MeasuringProcess:
    """Keeps the chain that the last pass used, and rebuilds only the part that the next differs in.

    Methods raise NotCountedError, with the reason, when a stage cannot be reached.
    """

    def __init__(self, launch: Launch, layout: int) -> None:
        self._launch, self._layout = launch, layout
        self._chain = [_Stage(None, _Interpreter(launch, layout))]
        self._refused: tuple[Sequence[object], NotCountedError] | None = None

    def reach(self, jobs: Sequence[object]) -> Ready:
        """Make the chain start with these jobs, and return the answer to the last."""
        if self._refused and self._refused[0] == jobs[: len(self._refused[0])]:
            raise self._refused[1].with_traceback(None)
        wanted = [None, *jobs]
        while any(stage.job != job for stage, job in zip(self._chain, wanted, strict=False)):
            self._pop()
        if not self._chain:
            self._chain.append(_Stage(None, _Interpreter(self._launch, self._layout)))
        try:
            self._await_ready()
            for job in wanted[len(self._chain) :]:
                self._push(job)
                self._await_ready()
        except NotCountedError as error:
            explained = type(error)(f"{error}{self._last_output()}")
            self._refused = (jobs[: len(self._chain) - 1], explained)
            self.close()
            raise explained from None
        ready = self._chain[len(jobs)].ready
        assert ready
        return ready

    def run(self, jobs: Sequence[object], run: Run, timeout: float | None = None) -> Outcome:
        while len(self._chain) > len(jobs) + 1:
            self._pop()
        self.reach(jobs)
        timeout = timeout or self._launch.timeout
        try:
            process = self._push(run)
            while isinstance(reply := process.receive(timeout), TimeLimit):
                timeout = min(timeout, reply.seconds * _SLOWDOWN)
        except NotCountedError:
            # It may have taken its servers with it.
            self.close()
            raise
        self._pop()
        if isinstance(reply, Refused):
            raise NotCountedError(reply.reason)
        assert isinstance(reply, Outcome)
        return reply

    def release_fixtures(self) -> None:
        if self._chain and isinstance(self._chain[-1].job, Share):
            self._pop()

    def close(self) -> None:
        if self._chain and self._chain[-1].ready is None:
            self._chain[-1].process.stop(interrupt=True)
        while self._chain:
            self._pop()

    def _push(self, job: object) -> _Process:
        last = self._chain[-1]
        assert last.ready
        process = last.process if last.ready.thread else last.process.fork(self._launch.timeout)
        self._chain.append(_Stage(job, process))
        process.send(job)
        return process

    def _pop(self) -> None:
        process = self._chain[-1].process
        while self._chain and self._chain[-1].process is process:
            self._chain.pop()
        process.stop(patience=self._launch.timeout)

    def _await_ready(self) -> None:
        stage = self._chain[-1]
        if stage.ready is None:
            reply = stage.process.receive(self._launch.timeout)
            if isinstance(reply, Refused):
                raise (SourceMissingError if reply.final else NotCountedError)(reply.reason)
            stage.ready = reply

    def _last_output(self) -> str:
        """Only a failed start-up leaves its cause in the log; later output is captured."""
        if len(self._chain) > 2:
            return ""
        lines = self._launch.log.read_text("utf-8", "replace").strip().splitlines()
        return f": {' '.join(lines[-3:])}" if lines else ""
