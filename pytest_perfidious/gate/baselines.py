"""The baselines folder, read one test file at a time."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pytest_perfidious.counters.source import Event
from pytest_perfidious.errors import FileFormatError, SettingError
from pytest_perfidious.gate import files
from pytest_perfidious.gate.entries import BaselineFile, CausesFile, Context, Entry
from pytest_perfidious.gate.environment import Environment
from pytest_perfidious.gate.filenames import local_path, portable_name
from pytest_perfidious.gate.results import event_to_json, events_from_json

MANIFEST = "environment.json"
COUNTS = ".json"
CAUSES = ".causes.json"

_HOME = re.compile(r".+-[0-9a-f]{8}")
_UNSAFE = re.compile(
    r"""
    [%\\:\x00-\x1f] | ^/ | (?<![^/])\.(?=\.(?:/|$))  # could lead out of the folder, on any system
    | ^e(?=nvironment$) | \.(?=causes$)             # would take the name of another of our files
    """,
    re.VERBOSE,
)


def stored_name(test_file: str, suffix: str) -> str:
    """Where a test file's baselines are, within an environment's folder."""
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", test_file) + suffix


@dataclass(frozen=True)
class Manifest:
    """What an environment's folder says of itself, for readers that cannot ask an engine."""

    environment: Environment
    events: Mapping[str, Event]

    @classmethod
    def read(cls, path: Path) -> Manifest:
        data = files.parse(files.read(path), path)
        try:
            environment = Environment.from_json(data.get("environment"))
            return cls(environment, events_from_json(data.get("events", {})))
        except ValueError as error:
            raise FileFormatError(f"{path} is damaged: {error}") from None

    def render(self) -> bytes:
        events = {name: event_to_json(event) for name, event in self.events.items()}
        return files.render({}, environment=self.environment.facts, events=events)


def manifests(folder: Path) -> dict[Path, Manifest]:
    """The environments that have baselines, by their folders."""
    if folder.exists() and not folder.is_dir():
        raise SettingError(f"{folder} is a file, and baselines need a folder")
    found = {}
    for home in sorted(folder.glob("*")):
        if (home / MANIFEST).exists():
            found[home] = Manifest.read(home / MANIFEST)
        # The second look is for a first save that has begun in the meantime.
        elif (
            _HOME.fullmatch(home.name)
            and any(home.rglob(f"*{COUNTS}"))
            and not (home / MANIFEST).exists()
        ):
            raise FileFormatError(f"{home / MANIFEST} is missing: restore it, or delete its folder")
    return found


def engines_with_baselines(folder: Path, here: Iterable[Environment] = ()) -> list[str]:
    """The engines for `auto` to prefer: those with baselines for one of `here`, else for any."""
    stored = [manifest.environment for manifest in manifests(folder).values()]
    engines = sorted({environment.engine for environment in stored})
    if len(engines) < 2:
        return engines
    return [environment.engine for environment in here if environment in stored] or engines


class Baselines:
    """One environment's entries. Each file is read when it is first needed, and only once."""

    def __init__(self, folder: Path, environment: Environment) -> None:
        self.folder = folder
        self.environment = environment
        self._files: dict[str, BaselineFile] = {}
        self._parsed: dict[str, bytes | None] = {}
        self._causes: dict[str, CausesFile] = {}

    @cached_property
    def stored(self) -> dict[Path, Manifest]:
        return manifests(self.folder)

    @cached_property
    def home(self) -> Path:
        """This environment's folder, even if someone has renamed it."""
        usual = self.folder / self.environment.folder
        homes = [path for path, m in self.stored.items() if m.environment == self.environment]
        return usual if usual in homes or not homes else homes[0]

    def entry(self, test_file: str, key: str) -> Entry | None:
        return self.file(test_file).entries.get(key)

    def any_entry(self, test_file: str, node_id: str) -> Entry | None:
        """For a test that gave no count: its entry, or else that of one of its regions."""
        return self.file(test_file).by_test.get(node_id)

    def check(self, test_files: Iterable[str]) -> None:
        """Raise FileFormatError now, before any test runs, if a file in use is damaged."""
        for test_file in test_files:
            self.file(test_file)

    def file(self, test_file: str) -> BaselineFile:
        if test_file not in self._files:
            self._load(test_file, self._read(stored_name(test_file, COUNTS)))
        return self._files[test_file]

    def refresh(self, test_file: str) -> None:
        """Catch up with what another process has saved."""
        content = self._read(stored_name(test_file, COUNTS))
        if content is None or content != self._parsed.get(test_file):
            self._load(test_file, content)
        self._causes.pop(test_file, None)

    def _load(self, test_file: str, content: bytes | None) -> None:
        self._parsed[test_file] = content
        if content is None:
            self._files[test_file] = BaselineFile()
        else:
            self._files[test_file] = BaselineFile.parse(
                content,
                self.home / stored_name(test_file, COUNTS),
                lambda key: partial(self._context, test_file, key),
            )

    def causes(self, test_file: str) -> CausesFile:
        if test_file not in self._causes:
            content = self._read_causes(stored_name(test_file, CAUSES))
            self._causes[test_file] = CausesFile.parse(content)
        return self._causes[test_file]

    def test_files(self) -> list[str]:
        """The test files that have baselines, relative to the root."""
        return sorted(
            unquote(name.removesuffix(COUNTS))
            for name in self._names()
            if name != MANIFEST and not name.endswith(CAUSES)
        )

    def snapshot(self) -> dict[str, Any]:
        """Plain data (dicts, strings and bytes) from which a worker with no disk can judge."""
        return {
            "home": str(self.home),
            "environment": dict(self.environment.facts),
            "files": {
                name: self._read_causes(name) if name.endswith(CAUSES) else self._read(name)
                for name in self._names()
            },
        }

    @staticmethod
    def from_snapshot(snapshot: Mapping[str, Any], environment: Environment) -> Baselines:
        """`environment` is the worker's own, which must be the controller's too."""
        if differences := environment.differences(Environment(snapshot["environment"])):
            raise SettingError(
                "a worker's counts would not compare with its controller's: "
                f"{'; '.join(differences)}. Run each environment in a pytest of its own."
            )
        return _Snapshot(Path(snapshot["home"]), environment, snapshot["files"])

    def _context(self, test_file: str, key: str) -> Context:
        return self.causes(test_file).context(key, self.file(test_file).entries[key].counts)

    def _names(self) -> list[str]:
        return [
            portable_name(Path(folder, name).relative_to(self.home))
            for folder, _, names in os.walk(self.home)
            for name in names
            # macOS leaves "._" files beside those that it copies or archives.
            if name.endswith(COUNTS) and not name.startswith("._")
        ]

    def _read(self, name: str) -> bytes | None:
        try:
            return files.read(self.home / local_path(name))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise FileFormatError(f"{self.home / name} cannot be read: {error.strerror}") from None

    def _read_causes(self, name: str) -> bytes:
        try:
            return self._read(name) or b""
        except FileFormatError:
            return b""


class _Snapshot(Baselines):
    def __init__(self, home: Path, environment: Environment, contents: Mapping[str, bytes]) -> None:
        super().__init__(home.parent, environment)
        self.home = home
        self._contents = contents

    def _names(self) -> list[str]:
        return list(self._contents)

    def _read(self, name: str) -> bytes | None:
        return self._contents.get(name)
