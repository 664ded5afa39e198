"""Options, ini keys and markers, right and wrong."""

import pytest

from pytest_perfidious.counters.catalogue import get_engine
from tests.projects import SPIN

MARKED = "@pytest.mark.counters\ndef test_a(): spin(100)\n"


def assert_refused(run, *phrases):
    assert run.status == pytest.ExitCode.USAGE_ERROR, run
    assert run.output.count("ERROR") == 1 and "Traceback" not in run, run
    assert all(phrase in run for phrase in phrases), run


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--perf-events=instrucions"], "Did you mean instructions"),
        (["--perf-events=,"], "names no event"),
        (["--perf", "--perf-tolerance=lots"], "bad tolerance 'lots'"),
        (["--perf", "--perf-tolerance=cycels=3%"], "Did you mean cycles"),
        (["--perf", "--perf-engine=quantum"], "unknown engine 'quantum'"),
        (["--perf", "--perf-isolation=some"], "isolation is test, file or none"),
        (["--perf", "--perf-warmup=-1"], "warmup is a number of calls"),
        (["--perf", "--perf-timeout=0"], "bad timeout"),
        (["--perf", "--perf-baselines=missing"], "does not exist"),
        (["--perf", "--perf-prune"], "needs --perf-save"),
        (["--perf", "--perf-html=."], "is a folder"),
        (["--perf-save", "--perf-against=HEAD"], "cannot go with --perf-save"),
        (["--perf", "-o", "perf_strict=perhaps"], "perf_strict"),
    ],
)
def test_bad_option_gives_one_message(project, options, phrase):
    project.write("test_a.py", SPIN, MARKED)
    assert_refused(project.run(*options), phrase)
    assert not project.baselines()


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("'instrucions'", "Did you mean instructions"),
        ("tolerence='1%'", "unknown argument 'tolerence'"),
        ("warmup=-1", "warmup is a number of calls"),
        ("limit=5", "limit"),
        ("5", "event names or False"),
    ],
)
def test_bad_marker_names_its_test(project, arguments, phrase):
    project.write("test_a.py", SPIN, MARKED.replace("counters", f"counters({arguments})"))
    assert_refused(project.run("--perf"), "test_a.py::test_a", phrase)


def test_hardware_engine_without_a_pmu_is_refused(project):
    if get_engine("hardware").unavailable() is None:
        pytest.skip("needs a machine without a PMU")
    project.write("test_a.py", SPIN, MARKED)
    assert_refused(project.run("--perf", "--perf-engine=hardware"), "hardware engine", "emulated")


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_damaged_baseline_is_named_and_left_alone(project, workers):
    project.write("test_a.py", SPIN, MARKED)
    project.run("--perf-save")
    [file] = project.root.glob("baselines/*/test_a.py.json")
    file.write_bytes(file.read_bytes()[:40])
    before = project.baselines()
    run = project.run("--perf-save", workers, plugins=["xdist"])
    assert_refused(run, "test_a.py.json", "cut short")
    assert project.baselines() == before


def test_ini_keys_configure_but_do_not_start_a_run(project):
    ini = "perf_events = Instructions, cycles\nperf_baselines = kept\nperf_markdown = out/r.md\n"
    project.write("pytest.ini", "[pytest]\n", ini)
    project.write("sub/test_a.py", SPIN, MARKED)
    assert project.run("--perf-io").report is None
    run = project.run("--perf-save", cwd="sub")
    assert set(run.tests["test_a"]["events"]) == {"instructions", "cycles"}
    assert list(project.root.glob("kept/*/sub/test_a.py.json"))
    assert "test_a" in (project.root / "out/r.md").read_text().replace("\\", "")


def test_markers_on_modules_classes_and_functions_merge(project):
    body = """
    pytestmark = pytest.mark.counters("instructions", "page-faults")

    def test_module(): pass

    @pytest.mark.counters(False)
    def test_opted_out(perf): perf(spin, 1)

    @pytest.mark.counters("instructions")
    class TestClass:
        @pytest.mark.counters(limit={"cycles": 10**9})
        def test_method(self): pass
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf")
    assert {name: set(row["events"]) for name, row in run.tests.items()} == {
        "test_module": {"instructions", "page-faults"},
        "TestClass::test_method": {"instructions", "cycles"},
    }


def test_unused_plugin_loads_next_to_nothing(project):
    body = """
    import sys

    @pytest.mark.counters
    def test_a():
        ours = {name for name in sys.modules if name.startswith("pytest_perfidious.")}
        assert {name.partition(".")[2] for name in ours} == {"plugin", "hooks", "errors"}
    """
    project.write("test_a.py", SPIN, body)
    assert project.run("--strict-markers").status == 0
