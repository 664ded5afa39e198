"""Each way of lacking a PMU has its own remedy."""

import errno
import os

import pytest

import pytest_perfidious as perfidious
from pytest_perfidious.counters.catalogue import get_engine
from pytest_perfidious.counters.perf import refusals
from tests.hardware import machine


def obstacle_when_refused(code):
    machine.refuse_perf_events(code)
    return get_engine("hardware").unavailable()


@pytest.mark.parametrize(
    ("code", "level", "remedy"),
    [
        (errno.ENOENT, 2, "no PMU"),
        (errno.EPERM, 2, "--cap-add PERFMON"),
        (errno.ENOSYS, 2, "has no perf_event_open"),
        (errno.EACCES, 4, "is 4, which forbids it without privilege. Run `sudo sysctl"),
        (errno.EACCES, 2, "security policy"),
    ],
)
def test_each_errno_has_its_remedy(code, level, remedy, tmp_path, monkeypatch):
    monkeypatch.setattr(refusals, "_PARANOID", tmp_path / "paranoid")
    (tmp_path / "paranoid").write_text(f"{level}\n")
    assert remedy in machine.apart(obstacle_when_refused, code)


def test_a_machine_without_a_pmu_is_told_of_the_emulated_engine():
    machine.require("no-pmu", machine.pmu_error() == errno.ENOENT, "this machine may have a PMU")
    with pytest.raises(perfidious.CounterIOError, match=r"no PMU.*--perf-engine=emulated"):
        perfidious.open("instructions", engine="hardware")


def test_paranoid_3_gives_its_remedy():
    refused = machine.paranoid() > 2 and machine.pmu_error() == errno.EACCES
    machine.require("paranoid", refused, "perf_event_paranoid does not shut us out")
    with pytest.raises(perfidious.CounterIOError, match=r"sysctl kernel\.perf_event_paranoid=2`"):
        perfidious.open("instructions", engine="hardware")


def open_unprivileged(events, pid=0):
    machine.drop_privileges()
    perfidious.open(events, pid).close()


@pytest.mark.parametrize("event", ["cpu-migrations", "cgroup-switches"])
def test_an_event_that_would_read_zero_without_privilege_is_refused(event):
    hidden = machine.paranoid() >= 2 and machine.open_error(1, 1) != errno.EPERM
    machine.require("unprivileged", hidden, "perf_event_paranoid is not what limits users here")
    with pytest.raises(perfidious.CounterIOError, match=rf"{event} .*perf_event_paranoid=1`"):
        machine.apart(open_unprivileged, event)


def test_context_switches_in_user_space_are_refused():
    with pytest.raises(perfidious.CounterIOError, match="would read 0"):
        perfidious.open("cs:u")


def test_a_process_that_is_not_there():
    machine.require_perf_events()
    beyond_pid_max = 2**22 + 1
    with pytest.raises(perfidious.CounterIOError, match="there is no process") as caught:
        perfidious.open("task-clock", pid=beyond_pid_max)
    assert caught.value.errno == errno.ESRCH


def test_a_cpu_that_is_not_there():
    machine.require_perf_events()
    with pytest.raises(perfidious.CounterIOError, match="absent or offline"):
        perfidious.open("task-clock", cpu=os.sysconf("SC_NPROCESSORS_CONF") + 10_000)
