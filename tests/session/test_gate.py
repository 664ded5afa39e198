"""The main job and the gate's rules, through pytest."""

import json
import re
import shlex

import pytest

from tests.projects import SPIN

TWO_TESTS = """
@pytest.mark.counters
def test_body():
    spin(20_000)

def test_call(perf):
    assert perf(spin, 10_000) == 15_000
"""


@pytest.fixture
def saved(project):
    project.write("test_a.py", SPIN, TWO_TESTS)
    assert project.run("--perf-save").status == 0
    return project


def test_regression_fails_as_a_test_and_its_command_accepts_it(project):
    events = "--perf-events=instructions,cycles"
    project.write("tests/test_a.py", SPIN, TWO_TESTS)
    first = project.run(events)
    assert first.status == 0 and "no baselines yet" in first and not project.baselines()
    assert project.run(events, "--perf-save").status == 0
    assert project.run(events).statuses == {"test_body": "ok", "test_call": "ok"}

    project.edit("tests/test_a.py", "20_000", "20_400")
    run = project.run(events, cwd="tests")
    assert run.status == 1 and "1 failed, 1 passed" in run
    assert run.statuses == {"test_body": "regressed", "test_call": "ok"}
    figure = run.tests["test_body"]["events"]["instructions"]
    assert figure["value"] / figure["baseline"] == pytest.approx(1.02, abs=0.004)
    assert len(figure["samples"]) > 1
    assert f"baseline {figure['baseline']:,}" in run and f"count {figure['value']:,}" in run
    command = re.search(r"accept it:\n +pytest (.*)", run.output)[1]
    assert project.run(*shlex.split(command), cwd="tests").status == 0
    assert project.run(events).status == 0


def test_unchanged_save_and_small_drift_leave_the_files_alone(saved):
    before = saved.baselines()
    saved.edit("test_a.py", "20_000", "20_100")
    assert saved.run("--perf-save").status == 0
    assert saved.baselines() == before


def test_tolerance_comes_from_marker_then_option_then_ini(saved):
    saved.edit("test_a.py", "20_000", "21_000")
    saved.write("pytest.ini", "[pytest]\nperf_tolerance = instructions=150%\n")
    assert saved.run("--perf").status == 0
    assert saved.run("--perf", "--perf-tolerance=0.5%").status == 1
    saved.edit("test_a.py", "counters\n", "counters(tolerance={'instructions': '10%'})\n")
    assert saved.run("--perf", "--perf-tolerance=0.5%").status == 0


def test_limit_holds_without_a_baseline_and_on_a_save(project):
    project.write("test_a.py", SPIN, TWO_TESTS)
    project.edit("test_a.py", "counters\n", "counters(limit={'instructions': 1000})\n")
    run = project.run("--perf-save")
    assert run.status == 1 and "over its limit" in run
    assert set(project.entries()) == {"test_call"}


def test_strict_fails_new_improved_and_vanished_tests(saved):
    saved.edit("test_a.py", "20_000", "15_000")
    saved.edit("test_a.py", "test_call", "test_renamed")
    relaxed = saved.run("--perf")
    assert relaxed.status == 0 and "Vanished" in relaxed
    assert relaxed.statuses == {"test_body": "improved", "test_renamed": "new"}
    strict = saved.run("--perf", "--perf-strict")
    assert "2 failed" in strict and "test_call" in strict.report["problems"][0]


def test_gated_test_that_stops_using_its_fixture_fails(saved):
    saved.edit("test_a.py", "perf(spin, 10_000)", "spin(10_000)")
    run = saved.run("--perf")
    assert "1 failed, 1 passed" in run and "passed nothing to its fixture" in run


def test_report_path_that_would_move_the_root_is_refused(saved, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/summary.md").touch()
    run = saved.run("--perf", "--perf-markdown", "../out/summary.md")
    assert run.status == 4 and "--perf-markdown=../out/summary.md" in run


def test_nothing_compared_fails_the_run(saved):
    saved.edit("test_a.py", "def test_", "def test_other_")
    run = saved.run("--perf")
    assert run.status == 1 and "2 passed" in run and "Nothing was compared" in run


def test_baselines_of_another_environment_fail_the_run(saved):
    [manifest] = saved.root.glob("baselines/*/environment.json")
    data = json.loads(manifest.read_text())
    data["environment"]["libc"] = "glibc 1.0"
    manifest.write_text(json.dumps(data))
    manifest.parent.rename(manifest.parent.with_name("elsewhere"))
    run = saved.run("--perf")
    assert run.status == 1 and "libc glibc 1.0 ->" in run


def test_event_missing_from_an_entry_fails(saved):
    run = saved.run("--perf-events=instructions,cycles")
    assert "2 failed" in run and "has no baseline" in run


def test_save_keeps_entries_of_skipped_failed_and_deselected_tests(project):
    names = ["skipped", "failed", "deselected", "xfailed", "broken_teardown", "gone", "changed"]
    tests = "".join(f"def test_{name}(request):\n    spin(1000)  # {name}\n" for name in names)
    project.write("test_a.py", SPIN, "pytestmark = pytest.mark.counters\n", tests)
    project.write("test_b.py", SPIN, TWO_TESTS)
    project.write("test_deleted.py", SPIN, "def test_deleted(perf): perf(spin, 9)\n")
    project.run("--perf-save")
    before = project.entries()
    project.edit("test_a.py", "1000", "2000")
    project.edit("test_a.py", "  # skipped", "; pytest.skip()")
    project.edit("test_a.py", "  # failed", "; assert False")
    project.edit("test_a.py", "  # xfailed", "; pytest.xfail()")
    project.edit("test_a.py", "  # broken_teardown", "; request.addfinalizer(lambda: 1 / 0)")
    project.edit("test_a.py", "test_gone", "gone")
    project.write("test_b.py", "import pytest\npytest.skip(allow_module_level=True)\n")
    (project.root / "test_deleted.py").unlink()
    project.run("--perf-save", "--perf-prune", "-k", "not deselected")
    after = project.entries()
    assert after.pop("test_changed") != before.pop("test_changed")
    assert after == {k: v for k, v in before.items() if k not in ("test_gone", "test_deleted")}


@pytest.mark.parametrize("selection", ["test_a.py::test_call", "--lf"])
def test_prune_spares_tests_that_collection_left_out(saved, selection):
    saved.write("conftest.py", "import os\ndef pytest_runtest_call(): os.environ['SET']\n")
    assert saved.run("-k", "test_call").status == 1
    saved.write("conftest.py", "")
    run = saved.run("--perf-save", "--perf-prune", selection)
    assert "1 passed" in run and set(saved.entries()) == {"test_body", "test_call"}


def test_a_file_has_the_same_entries_in_a_locale_that_cannot_spell_it(project):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    project.write("é/test_é.py", SPIN, TWO_TESTS)
    project.write("é/test_ü.py", SPIN, TWO_TESTS)
    assert project.run("--perf-save").status == 0
    before = project.baselines()
    # pytest's own cache cannot store such a name.
    options = ["-p", "no:cacheprovider", "--ignore=é/test_ü.py"]
    run = project.run("--perf-save", "--perf-prune", *options, env=ascii_only)
    assert run.statuses == {"test_body": "ok", "test_call": "ok"}
    assert project.baselines() == before


def test_unsteady_test_is_named_and_raises_no_alarm(project):
    counter = project.write("runs", "")
    body = f"""
    @pytest.fixture
    def rounds():
        with open({str(counter)!r}, "a") as file:
            return 10_000 + 1000 * ((file.tell() + file.write("x")) % 4)

    @pytest.mark.counters
    def test_wobbly(rounds):
        spin(rounds)
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf-save")
    assert run.statuses == {"test_wobbly": "unsteady"} and "Too unsteady" in run
    assert project.run("--perf").status == 0
    project.edit("test_a.py", "    spin(rounds)", "    spin(rounds * 3)")
    assert project.run("--perf").statuses == {"test_wobbly": "regressed"}


def test_one_high_count_is_measured_again_before_it_fails(project):
    flag = project.root / "unlucky"
    body = f"""
    import os

    @pytest.fixture
    def rounds():
        try:
            os.remove({str(flag)!r})
        except OSError:
            return 10_000
        return 20_000

    @pytest.mark.counters
    def test_a(rounds):
        spin(rounds)
    """
    project.write("test_a.py", SPIN, body)
    project.run("--perf-save")
    flag.touch()
    run = project.run("--perf")
    high, usual = run.tests["test_a"]["events"]["instructions"]["samples"]
    assert run.status == 0 and high > 1.9 * usual


def test_no_marked_test_is_said(project):
    project.write("test_a.py", "def test_a(): pass\n")
    run = project.run("--perf")
    assert run.status == 0 and "pytest.mark.counters" in run and "--perf-all" in run


def test_interrupted_save_writes_nothing(project):
    project.write("test_a.py", SPIN, TWO_TESTS, "def test_stop(): raise KeyboardInterrupt\n")
    run = project.run("--perf-save")
    assert run.status == 2 and "nothing was saved" in run and not project.baselines()


def test_summary_is_short_and_narrow_for_many_tests(project):
    body = """
    @pytest.mark.counters
    @pytest.mark.parametrize("name", [f"{n}-" + "long" * 30 for n in range(60)])
    def test_a(name): pass
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf")
    lines = run.output.partition(" perfidious ")[2].splitlines()
    assert len(run.tests) == 60 and len(lines) < 30 and max(map(len, lines)) <= 80
