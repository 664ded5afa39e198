"""Fetches real projects' test suites into .cache/, for the commands in this folder."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = (ROOT / ".cache" / "suites").resolve()


@dataclass(frozen=True)
class Suite:
    name: str
    version: str
    #: Deleted from the sdist, so that the tests import the installed wheel.
    source: str
    pattern: str
    needs: tuple[str, ...] = ()

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}"

    def unpack(self, target: Path) -> Path:
        CACHE.mkdir(parents=True, exist_ok=True)
        archive = CACHE / f"{self.name}-{self.version}.tar.gz"
        if not archive.exists():
            options = ["--no-deps", "--no-binary", self.name, "--dest", CACHE]
            pip(Path(sys.executable), "download", *options, self.requirement)
        shutil.unpack_archive(archive, target, filter="data")
        folder = target / f"{self.name}-{self.version}"
        shutil.rmtree(folder / self.source)
        return folder

    def paths(self, folder: Path) -> list[str]:
        return sorted(str(path.relative_to(folder)) for path in folder.glob(self.pattern))


YARL = Suite("yarl", "1.25.1", "yarl", "tests/test_*_benchmarks.py", ("covdefaults", "cython"))
MULTIDICT = Suite("multidict", "7.3.0", "multidict", "tests/test_*_benchmarks.py")
ATTRS = Suite("attrs", "26.2.0", "src", "benchmarks", ("hypothesis",))
CATTRS = Suite("cattrs", "26.2.1", "src", "bench", ("msgspec", "orjson"))
AIOHTTP = Suite(
    "aiohttp",
    "3.14.5",
    "aiohttp",
    "tests/test_benchmarks_*.py",
    ("blockbuster", "brotli", "isal", "pytest-mock", "pytest-timeout", "trustme", "zlib-ng"),
)
SUITES = (YARL, MULTIDICT, ATTRS, CATTRS, AIOHTTP)
_PLUGINS = ("pytest-benchmark", "pytest-codspeed", "pytest-cov", "pytest-xdist")


def pip(python: Path, *arguments: object) -> None:
    subprocess.run([python, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def install(name: str, requirements: list[str], python: str = sys.executable) -> Path:
    """The interpreter of a cached environment with these packages and today's plugin."""
    folder = CACHE / f"{name}-{os.path.realpath(shutil.which(python)).replace('/', '-')[-40:]}"
    inside = folder / "bin" / "python"
    if not inside.exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
    pip(inside, "install", *requirements, ROOT)
    return inside


def install_suites(suites, python: str = sys.executable, extra=()) -> Path:
    needs = [need for suite in suites for need in (suite.requirement, *suite.needs)]
    return install("-".join(suite.name for suite in suites), [*needs, *_PLUGINS, *extra], python)


@dataclass(frozen=True)
class Finished:
    status: int
    output: str
    seconds: float
    #: The JSON report's rows.
    tests: dict

    @property
    def last_line(self) -> str:
        return self.output.strip().splitlines()[-1].strip("= ")

    def check(self) -> "Finished":
        if self.status:
            sys.exit(f"{self.output}\npytest exited with {self.status}")
        return self


def run_pytest(python: Path, folder: Path, *arguments: str, env=None, prefix=()) -> Finished:
    inherited = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as temporary:
        report = Path(temporary, "report.json")
        if any(argument.startswith("--perf") for argument in arguments):
            arguments = (f"--perf-json={report}", *arguments)
        started = time.perf_counter()
        done = subprocess.run(
            [*prefix, python, "-m", "pytest", *arguments],
            cwd=folder,
            env=inherited | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        seconds = time.perf_counter() - started
        tests = json.loads(report.read_bytes())["tests"] if report.exists() else {}
    return Finished(done.returncode, done.stdout, seconds, tests)
