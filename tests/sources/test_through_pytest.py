"""Custom counters in real pytest runs."""

import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "custom_counters"
SOURCE = """
from pytest_perfidious.sources import CounterSource

def pytest_perfidious_sources():
    source = CounterSource({0!r})
    source.add_counter({0!r}, "About {0}", read={1})
    return [source]
"""


def test_the_examples_catch_an_n_plus_1_query_and_an_imbalance_under_xdist(project):
    shutil.copytree(EXAMPLES, project.root, dirs_exist_ok=True)
    saved = project.run("--perf-save", "-n2", plugins=["xdist"])
    assert saved.status == 0, saved
    assert saved.counts("sql-statements") == {"test_every_book_has_its_author": 1}
    assert saved.counts("pool.bytes") == {"test_blocks_are_shared_out": 1_340_000}

    project.edit("sql/test_books.py", "= with_one_join", "= with_a_query_each")
    project.edit("cores/test_balance.py", "submit(number % 4", "submit(number % 2")
    changed = project.run("--perf", "-n2", plugins=["xdist"])
    assert changed.status == 1
    assert "2 failed" in changed
    assert changed.counts("sql-statements") == {"test_every_book_has_its_author": 21}
    events = changed.tests["test_blocks_are_shared_out"]["events"]
    regressed = [name for name, figure in events.items() if figure["status"] == "regressed"]
    assert regressed == ["pool.bytes.core0", "pool.bytes.core1"]


def test_broken_sources_are_named_and_spoil_only_their_own_counters(project):
    project.write("good.py", "CALLS = []\n", SOURCE.format("calls", "lambda: len(CALLS)"))
    project.write("raising.py", SOURCE.format("raising", "lambda: 1 / 0"))
    project.write("hanging.py", "import time\n", SOURCE.format("hanging", "lambda: time.sleep(99)"))
    project.write(
        "conftest.py",
        """
        from pytest_perfidious.sources import guard

        guard.PATIENCE = 1
        pytest_plugins = ["good", "raising", "hanging"]

        def pytest_perfidious_sources():
            raise OSError("no driver")
        """,
    )
    project.write(
        "test_it.py",
        """
        import good

        def test_it(perf):
            with perf.measure("twice") as counts:
                good.CALLS += [1, 2]
            assert counts["calls"] == 2
        """,
    )
    run = project.run("--perf-events=raising,hanging,calls")
    assert "1 passed" in run
    assert run.counts("calls") == {"test_it#twice": 2}
    assert "source raising: reading raising raised ZeroDivisionError" in run
    assert "source hanging: reading hanging did not return" in run

    run = project.run("--perf-events=npu-jobs")
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert "conftest.py raised OSError: no driver" in run


def test_a_built_in_name_cannot_be_taken(project):
    project.write("conftest.py", SOURCE.format("task-clock", "int"))
    project.write("test_it.py", "def test_it(): pass")
    run = project.run("--perf-all")
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert "'task-clock', which is a built-in event" in run
    assert "Traceback" not in run


def test_list_finds_sources_without_running_or_writing_anything(project):
    project.write("pytest.ini", "[pytest]\npythonpath = .\naddopts = --junitxml=junit.xml\n")
    project.write("plugin.py", SOURCE.format("from-a-plugin", "int"))
    project.write("conftest.py", "pytest_plugins = ['plugin']")
    project.write("deep/down/conftest.py", SOURCE.format("from-below", "int"))
    project.write("deep/down/test_it.py", "open('imported', 'w')")
    run = project.run("list", program=["-m", "pytest_perfidious"])
    assert run.status == 0
    assert "About from-a-plugin" in run
    assert "About from-below" in run
    assert not {"junit.xml", "imported"} & {path.name for path in project.root.iterdir()}
