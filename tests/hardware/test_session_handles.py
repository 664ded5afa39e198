"""`global_handle` and `request_handle`, in a pytest run."""

import pytest

TESTS = """
    import pytest
    from pytest_perfidious import CounterIOError, global_handle, request_handle
    from tests.hardware.workloads import touch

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


def test_they_count_the_run_and_the_test(pytester):
    pytester.makeini("[pytest]\nperf_global_events = Faults, cs\nperf_request_events =\n  faults")
    pytester.makepyfile(TESTS)
    pytester.runpytest().assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("ini", "expected"),
    [
        ("", (False, False)),
        ("perf_global_events = task-clock", (True, False)),
        ("perf_request_events = task-clock", (False, True)),
    ],
)
def test_each_is_none_unless_configured(pytester, ini, expected):
    pytester.makeini(f"[pytest]\n{ini}")
    pytester.makepyfile(f"""
        from pytest_perfidious import global_handle, request_handle
        def test_it():
            assert (global_handle() is not None, request_handle() is not None) == {expected}
    """)
    pytester.runpytest().assert_outcomes(passed=1)


@pytest.mark.parametrize("key", ["perf_global_events", "perf_request_events"])
def test_a_bad_name_is_a_usage_error(pytester, key):
    pytester.makeini(f"[pytest]\n{key} = task-clok")
    result = pytester.runpytest()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"ERROR: {key}: unknown event*Did you mean task-clock*"])
