"""What this machine has, found out without the code under test."""

import ctypes
import multiprocessing
import os
import platform
import struct
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}[platform.machine()]
NOBODY = 65534
_ATTR_SIZE = 64
_EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 5, 1 << 6


def open_error(type, config, kernel=False):
    """The errno of opening this event, or 0."""
    flags = 0 if kernel else _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
    attr = struct.pack("IIQ24xQ16x", type, _ATTR_SIZE, config, flags)
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(PERF_EVENT_OPEN, attr, 0, -1, -1, 0)
    if descriptor < 0:
        return ctypes.get_errno()
    os.close(descriptor)
    return 0


def pmu_error():
    return open_error(0, 1)


def paranoid():
    return int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())


def require(feature, present, lack):
    """Skip for what the machine lacks. In the lab, which promises it, that is a failure."""
    if present:
        return
    if feature in os.environ.get("PMU_LAB_PROMISES", "").split(","):
        pytest.fail(f"the lab promised {feature}, but {lack}")
    pytest.skip(lack)


def require_pmu():
    require("pmu", not pmu_error(), "this machine has no usable PMU (scripts/pmu-lab has one)")


def require_perf_events():
    require("pmu", not open_error(1, 1), "this machine refuses perf_event_open")


def require_libpfm():
    try:
        found = ctypes.CDLL("libpfm.so.4")
    except OSError:
        found = None
    require("libpfm4", found, "libpfm4 is not installed")


def refuse_perf_events(code):
    """Make perf_event_open fail in this process with an errno, as a container's profile does."""
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    fail, allow = 0x0005_0000, 0x7FFF_0000
    steps = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, PERF_EVENT_OPEN),
        (give, 0, 0, fail | code),
        (give, 0, 0, allow),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, set_seccomp, by_filter = 38, 22, 2
    prctl = ctypes.CDLL(None).prctl
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    header = struct.pack("HP", len(steps), ctypes.addressof(program))
    assert prctl(set_seccomp, by_filter, header) == 0


def drop_privileges():
    if os.geteuid() == 0:
        os.setresuid(NOBODY, NOBODY, NOBODY)
        set_dumpable = 4
        ctypes.CDLL(None).prctl(set_dumpable, 1, 0, 0, 0)


def apart(function, *arguments):
    """Call in a fork, which may give up privileges for good. Its result or error is ours."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()
