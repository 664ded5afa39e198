"""The processes of the measuring chain, from outside. No wait here is without a limit."""

from __future__ import annotations

import os
import signal
import socket
import struct
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from pytest_perfidious._native.steady import lib
from pytest_perfidious.errors import NotCountedError

# For an interrupted test to tear its fixtures down.
_GRACE_SECONDS = 3.0
_NUMBER = struct.Struct("i")
_START = (
    "import os, sys; sys.path[:] = sys.argv.pop().split(os.pathsep); "
    "from pytest_perfidious.measuring.start import main; main()"
)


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


class Process(ABC):
    """Leads a process group of its own, so that all it starts can be ended with it."""

    def __init__(self, end: socket.socket) -> None:
        self.pid = 0
        self._socket = end
        self._connection: Connection[Any, Any] = Connection(os.dup(end.fileno()))
        self._ends: list[Any] = [self._connection]
        self._spare: Fork | None = None
        self._ending: str | None = None

    def fork(self, timeout: float, quietly: bool) -> Fork:
        """The next fork is always being made while this one works; `quietly` waits for it."""
        child = self._spare or Fork(self._socket)
        self._spare = Fork(self._socket)
        child.await_birth(timeout)
        if quietly:
            self._spare.await_birth(timeout)
        return child

    def send(self, job: object) -> None:
        # If it has ended, the next `receive` says how.
        with suppress(OSError):
            self._connection.send(job)

    def receive(self, timeout: float) -> Any:
        if not (ready := wait(self._ends, timeout)):
            self.stop(interrupt=True)
            raise NotCountedError(f"it was still running after {timeout:g} s (--perf-timeout)")
        if self._connection in ready or self._connection.poll():
            with suppress(EOFError, OSError):
                return self._connection.recv()
        raise NotCountedError(f"the measuring process {self.stop(interrupt=True)}")

    def stop(self, interrupt: bool = False, patience: float = _GRACE_SECONDS) -> str:
        """Let it finish, then end it and all that it started. Returns how it ended."""
        if self._ending is None:
            status = None
            try:
                self._hang_up()
                if interrupt and (status := self._status(0.05)) is None:
                    self._signal(signal.SIGINT)
                if status is None:
                    status = self._status(patience)
            finally:
                if status is None:
                    self._signal(signal.SIGKILL)
                    self._status(_GRACE_SECONDS)
                self._ending = _describe(status)
                self._close()
        return self._ending

    def discard(self) -> None:
        """For one that has nothing left to do. Its memory is freed while the next one works."""
        self._signal(signal.SIGKILL)
        self._ending = _describe(None)
        self._close()

    @abstractmethod
    def _status(self, timeout: float) -> int | None:
        """Its exit code, or None if it has not ended in this time."""

    def _hang_up(self) -> None:
        if self._spare:
            self._spare.discard()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _close(self) -> None:
        for end in (*self._ends, self._socket):
            end.close()

    def _signal(self, number: int) -> None:
        if self.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)


class Fork(Process):
    def __init__(self, server: socket.socket) -> None:
        (ours, theirs), (self._news, their_news) = socket.socketpair(), socket.socketpair()
        with theirs, their_news, suppress(OSError):
            descriptors = [theirs.fileno(), their_news.fileno()]
            socket.send_fds(server, [b"f"], descriptors, socket.MSG_NOSIGNAL)
        super().__init__(ours)
        # A child of the test may hold the connection open, so watch for the exit as well.
        self._ends.append(self._news)

    def await_birth(self, timeout: float) -> None:
        pid = self.pid or self._number(timeout)
        if pid is None or pid < 0:
            self.discard()
            cause = os.strerror(-pid) if pid else "it has ended"
            raise NotCountedError(f"the measuring process cannot fork: {cause}")
        self.pid = pid

    def _status(self, timeout: float) -> int | None:
        status = self._number(timeout)
        return None if status is None else os.waitstatus_to_exitcode(status)

    def _number(self, timeout: float) -> int | None:
        with suppress(OSError, struct.error):
            self._news.settimeout(timeout)
            return int(_NUMBER.unpack(self._news.recv(_NUMBER.size))[0])
        return None


class Interpreter(Process):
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
        super().__init__(ours)
        self.pid = self._popen.pid

    def _status(self, timeout: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._popen.wait(timeout)
        return None


def _describe(status: int | None) -> str:
    if status is None:
        return "was killed"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
