"""macOS and Windows, as far as Linux can show: another `sys.platform`, and no native code."""

import runpy
import sys
from pathlib import Path

import pytest

from tests.projects import SPIN

ELSEWHERE = """
import sys
import pytest, _pytest.capture, _pytest.debugging, pdb, filelock, sysconfig

sysconfig.get_config_vars()
# The standard library and pytest have made their own choices by now.
sys.platform = PLATFORM
for absent in ("cffi", "_cffi_backend", "pytest_perfidious._native", "fcntl", "resource"):
    sys.modules[absent] = None

if sys.argv[1] == "perfidious":
    from pytest_perfidious.cli import main
    sys.exit(main(sys.argv[2:]))
sys.exit(pytest.main([*sys.argv[1:], "--capture=no", "-p", "no:faulthandler"]))
"""
TESTS = """
calls = []

@pytest.mark.counters(warmup=2)
def test_marked(): calls.append("marked")

def test_call(perf): perf(calls.append, "call")

def test_block(perf):
    with perf.measure("block"):
        calls.append("block")
    assert calls == ["marked", "call", "block"]
"""
READS = """
def test_reads_counts(perf):
    with perf.measure() as counts:
        pass
    assert counts["instructions"] > 10**9
"""


@pytest.fixture(params=["darwin", "win32"])
def elsewhere(project, request):
    project.write("elsewhere.py", ELSEWHERE.replace("PLATFORM", repr(request.param)))
    return lambda *arguments: project.run(*arguments, program=["elsewhere.py"])


def test_tests_run_once_and_measuring_is_refused(project, elsewhere):
    project.write("test_a.py", SPIN, TESTS, READS)
    plain = elsewhere("-rs")
    assert "3 passed, 1 skipped" in plain and "counting needs Linux" in plain
    saving = elsewhere("--perf-save")
    assert saving.status == 4 and "nothing can be measured" in saving
    assert not (project.root / "baselines").exists()


def test_commands_that_read_files_work(project, elsewhere):
    project.write("test_a.py", SPIN, "def test_a(perf): perf(spin, 100)\n")
    project.run("--perf", "--perf-trace=t.otf")
    report = project.report.rename(project.root / "report.json")
    assert elsewhere("perfidious", "accept", report).status == 0
    assert "1 ok" in elsewhere("perfidious", "compare", "baselines", report)
    assert "test_a" in elsewhere("perfidious", "show", "baselines")
    assert "test_a" in elsewhere("perfidious", "trace", "print", "t.otf")


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_nothing_is_compiled(monkeypatch, system):
    calls = []
    monkeypatch.setattr("setuptools.setup", lambda **arguments: calls.append(arguments))
    monkeypatch.setitem(sys.modules, "cffi", None)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))
    assert calls == [{}]
