"""What we publish, installed outside the checkout and run by an unprivileged user."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def run(*command, **keywords):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def python():
    """Root's own interpreter may lie where no other user can read it."""
    check = "import ensurepip, os, sysconfig; os.stat(sysconfig.get_path('include') + '/Python.h')"
    for candidate in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        try:
            run(candidate, "-c", check, cwd="/", **NOBODY)
        except (OSError, AssertionError):
            continue
        return candidate
    pytest.skip("needs a Python with venv and headers that an unprivileged user can run")


@pytest.fixture(scope="module")
def built(python):
    """A repository of the checkout's files, with its sdist and the wheel made from that."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a checkout")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        folder.chmod(0o755)
        source = folder / "source"
        listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT)
        for name in listed.split("\0"):
            if (ROOT / name).is_file():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, source / name)
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "all"]):
            run("git", *identity, *arguments, cwd=source)
        run(python, "-m", "venv", folder / "tools")
        run(folder / "tools/bin/pip", "install", "auditwheel", "build", "patchelf", "twine")
        run(folder / "tools/bin/python", "-m", "build", "--outdir", folder / "dist", source)
        path = {"PATH": f"{folder / 'tools/bin'}{os.pathsep}{os.environ['PATH']}"}
        repair = ("auditwheel", "repair", "--wheel-dir", folder / "wheels")
        run(*repair, *folder.glob("dist/*.whl"), env=os.environ | path)
        yield folder


def test_distributions_pass_their_checks(built):
    [sdist], [wheel] = built.glob("dist/*.tar.gz"), built.glob("wheels/*manylinux*.whl")
    assert run(built / "tools/bin/twine", "check", "--strict", sdist, wheel).count("PASSED") == 2
    names = zipfile.ZipFile(wheel).namelist()
    assert "pytest_perfidious/py.typed" in names
    assert {name.split("/")[0].split("-")[0] for name in names} <= {
        "pytest_perfidious",
        "pytest_perfidious.libs",
    }


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_main_job_runs_unprivileged(python, built, form):
    requirement = {
        "wheel": next(built.glob("wheels/*.whl")),
        "sdist": next(built.glob("dist/*.tar.gz")),
        "git": f"git+{(built / 'source').as_uri()}",
    }[form]
    run(python, "-m", "venv", built / form)
    run(built / form / "bin/pip", "install", requirement)
    environment = {"PATH": os.defpath, "PYTEST_ADDOPTS": "--perf-html=report.html"}
    demo = (built / form / "bin/python", built / "source/examples/demo.py")
    assert "The regression was caught" in run(*demo, cwd="/", env=environment, **NOBODY)
