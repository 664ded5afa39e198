"""What this machine has, found out without the code under test."""

import ctypes
import os
import platform
import struct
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
