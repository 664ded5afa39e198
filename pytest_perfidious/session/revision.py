"""Checks another git revision out beside the working tree, and works out how to import it."""

from __future__ import annotations

import filecmp
import importlib.util
import os
import shutil
import site
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from importlib.machinery import PathFinder
from pathlib import Path

from pytest_perfidious.errors import SettingError
from pytest_perfidious.measuring.protocol import Redirect
from pytest_perfidious.session.installs import importable_names, installed_copies, module_files

# Written by build back ends from git's own data, so they hold no code to compare.
_VERSION_FILES = {"_version.py", "version.py", "__version__.py"}
_NOT_IMPORTED = {"conftest", "setup", "__main__", "__mp_main__", "pytest_perfidious"}
_INSTALL = 'pip install --no-deps --target "$PERFIDIOUS_SITE" .'


def _git(folder: Path, *arguments: str) -> str:
    # Inside a git hook these point at the user's repository and index, whatever the folder.
    local = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    environment = {name: value for name, value in os.environ.items() if name not in local}
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env=environment, capture_output=True)
    except FileNotFoundError:
        raise SettingError("--perf-against needs git, which is not on PATH") from None
    if done.returncode:
        raise SettingError(f"--perf-against: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def resolve_revision(root: Path, revision: str) -> str:
    _git(root, "rev-parse", "--git-dir")
    try:
        return _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except SettingError:
        raise SettingError(
            f"--perf-against: git has no revision {revision!r}. In a shallow clone, fetch it first."
        ) from None


class Revision:
    """A private checkout. The working tree, its index and its repository are only read."""

    def __init__(self, root: Path, commit: str, build: str | None, cleanup: ExitStack) -> None:
        self._top = Path(_git(root, "rev-parse", "--show-toplevel")).resolve()
        self._copy = _lookalike(self._top, cleanup)
        self._site = Path(cleanup.enter_context(tempfile.TemporaryDirectory())).resolve()
        places = map(Path, [sys.prefix, sys.base_prefix, *_site_folders()])
        self._shared = tuple(
            place.resolve() for place in places if self._top in place.resolve().parents
        )
        _clone(self._top, commit, self._copy)
        if build:
            self._build(build, self.counterpart(root))
        listed = _git(self._top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        files = (
            self._top / name
            for name in listed.split("\0")
            if name.endswith((".py", ".toml", ".cfg"))
        )
        self._sources = {file for file in files if self._is_project(file) and file.exists()}

    def counterpart(self, path: Path) -> Path:
        """The same place in the revision, for a place in the project; any other as it is."""
        real = path.resolve()
        return self._copy / real.relative_to(self._top) if self._is_project(real) else path

    def import_path(self, entries: list[str]) -> list[str]:
        return [str(self._site), *(str(self.counterpart(Path(entry))) for entry in entries)]

    def environment(self, variables: dict[str, str]) -> dict[str, str]:
        def moved(part: str) -> str:
            inside = part.startswith(str(self._top)) and os.path.exists(part)
            there = self.counterpart(Path(part)) if inside else None
            return str(there) if there and there.exists() else part

        separator = os.pathsep
        return {k: separator.join(map(moved, v.split(separator))) for k, v in variables.items()}

    def redirect(self) -> Redirect:
        """Call this after collection, when the tests' imports can be found."""
        modules = {}
        for name, (used, source) in self._project_modules().items():
            installed = PathFinder.find_spec(
                name, [str(self._site.joinpath(*name.split(".")[:-1]))]
            )
            file = Path(installed.origin) if installed and installed.origin else None
            file = file or self.counterpart(source)
            self._check_built(name, used, file)
            modules[name] = file if file.exists() else None
        return Redirect(modules, (self._copy, self._site), self._top, self._shared)

    def _is_project(self, path: Path) -> bool:
        return path.is_relative_to(self._top) and not any(map(path.is_relative_to, self._shared))

    def _build(self, command: str, folder: Path) -> None:
        before = _installed()
        done = subprocess.run(
            command,
            shell=True,
            cwd=folder if folder.exists() else self._copy,
            env={**os.environ, "PERFIDIOUS_SITE": str(self._site)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode:
            output = "\n".join(os.fsdecode(done.stdout).splitlines()[-20:])
            raise SettingError(f"--perf-build exited with status {done.returncode}:\n{output}")
        if _installed() != before:
            raise SettingError(
                "--perf-build installed into this environment, so both sides would measure the "
                f"other revision. Install the project again, and use --perf-build='{_INSTALL}'."
            )

    def _project_modules(self) -> dict[str, tuple[Path, Path]]:
        """By outermost name: the file that this run imports, and its source in the working tree."""
        found = {}
        for name, (used, source) in installed_copies(self._top, self._sources, self._is_project):
            self._check_installed(name, used, source)
            found[name] = used, source
        loaded = {name.partition(".")[0] for name in sys.modules}
        nearby = {name for name, _ in importable_names(self._sources) if "." not in name}
        for name in (loaded | nearby) - sys.stdlib_module_names:
            spec = None
            with suppress(ImportError, ValueError, AttributeError):
                spec = importlib.util.find_spec(name)
            if spec and spec.origin and spec.has_location:
                used = Path(spec.origin).resolve()
                if self._is_project(used):
                    found[name] = used, used
        return {name: files for name, files in found.items() if name not in _NOT_IMPORTED}

    def _check_installed(self, name: str, used: Path, source: Path) -> None:
        for file in module_files(source):
            twin = used.parent / file.relative_to(source.parent)
            if file in self._sources and twin.exists() and not filecmp.cmp(file, twin, False):
                raise SettingError(
                    f"--perf-against: the tests import {name} from {used.parent}, where "
                    f"{twin.name} differs from the working tree's. Install the project again."
                )

    def _check_built(self, name: str, used: Path, other: Path) -> None:
        """Without a built module the revision might fall back on slower code, and hide a loss."""
        if other.is_relative_to(self._site):
            return
        tracked = {self.counterpart(file) for file in self._sources}
        for file in module_files(used):
            twin = other.parent / file.relative_to(used.parent)
            if twin.exists() or twin in tracked or not other.parent.exists():
                continue
            if file.name in _VERSION_FILES and twin.parent.exists():
                shutil.copyfile(file, twin)
                continue
            raise SettingError(
                f"--perf-against: {name} uses {file.name}, which is built, and the other revision "
                f"lacks it. Give the command that builds it, such as --perf-build='{_INSTALL}'."
            )


def _lookalike(top: Path, cleanup: ExitStack) -> Path:
    """A new folder as deep as `top`, and as long, since work on `__file__` grows with both."""
    depth = len(Path(tempfile.gettempdir()).resolve().parts) + 1
    spare = len(str(Path(*top.parts[:depth]))) - len(
        os.path.join(tempfile.gettempdir(), "12345678")
    )
    folder = cleanup.enter_context(
        tempfile.TemporaryDirectory(
            prefix="p" * min(max(spare, 1), 200), ignore_cleanup_errors=True
        )
    )
    return Path(folder, *top.parts[depth:]).resolve()


def _clone(repository: Path, commit: str, target: Path) -> None:
    _git(repository, "clone", "--quiet", "--shared", "--no-checkout", ".", str(target))
    _git(target, "-c", f"core.hooksPath={os.devnull}", "checkout", "--quiet", "--detach", commit)
    for entry in _git(target, "ls-files", "--stage", "-z").split("\0"):
        if entry.startswith("160000 "):  # a submodule
            description, _, path = entry.partition("\t")
            if (repository / path / ".git").exists():
                _clone(repository / path, description.split()[1], target / path)


def _site_folders() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]


def _installed() -> dict[Path, int]:
    records = (path for folder in _site_folders() for path in Path(folder).glob("*-info"))
    return {path: path.stat().st_mtime_ns for path in records}
