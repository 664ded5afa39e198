"""Baselines and reports read a file's name as UTF-8, so that it is the same in every locale."""

from __future__ import annotations

import os
from pathlib import Path

from pytest_perfidious.errors import SettingError


def portable_name(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode("utf-8", "surrogateescape")


def local_path(name: str) -> Path:
    """The inverse of `portable_name`."""
    try:
        return Path(os.fsdecode(name.encode("utf-8", "surrogateescape")))
    except UnicodeError:
        raise SettingError(f"{name!a} cannot be the name of a file") from None
