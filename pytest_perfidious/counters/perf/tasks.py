"""Which threads and processes a counter is attached to. Those they start later inherit it."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_perfidious.counters.source import HARNESS_THREADS


@dataclass(frozen=True)
class Target:
    #: 0 is this process, and -1 everything that runs on `cpu`.
    pid: int = 0
    cpu: int = -1
    #: Also the child processes that exist already, such as a fixture's pool.
    descendants: bool = False

    @property
    def is_this_process(self) -> bool:
        return self.pid in (0, os.getpid()) and self.cpu == -1

    def threads(self) -> list[int]:
        """The caller comes last, so that switching the others is not in its count."""
        if self.pid == -1:
            return [-1]
        pid = self.pid or os.getpid()
        caller = threading.get_native_id()
        threads = (_threads_of(pid) or {self.pid}) - HARNESS_THREADS
        return sorted(threads, key=lambda thread: thread == caller)

    def descendant_threads(self) -> list[int]:
        if not (self.descendants and has_children()):
            return []
        children: dict[int, list[int]] = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                _state, parent, *_ = stat.read_bytes().rpartition(b")")[2].split()
                children.setdefault(int(parent), []).append(int(stat.parent.name))
        family = children.pop(os.getpid(), [])
        for pid in family:
            family += children.pop(pid, [])
        return [thread for pid in family for thread in _threads_of(pid)]


#: What the gate counts.
TEST = Target(descendants=True)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _threads_of(pid: int) -> set[int]:
    try:
        return set(map(int, os.listdir(f"/proc/{pid}/task")))
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return set()
