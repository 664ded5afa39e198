"""Gives files names that are the same in every run and on every machine."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_RANDOM_LENGTH = 8
_VARYING = re.compile(
    r"""
      [0-9a-f]{8} (-[0-9a-f]{4}){3} -[0-9a-f]{12}   # a UUID
    | [0-9a-f]{14,}                                 # a token, as in SQLite's temporary files
    | (?<=/tmp) [a-z0-9_]{8} (?![a-z0-9_])          # one of tempfile's, from before we watched
    | (?<=/\#) \d+ $                                # the inode of a file that never had a name
    | (?<=^/proc/) \d+ | (?<=/task/) \d+            # a process or a thread
    | (?<=\.pyc\.) \d+ $                            # bytecode that is being written
    """,
    re.VERBOSE,
)


class _RandomNames(Iterator[str]):
    """Notes what tempfile draws: between any prefix and suffix, no pattern could find it."""

    def __init__(self, names: Iterator[str]) -> None:
        self._names = names
        self.drawn: set[str] = set()

    def __next__(self) -> str:
        name = next(self._names)
        self.drawn.add(name)
        return name


def watch_random_names() -> set[str]:
    """The random names that tempfile draws from now on. The set grows."""
    names = tempfile._get_candidate_names()  # type: ignore[attr-defined]
    if not isinstance(names, _RandomNames):
        names = tempfile._name_sequence = _RandomNames(names)  # type: ignore[attr-defined]
    return names.drawn


class StableNames:
    def __init__(self, root: Path, temporary: Path | None) -> None:
        self._random = watch_random_names()
        labels: dict[str | Path, str] = {
            os.path.expanduser("~"): "~",
            tempfile.gettempdir(): "<tmp>",
            sys.base_prefix: "<python>",
            sys.prefix: "<python>",
            root: ".",
        }
        if temporary:
            labels[temporary] = "<tmp>"
        # A descriptor's path has its links resolved, and a path in a call has not.
        self._labels = {
            spell(folder): label
            for folder, label in labels.items()
            for spell in (os.path.abspath, os.path.realpath)
        }

    def __call__(self, path: str) -> str:
        if not path.startswith("/"):
            return path
        folder = path = os.path.normpath(path.removesuffix(" (deleted)"))
        while folder and folder not in self._labels:
            folder = folder.rpartition("/")[0]
        name = self._labels.get(folder, "") + path[len(folder) :]
        for start in range(len(name) - _RANDOM_LENGTH, -1, -1):
            if name[start : start + _RANDOM_LENGTH] in self._random:
                name = f"{name[:start]}*{name[start + _RANDOM_LENGTH :]}"
        return _VARYING.sub("*", name).removeprefix("./")
