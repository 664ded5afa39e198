"""--perf-against, on real repositories in each layout that points back at the working tree."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.projects import SPIN

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

LIBRARY = SPIN + "def work(): return spin(10_000)\n"
TESTS = "from mylib import work\ndef test_work(perf): perf(work)\ndef test_other(perf): perf(int)\n"
FINDER = """
import importlib.util, sys

class Finder:
    def find_spec(self, name, path, target=None):
        if name == "mylib":
            return importlib.util.spec_from_file_location(name, {file!r})

sys.meta_path.insert(0, Finder())
"""


def git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, cwd=project.root, check=True, capture_output=True).stdout


def commit(project, library="src/mylib/__init__.py"):
    project.write(library, LIBRARY)
    project.write("tests/test_a.py", TESTS)
    project.write(".gitignore", "__pycache__/\n*.so\n")
    git(project, "init")
    git(project, "add", ".")
    git(project, "commit", "-m", "first")


@pytest.mark.parametrize("layout", ["flat", "ini", "path", "finder", "installed"])
def test_regression_is_caught_in_every_layout(project, tmp_path, layout):
    library = {"flat": "mylib/__init__.py", "finder": "odd/place/__init__.py"}.get(
        layout, "src/mylib/__init__.py"
    )
    site = tmp_path / "site"
    site.mkdir()
    if layout == "ini":
        project.write("pytest.ini", "[pytest]\npythonpath = src\n")
    if layout == "finder":
        (site / "sitecustomize.py").write_text(FINDER.format(file=str(project.root / library)))
    commit(project, library)
    project.edit(library, "10_000", "10_300")
    project.write("tests/test_new.py", "def test_new(perf): perf(int)\n")
    if layout == "installed":
        shutil.copytree(project.root / "src/mylib", site / "mylib")
    environment = {"PYTHONPATH": str(project.root / "src" if layout == "path" else site)}
    state = git(project, "status", "--porcelain"), git(project, "worktree", "list")
    run = project.run("--perf-against=HEAD", env=environment)
    assert run.statuses == {"test_work": "regressed", "test_other": "ok", "test_new": "new"}, run
    assert run.status == 1 and "in HEAD" in run and "spin" in run and "--perf-save" not in run
    assert state == (git(project, "status", "--porcelain"), git(project, "worktree", "list"))


def test_installed_namespace_package_in_an_odd_folder_is_redirected(project, tmp_path):
    commit(project, "code/acme/mylib/__init__.py")
    project.edit("tests/test_a.py", "from mylib", "from acme.mylib")
    git(project, "commit", "-am", "second")
    project.edit("code/acme/mylib/__init__.py", "10_000", "10_300")
    shutil.copytree(project.root / "code", tmp_path / "site")
    run = project.run("--perf-against=HEAD", env={"PYTHONPATH": str(tmp_path / "site")})
    assert run.statuses == {"test_work": "regressed", "test_other": "ok"}, run


def test_paths_in_ids_or_in_the_work_and_a_mended_xfail_raise_no_alarm(project):
    body = """
    import pathlib

    @pytest.mark.parametrize("path", [__file__])
    def test_path(perf, path): perf(lambda: pathlib.Path(path).resolve())

    @pytest.mark.xfail
    def test_mended(perf): perf(lambda: 1 / 0)
    """
    project.write("test_b.py", SPIN, body)
    commit(project, "mylib.py")
    project.edit("test_b.py", "1 / 0", "1")
    project.edit("test_b.py", "@pytest.mark.xfail", "")
    run = project.run("--perf-against=HEAD", "test_b.py")
    assert run.statuses == {"test_path[<root>/test_b.py]": "ok", "test_mended": "new"}, run


def test_fresh_checkouts_cold_cache_and_conftests_variables_hide_nothing(project):
    conftest = "import os\nos.environ.setdefault('APP_HOME', os.path.dirname(__file__))\n"
    body = """
    import os, pathlib

    @pytest.mark.counters
    def test_cached():
        home = pathlib.Path(os.environ["APP_HOME"])
        if not (home / "cache").exists():
            spin(100_000)
            (home / "cache").touch()
        spin(int((home / "rounds").read_text()))
    """
    project.write("conftest.py", conftest)
    project.write("test_b.py", SPIN, body)
    project.write("rounds", "10000")
    commit(project, "mylib.py")
    project.write("rounds", "11000")
    project.write("cache", "")
    assert project.run("--perf-against=HEAD", "test_b.py").statuses == {"test_cached": "regressed"}


def test_unchanged_tree_passes_under_xdist(project):
    commit(project, "mylib.py")
    run = project.run("--perf-against=HEAD", "-n2", plugins=["xdist"])
    assert run.status == 0 and set(run.statuses.values()) == {"ok"}


def test_stale_install_is_refused(project, tmp_path):
    commit(project)
    shutil.copytree(project.root / "src", tmp_path / "site")
    project.edit("src/mylib/__init__.py", "10_000", "20_000")
    run = project.run("--perf-against=HEAD", env={"PYTHONPATH": str(tmp_path / "site")})
    assert run.status == 4 and "Install the project again" in run


def test_working_tree_reached_by_a_fixed_path_is_refused(project):
    late = f"import sys\ndef work():\n    sys.path.append({str(project.root / 'far/away')!r})\n"
    project.write("far/away/helper.py", "")
    commit(project, "mylib.py")
    project.write("mylib.py", late + "    import helper\n")
    git(project, "commit", "-am", "second")
    run = project.run("--perf-against=HEAD")
    assert run.status == 4 and "far/away/helper.py" in run


def test_compiled_project_needs_and_takes_a_build_command(project):
    source = "int work(void) { volatile int n = 0; while (n < 100000) n++; return n; }\n"
    loader = "import ctypes, os\nwork = ctypes.CDLL(os.path.dirname(__file__) + '/work.so').work\n"
    project.write("mylib/work.c", source)
    commit(project, "mylib/__init__.py")
    project.write("mylib/__init__.py", loader)
    git(project, "commit", "-am", "second")
    project.edit("mylib/work.c", "100000", "110000")
    build = f"{sysconfig.get_config_var('CC')} -shared -fPIC -o mylib/work.so mylib/work.c"
    if not shutil.which(build.split()[0]):
        pytest.skip("needs a C compiler")
    subprocess.run(build, shell=True, cwd=project.root, check=True)
    refused = project.run("--perf-against=HEAD")
    assert refused.status == 4 and "work.so" in refused and "--perf-build" in refused
    run = project.run("--perf-against=HEAD", f"--perf-build={build}")
    assert run.statuses == {"test_work": "regressed", "test_other": "ok"}
    failed = project.run("--perf-against=HEAD", f"--perf-build={sys.executable} -c 1/0")
    assert failed.status == 4 and "ZeroDivisionError" in failed


def test_test_that_breaks_in_the_other_revision_does_not_pass_uncompared(project):
    commit(project, "mylib.py")
    project.write("mylib.py", "def work(): import since_removed\n")
    git(project, "commit", "-am", "second")
    project.write("mylib.py", LIBRARY)
    run = project.run("--perf-against=HEAD")
    assert "1 failed, 1 passed" in run and "since_removed" in run


def test_unknown_revision_and_no_repository_are_refused(project):
    outside = project.run(
        "--perf-against=HEAD", env={"GIT_CEILING_DIRECTORIES": str(project.root.parent)}
    )
    assert outside.status == 4 and "not a git repository" in outside
    commit(project, "mylib.py")
    run = project.run("--perf-against=--output=x")
    assert run.status == 4 and "git has no revision '--output=x'" in run
