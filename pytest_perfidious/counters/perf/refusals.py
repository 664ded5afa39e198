"""Why perf_event_open said no, and what mends it."""

from __future__ import annotations

import errno
import os
from pathlib import Path

from pytest_perfidious.counters.perf.encoding import KERNEL, PerfEvent
from pytest_perfidious.counters.perf.tasks import Target
from pytest_perfidious.errors import CounterIOError

_PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")
NOT_SUPPORTED = (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EINVAL)


class RefusedError(CounterIOError):
    """The kernel refused to open an event."""

    def __init__(self, code: int, event: PerfEvent, target: Target) -> None:
        self.reason = _explain(code, event, target)
        super().__init__(f"{event.name} cannot be counted here: {self.reason}")
        self.errno = code

    def __reduce__(self) -> tuple[type[CounterIOError], tuple[str]]:
        return CounterIOError, (str(self),)


def _explain(code: int, event: PerfEvent, target: Target) -> str:
    if code == errno.EACCES:
        return _lack_of_privilege(event, target)
    if code == errno.EPERM:
        return (
            "perf_event_open is blocked, most likely by a container's seccomp profile. "
            "With Docker, add `--cap-add PERFMON` to `docker run`."
        )
    if code == errno.ENOSYS:
        return "this kernel or sandbox has no perf_event_open."
    if code == errno.ESRCH:
        return f"there is no process {target.pid}."
    if code in (errno.EMFILE, errno.ENFILE):
        return "each event takes a file descriptor per thread, and none is left. Raise `ulimit -n`."
    if code in NOT_SUPPORTED and target.cpu != -1:
        return f"CPU {target.cpu} is absent or offline, or does not count this."
    if code in NOT_SUPPORTED:
        return "the PMU does not count this for a process. `perfidious list` shows what it does."
    return f"perf_event_open failed: {os.strerror(code)}."


def _lack_of_privilege(event: PerfEvent, target: Target) -> str:
    in_kernel = not event.encodings[0].exclude & KERNEL
    needed = 0 if target.pid == -1 else 1 if in_kernel else 2
    try:
        level = int(_PARANOID.read_text("utf-8"))
    except OSError:
        level = needed
    if level > needed:
        return (
            f"kernel.perf_event_paranoid is {level}, which forbids it without privilege. "
            f"Run `sudo sysctl kernel.perf_event_paranoid={needed}`."
        )
    if target.pid not in (0, -1, os.getpid()):
        return f"process {target.pid} is not yours to trace. Run as its user, or with CAP_PERFMON."
    return (
        "a security policy (SELinux, AppArmor) forbids perf_event_open, or the process is not "
        "dumpable. Allow perf_event in the policy, or run with CAP_PERFMON."
    )
