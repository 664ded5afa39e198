"""What a count must not depend on."""

import shutil
import sysconfig

import pytest

from tests.projects import SPIN, Project

needs_own_allocator = pytest.mark.skipif(
    sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python's allocator cannot be replaced"
)

WORK = """
import json, random, re, sqlite3, time

DATA = [{"id": n, "name": str(random.random())} for n in range(200)]
pytestmark = pytest.mark.counters

@pytest.fixture
def heavy():
    yield spin(100_000)
    spin(100_000)

def test_empty(): pass
def test_empty_with_fixtures(heavy, tmp_path): pass
def test_json(): json.loads(json.dumps(DATA))
def test_regex(): re.findall(r"\\d+\\.(\\d)", str(DATA))
def test_sets(): sorted({row["name"] for row in DATA})
def test_random(): spin(random.randrange(5_000, 50_000))
def test_prints(): print(DATA)
def test_garbage(): [[[] for _ in range(50)] for _ in range(500)]

def test_sqlite():
    database = sqlite3.connect(":memory:")
    database.execute("create table t (id, name)")
    database.executemany("insert into t values (:id, :name)", DATA)
    database.close()

def test_first_import():
    import late
"""
LATE = "".join(f"def function_{n}(a, b=({n},)): return a + b\n" for n in range(300)) + (
    "TABLE = [str(n) for n in range(5000)]\n"
)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reference") / "p")
    project.write("test_work.py", SPIN, WORK)
    project.write("late.py", LATE)
    counts = project.run("--perf").counts()
    assert project.run("--perf-save").status == 0
    return project, counts


def test_empty_body_reads_under_100(reference):
    _, counts = reference
    assert counts["test_empty"] < 100 and counts["test_empty_with_fixtures"] < 100


def test_imported_code_counts_but_its_compiling_does_not(reference):
    _, counts = reference
    assert 500_000 < counts["test_first_import"] < 20_000_000


@pytest.fixture(scope="module")
def disturbed_runs(reference, tmp_path_factory):
    original, _ = reference
    moved = Project(tmp_path_factory.mktemp("moved") / ("a much longer path " * 4) / "the checkout")
    shutil.copytree(original.root / "baselines", moved.root / "baselines")
    for name in ("test_work.py", "late.py"):
        shutil.copy(original.root / name, moved.root)
    moved.edit("test_work.py", "def test_empty()", "def unused(a): return {a}\ndef test_empty()")
    moved.write("test_earlier.py", "import json, late\ndef test_it(perf): perf(json.dumps, 1)\n")
    environment = {
        "PYTHONHASHSEED": "99",
        "PYTHONMALLOC": "debug",
        "PYTHONDEVMODE": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PADDING": "x" * 3001,
    }
    return [
        moved.run("--perf", "-vs", "-p", "randomly", env=environment),
        original.run("--perf", "-k", "regex or random or import or sqlite"),
    ]


def test_no_change_but_to_the_work_raises_an_alarm(disturbed_runs):
    for run in disturbed_runs:
        statuses = {status for name, status in run.statuses.items() if name != "test_it"}
        assert run.status == 0 and statuses == {"ok"}


@needs_own_allocator
def test_counts_survive_every_change_that_is_not_to_the_work(reference, disturbed_runs):
    _, expected = reference
    for run in disturbed_runs:
        # The first sample, since measuring again would hide a drift.
        counts = {
            name: run.tests[name]["events"]["instructions"].get("samples", [value])[0]
            for name, value in run.counts().items()
            if name != "test_it"
        }
        assert len(counts) >= 4
        assert counts == pytest.approx(
            {name: expected[name] for name in counts}, rel=0.003, abs=100
        )


def test_numpy_adds_no_idle_threads_and_no_randomness(project):
    body = """
    import numpy

    SIZE = numpy.random.randint(5_000, 50_000)

    def test_seeded_on_import(perf): perf(spin, SIZE)
    def test_seeded_in_test(perf): perf(spin, numpy.random.randint(5_000, 50_000))
    def test_loop(perf): perf(spin, 50_000)
    """
    project.write("test_numpy.py", SPIN, body)
    project.write("test_plain.py", SPIN, "def test_plain(perf): perf(spin, 50_000)\n")
    first, second = (project.run("--perf", env={"OPENBLAS_NUM_THREADS": n}).counts() for n in "14")
    assert first == pytest.approx(second, rel=0.001)
    assert first["test_loop"] == pytest.approx(first["test_plain"], rel=0.001)


def test_work_elsewhere_is_counted_or_said_to_be_missing(project):
    body = """
    import os, subprocess, sys, threading
    from concurrent.futures import ThreadPoolExecutor

    pytestmark = pytest.mark.counters

    @pytest.fixture
    def pool():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()
            yield pool

    def test_here(): spin(100_000)
    def test_pool(pool): pool.submit(spin, 100_000).result()

    def test_thread():
        thread = threading.Thread(target=spin, args=[100_000])
        thread.start()
        thread.join()

    def test_fork():
        if not os.fork():
            spin(100_000)
            os._exit(0)
        os.wait()

    def test_subprocess(): subprocess.run([sys.executable, "-Sc", "pass"])
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf", "--perf-engine=emulated")
    counts = run.counts()
    for name in ("test_pool", "test_thread", "test_fork"):
        assert counts[name] == pytest.approx(counts["test_here"], rel=0.15), name
    assert "child" in run.tests["test_subprocess"]["reason"]


@needs_own_allocator
@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_addresses_do_not_depend_on_what_was_loaded_before(tmp_path, mode):
    body = """
    import library

    OWN = [library.Thing() for _ in range(500)]

    @pytest.fixture
    def made(): return library.Thing()

    def test_class(perf): perf(spin, id(library.Thing) % 9973)
    def test_library(perf): perf(spin, id(library.TABLE) % 9973)
    def test_own(perf): perf(spin, id(OWN[-1]) % 9973)
    def test_fixture(perf, made): perf(spin, id(made) % 9973)
    def test_local(perf): perf(spin, id(library.Thing()) % 9973)
    """
    counts = []
    for place, clutter in (("p", 0), ("a/longer/" * 9 + "p", 7777)):
        project = Project(tmp_path / place)
        project.write("library.py", "class Thing: pass\nTABLE = {n: [n] for n in range(99)}\n")
        project.write("conftest.py", f"KEPT = [(str(n), [n], {{}}) for n in range({clutter})][::3]")
        project.write("test_a.py", SPIN, body)
        options = ["--perf", f"--import-mode={mode}", "-o", "pythonpath=."]
        counts.append(project.run(*options, env={"PADDING": "x" * clutter}).counts())
    assert len(counts[0]) == 5 and len(set(counts[0].values())) == 5
    assert counts[1] == pytest.approx(counts[0], rel=0.001, abs=100)


def test_a_warning_on_import_is_still_laid_on_the_importer(project):
    project.write("old.py", "import warnings\nwarnings.warn('gone', stacklevel=2)\n")
    body = """
    import warnings

    with warnings.catch_warnings(record=True) as CAUGHT:
        warnings.simplefilter("always")
        import old

    @pytest.mark.counters
    def test_a(): assert [warning.filename for warning in CAUGHT] == [__file__]
    """
    project.write("test_a.py", SPIN, body)
    assert project.run("--perf").statuses == {"test_a": "new"}


def test_a_fixture_requested_during_a_count_adds_only_its_own_work(project):
    body = """
    @pytest.fixture
    def late(): pass

    @pytest.fixture(params=[10, 50_000])
    def objects(request): return [[] for _ in range(request.param)]

    @pytest.mark.counters
    def test_a(objects, request): request.getfixturevalue("late")
    """
    project.write("test_a.py", SPIN, body)
    counts = project.run("--perf").counts()
    assert counts["test_a[50000]"] == pytest.approx(counts["test_a[10]"], rel=0.05)


def test_a_module_that_looks_for_its_importer_finds_it(project):
    library = """
    import sys

    frame = sys._getframe(1)
    while frame.f_globals["__name__"].startswith("importlib"):
        frame = frame.f_back
    IMPORTER = frame.f_globals["__name__"]
    """
    body = """
    import library

    @pytest.mark.counters
    def test_a(): assert library.IMPORTER == __name__
    """
    project.write("library.py", library)
    project.write("test_a.py", SPIN, body)
    assert project.run("--perf").statuses == {"test_a": "new"}


def test_unusual_imports_behave_as_they_do_natively(project):
    body = """
    import importlib.util, sys, threading, tracemalloc

    tracemalloc.start()
    with pytest.raises(ZeroDivisionError) as FAILED:
        import broken
    thread = threading.Thread(target=__import__, args=["threaded"])
    thread.start()
    import reloaded
    thread.join()
    tracemalloc.stop()
    OLD = reloaded.TABLE
    importlib.reload(reloaded)

    spec = importlib.util.find_spec("lazy")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sys.modules["lazy"] = lazy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(lazy)

    @pytest.mark.counters("instructions", "allocations")
    def test_a():
        assert [entry.path.name for entry in FAILED.traceback] == ["test_a.py", "broken.py"]
        assert OLD == reloaded.TABLE == lazy.TABLE == sys.modules["threaded"].TABLE
        for row in OLD:
            row.extend(range(600))
        OLD.clear()
    """
    for name in ("threaded", "reloaded", "lazy"):
        project.write(f"{name}.py", "TABLE = [[str(n)] for n in range(500)]\n")
    project.write("broken.py", "1 / 0\n")
    project.write("test_a.py", SPIN, body)
    assert project.run("--perf").statuses == {"test_a": "new"}
