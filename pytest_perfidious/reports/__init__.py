"""A `Report`, written out for people and for programs."""

from __future__ import annotations

from pathlib import Path

from pytest_perfidious.errors import SettingError


def write(path: Path, content: str | bytes) -> None:
    """Write a report in UTF-8, making its folder if need be."""
    if isinstance(content, str):
        content = content.encode("utf-8", "backslashreplace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise SettingError(f"cannot write the report {path}: {error.strerror}") from None
