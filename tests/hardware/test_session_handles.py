"""`global_handle` and `request_handle`, in a pytest run."""

import inspect

import pytest

from tests.hardware import workloads
from tests.projects import SPIN

TESTS = """
    import pytest
    from pytest_perfidious import CounterIOError, global_handle, request_handle
    from workloads import touch

    between_tests = request_handle()
    kept = []

    def thousands(handle):
        return handle.read_dict()["page-faults"] // 1000

    @pytest.fixture
    def prepared():
        touch(2000)

    def test_first(prepared):
        touch(3000)
        assert thousands(request_handle()) == 5
        kept[:] = request_handle(), thousands(global_handle())
        request_handle().close()

    def test_second():
        touch(4000)
        assert thousands(request_handle()) == 4
        assert thousands(global_handle()) - kept[1] in (4, 5)
        assert kept[1] >= 5 and between_tests is None
        with pytest.raises(CounterIOError, match="closed"):
            kept[0].read()
"""


def test_they_count_the_run_and_the_test(project):
    ini = "[pytest]\nperf_global_events = Faults, cs\nperf_request_events =\n  faults"
    project.write("pytest.ini", ini)
    project.write("workloads.py", inspect.getsource(workloads))
    project.write("test_it.py", TESTS)
    assert "2 passed" in project.run()


@pytest.mark.parametrize(
    ("ini", "expected"),
    [
        ("", (False, False)),
        ("perf_global_events = task-clock", (True, False)),
        ("perf_request_events = task-clock", (False, True)),
    ],
)
def test_each_is_none_unless_configured(project, ini, expected):
    project.write("pytest.ini", f"[pytest]\n{ini}")
    project.write(
        "test_it.py",
        f"""
        from pytest_perfidious import global_handle, request_handle
        def test_it():
            assert (global_handle() is not None, request_handle() is not None) == {expected}
        """,
    )
    assert "1 passed" in project.run()


@pytest.mark.parametrize("key", ["perf_global_events", "perf_request_events"])
def test_a_bad_name_is_a_usage_error(project, key):
    project.write("pytest.ini", f"[pytest]\n{key} = task-clok")
    finished = project.run()
    assert finished.status == pytest.ExitCode.USAGE_ERROR
    assert f"ERROR: {key}: unknown event 'task-clok'. Did you mean task-clock" in finished


def test_they_do_not_disturb_the_gates_counts(project):
    project.write("test_it.py", SPIN, "@pytest.mark.counters\ndef test_it(): spin(20_000)")
    alone = project.run("--perf")
    keys = "perf_global_events = instructions\nperf_request_events = instructions"
    project.write("pytest.ini", f"[pytest]\n{keys}")
    beside = project.run("--perf")
    assert "1 passed" in beside
    assert beside.counts() == {"test_it": pytest.approx(alone.counts()["test_it"], rel=0.002)}
