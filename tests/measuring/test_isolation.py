"""The measuring process: what it must leave alone, and what it must survive."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.projects import SPIN

MEASURING = "import os\nMEASURING = 'PERFIDIOUS_LAYOUT' in os.environ\n"


def test_tests_that_cannot_be_measured_say_why_and_keep_their_outcome(project):
    body = """
    import signal, time

    pytestmark = pytest.mark.counters
    state = []

    def test_first(): state.append(1)
    def test_needs_the_first(): assert state, "nothing ran before"
    def test_hangs(): MEASURING and time.sleep(600)
    def test_exits(): MEASURING and os._exit(7)
    def test_crashes(): MEASURING and os.kill(os.getpid(), signal.SIGKILL)
    def test_kills_its_server():
        if MEASURING:
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
    def test_last(): pass
    """
    project.write("test_a.py", SPIN, MEASURING, body)
    run = project.run("--perf", "--perf-timeout=5")
    assert run.status == 0 and "7 passed" in run
    assert set(run.counts()) == {"test_first", "test_last"}
    for name, cause in {
        "test_needs_the_first": "nothing ran before",
        "test_hangs": "still running after 5 s",
        "test_exits": "exited with status 7",
        "test_crashes": "signal 9",
        "test_kills_its_server": "killed",
    }.items():
        reason = run.tests[name]["reason"]
        assert cause in reason and 'isolation="none"' in reason


def test_test_with_an_entry_fails_when_it_cannot_be_measured(project):
    project.write("test_a.py", SPIN, MEASURING, "@pytest.mark.counters\ndef test_a(): spin(9)\n")
    project.run("--perf-save")
    before = project.baselines()
    project.edit("test_a.py", "spin(9)", "assert not MEASURING")
    assert "1 failed" in project.run("--perf")
    assert project.run("--perf-save").status == 1 and project.baselines() == before


def test_run_fails_when_the_measuring_process_cannot_start(project):
    project.write("conftest.py", MEASURING, "assert not MEASURING, 'the port is taken'\n")
    project.write("test_a.py", SPIN, "@pytest.mark.counters\ndef test_a(): pass\n")
    run = project.run("--perf")
    assert run.status == 1 and "the port is taken" in run.tests["test_a"]["reason"]


def test_test_that_cannot_run_twice_is_told_of_isolation_none(project):
    project.write(
        "test_a.py", SPIN, "import os\n@pytest.mark.counters\ndef test_a(): os.mkdir('x')\n"
    )
    assert 'isolation="none"' in project.run("--perf")
    (project.root / "x").rmdir()
    project.edit("test_a.py", "counters", "counters(isolation='none')")
    run = project.run("--perf")
    assert run.status == 0 and run.counts()["test_a"] > 0


def test_isolation_none_gates_a_large_change(project):
    body = """
    def test_call(perf): perf(spin, 20_000)

    @pytest.mark.counters
    def test_body(): spin(20_000)
    """
    project.write("test_a.py", SPIN, body)
    project.run("--perf-save", "--perf-isolation=none")
    project.edit("test_a.py", "(spin, 20", "(spin, 30")
    run = project.run("--perf", "--perf-isolation=none", "-n1", plugins=["xdist"])
    assert run.statuses == {"test_call": "regressed", "test_body": "ok"}


WIDE = """
import time

@pytest.fixture(scope="module")
def wide(request):
    log = request.config.rootpath / "log"
    with log.open("a") as file: file.write("(")
    time.sleep(SECONDS)
    yield []
    with log.open("a") as file: file.write(")")

@pytest.mark.counters
@pytest.mark.parametrize("number", range(5))
def test_a(wide, number):
    wide.append(number)
    spin(1000 * len(wide))
"""


def test_repeated_wide_fixtures_are_named_and_isolation_file_shares_them(project):
    # The notice needs the fixture to take half of all measuring, on a busy machine too.
    project.write("test_a.py", SPIN, WIDE.replace("SECONDS", "1.5"))
    run = project.run("--perf")
    assert "(wide)" in run and "--perf-isolation=file" in run
    assert (project.root / "log").read_text() == "()" * 6
    project.write("log", "")
    shared = project.run("--perf", "--perf-isolation=file")
    assert (project.root / "log").read_text() == "()" * 2 and "(wide)" not in shared
    # No test sees what an earlier one did, so selection cannot move its count.
    assert shared.counts() == pytest.approx(run.counts(), rel=0.003)


def test_users_outputs_are_written_by_the_native_run_alone(project):
    conftest = """
    import atexit

    def note(text):
        with open("notes", "a") as file: file.write(text)

    def pytest_runtest_logreport(report): note(report.when[0])
    def pytest_sessionfinish(): note("!")
    atexit.register(note, ".")
    """
    body = """
    import logging

    @pytest.mark.counters
    def test_a(tmp_path, cache):
        (tmp_path / "made").mkdir()
        logging.warning("logged")
        cache.set("runs", cache.get("runs", 0) + 1)
    """
    project.write("conftest.py", conftest)
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf-save", "--basetemp=kept", "--log-file=log", "--log-file-mode=a")
    assert run.status == 0 and set(project.entries()) == {"test_a"}
    assert (project.root / "notes").read_text() == "sct!."
    assert (project.root / "log").read_text().count("logged") == 1
    assert (project.root / ".pytest_cache/v/runs").read_text() == "1"
    assert len(list(project.root.glob("kept/test_a?/made"))) == 1


def test_each_folder_gets_its_own_conftest_files_and_options(project):
    option = """
    import pytest
    def pytest_addoption(parser): parser.addoption("--size", type=int)
    @pytest.fixture
    def size(request): return request.config.option.size
    """
    project.write("one/conftest.py", option, "import builtins\nbuiltins.ONE = 1\n")
    project.write("one/test_one.py", SPIN, "def test_one(perf, size): perf(spin, size)\n")
    body = "def test_two(perf): perf(spin, 10**6 if 'ONE' in __builtins__ else 7000)\n"
    project.write("two/test_two.py", SPIN, body)
    counts = project.run("--perf", "one", "two", "--size", "7000").counts()
    assert counts["test_one"] == pytest.approx(counts["test_two"], rel=0.001)


def test_thread_started_by_collection_is_there_for_each_test(project):
    body = """
    from concurrent.futures import ThreadPoolExecutor

    POOL = ThreadPoolExecutor(1)
    POOL.submit(int).result()

    @pytest.mark.parametrize("number", range(2))
    def test_a(perf, number):
        assert POOL.submit(int).result(timeout=30) == 0
        perf(spin, 1000)
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf")
    assert len(run.counts()) == 2 and "starts a thread ('ThreadPoolExecutor" in run, run


def test_ids_that_differ_between_the_processes_are_not_measured(project):
    body = """
    import random, uuid

    pytestmark = pytest.mark.counters

    @pytest.mark.parametrize("name", [str(uuid.uuid4())])
    def test_uuid(name): pass

    @pytest.mark.parametrize("pair", [(1, 2), (3, 4)][:: -1 if MEASURING else 1])
    def test_order(pair): pass

    @pytest.mark.parametrize("data", [[random.random()]])
    def test_random_data(data): pass
    """
    project.write("test_a.py", SPIN, MEASURING, body)
    run = project.run("--perf")
    assert set(run.counts()) == {"test_random_data[data0]"}
    assert "names other parameters" in run.tests["test_order[pair0]"]["reason"]
    assert "its id is different" in run


def test_own_time_limit_is_stretched_but_still_ends_a_hang(project):
    body = """
    import time

    pytestmark = [pytest.mark.counters, pytest.mark.timeout(0.5)]

    def test_slower_when_counted(): MEASURING and time.sleep(1)
    def test_hangs(): MEASURING and time.sleep(600)
    """
    project.write("test_a.py", SPIN, MEASURING, body)
    run = project.run("--perf", plugins=["timeout"])
    assert run.statuses == {"test_slower_when_counted": "new", "test_hangs": "not-measured"}


def running_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "cwd") == str(folder):
                found.append(process.name)
        except OSError:
            pass
    return found


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_an_interrupted_run(project, tmp_path, ending):
    body = f"""
    import pathlib, subprocess, time

    @pytest.fixture
    def resource():
        yield
        pathlib.Path("released").touch()

    @pytest.mark.counters
    def test_a(resource):
        if {ending == signal.SIGINT}:
            subprocess.Popen(["sleep", "600"])
        pathlib.Path("started").touch()
        time.sleep(600)
    """
    project.write("test_a.py", SPIN, body)
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "--perf"],
        cwd=project.root,
        env=project.environment(TMPDIR=str(temporary)),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for((project.root / "started").exists)
        assert len(running_in(project.root)) > 3
        process.send_signal(ending)
    wait_for(lambda: not running_in(project.root))
    if ending == signal.SIGINT:
        assert process.returncode == pytest.ExitCode.INTERRUPTED
        assert (project.root / "released").exists() and not list(temporary.glob("perfidious-*"))
