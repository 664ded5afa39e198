"""Working beside other plugins and other ways of running pytest."""

import socket
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from tests.projects import SPIN

MANY = """
import os
from unittest import mock

@pytest.fixture(scope="session")
def exclusive(request):
    worker = getattr(request.config, "workerinput", {}).get("workerid")
    lock = request.config.rootpath / f"lock-{worker}"
    lock.mkdir()
    yield
    lock.rmdir()

@pytest.mark.counters
@pytest.mark.xdist_group("all")
@pytest.mark.parametrize("size", range(COUNT))
def test_many(size, exclusive):
    with mock.patch.dict(os.environ):
        spin(5000 + size)
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    from tests.projects import Project

    project = Project(tmp_path_factory.mktemp("reference") / "project")
    project.write("test_a.py", SPIN, MANY.replace("COUNT", "6"))
    project.write("pytest.ini", "[pytest]\nmarkers = xdist_group\n")
    assert project.run("--perf-save").status == 0
    return project


def assert_same_counts(run):
    assert run.status == 0 and len(run.tests) == 6, run
    for row in run.tests.values():
        figure = row["events"]["instructions"]
        assert figure["value"] == pytest.approx(figure["baseline"], rel=0.003)


@pytest.mark.parametrize(
    "mode", ["load", "loadscope", "loadfile", "loadgroup", "worksteal", "each"]
)
def test_xdist_modes_count_the_same(reference, mode):
    assert_same_counts(reference.run("--perf", "-n2", f"--dist={mode}", plugins=["xdist"]))


def test_save_under_four_workers_keeps_every_entry(project):
    project.write("test_a.py", SPIN, MANY.replace("COUNT", "200"))
    assert project.run("--perf-save", "-n4", plugins=["xdist"]).status == 0
    assert len(project.entries()) == 200


def test_socket_worker_needs_no_baselines_on_its_disk(reference, tmp_path):
    """The worker runs where the controller's baselines folder does not exist."""
    server = """
import execnet, socket, sys
from execnet.script import socketserver
listener = socket.socket(fileno=int(sys.argv[1]))
socketserver.execmodel = execnet.gateway_base.get_execmodel("main_thread_only")
socketserver.startserver(listener, loop=False)
"""
    remote = tmp_path / "remote"
    remote.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", server, str(listener.fileno())]
        environment = reference.environment(["xdist"])
        with subprocess.Popen(
            command, cwd=remote, env=environment, pass_fds=[listener.fileno()]
        ) as worker:
            try:
                run = reference.run(
                    "--perf",
                    "-d",
                    f"--tx=socket=127.0.0.1:{listener.getsockname()[1]}//chdir={remote}",
                    f"--rsyncdir={reference.root}",
                    "--rsyncignore=*baselines*",
                    reference.root / "test_a.py",
                    plugins=["xdist"],
                )
            finally:
                worker.kill()
    assert_same_counts(run)
    assert list(remote.rglob("test_a.py")) and not list(remote.rglob("*.json"))


def test_coverage_and_counts_leave_each_other_alone(reference):
    def coverage_table(run):
        return [
            line for line in run.output.splitlines() if line.startswith(("test_a.py ", "TOTAL"))
        ]

    options = ("-q", "--cov=.", "--cov-branch")
    run = reference.run("--perf", *options, plugins=["pytest_cov"])
    assert_same_counts(run)
    plain = coverage_table(reference.run(*options, plugins=["pytest_cov"]))
    assert len(plain) == 2 and coverage_table(run) == plain


@pytest.mark.parametrize(
    ("options", "plugins"),
    [
        (["-p", "no:cacheprovider", "-p", "no:logging", "-Werror"], []),
        (["--import-mode=importlib", "-vv", "-s", "--", "test_a.py"], []),
        (["-p", "randomly", "-p", "timeout", "--timeout=60", "--pdb"], []),
    ],
)
def test_options_do_not_change_counts(reference, options, plugins):
    assert_same_counts(reference.run("--perf", *options, plugins=plugins))


def test_pytest_main_can_be_called_twice_with_plugin_objects(project):
    plugin = "import pytest\nclass Sizes:\n    @pytest.fixture\n    def size(self): return 1000\n"
    project.write("sizes.py", plugin)
    project.write("test_a.py", SPIN, "def test_a(perf, size): perf(spin, size)\n")
    main = """
    import sys, pytest, sizes
    assert pytest.main(["--perf-save"], plugins=[sizes.Sizes()]) == 0
    sys.exit(pytest.main(sys.argv[1:], plugins=[sizes.Sizes()]))
    """
    project.write("main.py", main)
    assert project.run("--perf", program=["main.py"]).statuses == {"test_a": "ok"}


def test_only_the_awaited_body_or_test_method_is_counted(project):
    body = """
    import asyncio, unittest

    pytestmark = pytest.mark.counters

    @pytest.fixture
    def anyio_backend(): return "asyncio"

    def test_sync(): spin(20_000)

    @pytest.mark.asyncio
    async def test_asyncio(): spin(20_000)

    @pytest.mark.asyncio
    async def test_asyncio_empty(): pass

    @pytest.mark.anyio
    async def test_anyio(): spin(20_000)

    @pytest.mark.asyncio
    async def test_awaited_call(perf):
        async def work():
            await asyncio.sleep(0)
            return spin(20_000)
        assert await perf(work) == 30_000

    @pytest.mark.asyncio
    async def test_awaited_lambda(perf):
        async def work(rounds): return spin(rounds)
        assert await perf(lambda: work(20_000)) == 30_000

    class TestCase(unittest.TestCase):
        def setUp(self): spin(100_000)
        def tearDown(self): spin(100_000)
        def test_method(self): spin(20_000)

    class TestAsyncCase(unittest.IsolatedAsyncioTestCase):
        async def asyncSetUp(self): spin(100_000)
        async def test_method(self): spin(20_000)
    """
    project.write("test_a.py", SPIN, body)
    project.write("pytest.ini", "[pytest]\nasyncio_default_fixture_loop_scope = function\n")
    run = project.run("--perf", "-Werror", plugins=["asyncio", "anyio"])
    counts = run.counts()
    assert run.status == 0 and len(counts) == 8, run
    assert counts.pop("test_asyncio_empty") < 100
    assert counts == pytest.approx(dict.fromkeys(counts, counts["test_sync"]), rel=0.1)


def test_rerun_test_gives_one_clean_count(project):
    body = """
    attempts = []

    @pytest.mark.counters
    def test_steady(): spin(20_000)

    @pytest.mark.counters
    @pytest.mark.flaky(reruns=1)
    def test_flaky():
        attempts.append(spin(20_000))
        assert len(attempts) == 2
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf-save", plugins=["xdist", "rerunfailures"])
    counts = run.counts()
    assert "2 passed, 1 rerun" in run and "starts a thread" not in run
    assert counts["test_flaky"] == pytest.approx(counts["test_steady"], rel=0.1)
    project.edit("test_a.py", "test_steady(): spin(20", "test_steady(): spin(30")
    assert "1 failed, 1 passed" in project.run("--perf", "--reruns=2", plugins=["rerunfailures"])


def test_failed_subtest_or_unittest_failure_is_not_saved(project):
    body = """
    import unittest

    @pytest.mark.counters
    class TestCase(unittest.TestCase):
        def test_fails(self): self.fail()
        def test_subtests_pass(self):
            for number in range(3):
                with self.subTest(number): pass
        def test_subtest_fails(self):
            for number in range(3):
                with self.subTest(number): assert number != 1
    """
    project.write("test_a.py", SPIN, body)
    assert project.run("--perf-save").status == 1
    assert set(project.entries()) == {"TestCase::test_subtests_pass"}


def test_conftest_still_sees_the_selection(project):
    conftest = """
    import pytest

    def pytest_collection_modifyitems(config, items):
        for item in [] if config.option.keyword else items:
            item.add_marker(pytest.mark.skip("only with -k"))
    """
    project.write("conftest.py", conftest)
    project.write("test_a.py", SPIN, "def test_slow(perf): perf(spin, 10)\n")
    assert project.run("--perf", "-k", "slow").statuses == {"test_slow": "new"}


def test_pdb_opens_once_for_a_real_failure(project):
    project.write("test_a.py", SPIN, "@pytest.mark.counters\ndef test_a(): assert spin(1)\n")
    run = project.run("--perf", "--pdb", stdin="continue\n")
    assert run.status == 1 and run.output.count("entering PDB") == 1


def test_last_failed_reruns_a_regression(project):
    body = "def test_a(perf): perf(spin, 1000)\ndef test_b(perf): perf(spin, 3000)\n"
    project.write("test_a.py", SPIN, body)
    project.run("--perf-save")
    project.edit("test_a.py", "1000", "2000")
    project.run("--perf")
    assert project.run("--perf", "--lf").statuses == {"test_a": "regressed"}


def test_perf_all_gates_unmarked_tests_and_doctests(project):
    body = '''
    def documented():
        """
        >>> spin(1000)
        1500
        """

    def test_a(): spin(1000)

    @pytest.mark.counters(False)
    def test_b(): pass
    '''
    project.write("test_a.py", SPIN, body)
    project.run("--perf-all", "--perf-save", "--doctest-modules")
    project.edit("test_a.py", "number & 3", "int(number) & 3")
    run = project.run("--perf-all", "--doctest-modules")
    assert run.statuses == {"test_a": "regressed", "test_a.documented": "regressed"}


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_junit_has_the_counts_as_text(project, workers):
    body = "def test_a(perf):\n    with perf.measure('<b>&'): spin(100)\n"
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf", "--junitxml=j.xml", workers, plugins=["xdist"])
    properties = ElementTree.parse(project.root / "j.xml").iter("property")
    assert {node.get("name"): node.get("value") for node in properties} == {
        "perf:<b>&:status": "new",
        "perf:<b>&:instructions": str(run.counts()["test_a#<b>&"]),
    }
