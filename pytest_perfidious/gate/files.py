"""Reading and writing the JSON of baselines and reports."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

from pytest_perfidious.counters.source import Count
from pytest_perfidious.errors import FileFormatError

FORMAT = 1
MAX_BYTES = 512 * 2**20
MAX_DEPTH = 64
MAX_COUNT = 2**64

_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)
_LAST_COMMA = re.compile(r",\s*\n\s*[}\]]")
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def read(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise FileFormatError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return path.read_bytes()


def parse(content: bytes, name: object, merged: bool = False) -> dict[str, Any]:
    """The top object of a file. One that people merge is searched for repeated keys too."""
    try:
        data = json.loads(content, object_pairs_hook=_without_repeats if merged else None)
    except json.JSONDecodeError as error:
        raise FileFormatError(f"{name} {_diagnose(error)}") from None
    except RecursionError:
        raise FileFormatError(f"{name} is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise FileFormatError(f"{name} cannot be read: {error}") from None
    version = data.get("format") if isinstance(data, dict) else None
    if not is_count(version) or version < FORMAT:
        raise FileFormatError(f'{name} is no baseline or report: it lacks "format": {FORMAT}')
    if version > FORMAT:
        raise FileFormatError(
            f"{name} has the newer format {version}, and this version reads format {FORMAT}: "
            "upgrade pytest-perfidious"
        )
    return dict(data)


def render(fields: Mapping[str, Any], **tables: Mapping[str, Any]) -> bytes:
    """A file with a line for each field and for each row of each table, which diffs well."""
    parts = [f'  "format": {FORMAT}']
    parts += [f"  {_encode(name)}: {_encode(value)}" for name, value in fields.items()]
    for name, table in tables.items():
        rows = ",".join(f"\n    {_encode(key)}: {_encode(table[key])}" for key in sorted(table))
        parts.append(f'  "{name}": {{{rows}\n  }}')
    # A lone surrogate, as in the name of an oddly encoded file, becomes its JSON escape.
    return ("{\n" + ",\n".join(parts) + "\n}\n").encode("utf-8", "backslashreplace")


def is_count(value: object) -> TypeGuard[Count]:
    """True of a finite number, which True and NaN are not."""
    return (type(value) is int or type(value) is float) and -MAX_COUNT <= value <= MAX_COUNT


def as_object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object")
    return value


def as_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{what} must be a string")
    return value


def as_texts(value: object, what: str) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError(f"{what} must be a list")
    return tuple(as_text(text, f"each of {what}") for text in value)


def as_count(value: object, what: str) -> Count:
    if not is_count(value):
        raise ValueError(f"{what} must be a number, not {value!r:.40}")
    return value


def check_depth(value: object, depth: int = 0) -> None:
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        for item in value.values() if isinstance(value, dict) else value:
            check_depth(item, depth + 1)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key!r} is there twice, as after a merge: keep one")
    return data


def _diagnose(error: json.JSONDecodeError) -> str:
    if mark := _CONFLICT.search(error.doc):
        line = error.doc.count("\n", 0, mark.start()) + 1
        return f"has merge-conflict marks at line {line}: keep either side, then save again"
    if not error.doc.strip():
        return "is empty: restore it or delete it"
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return f"is cut short at line {error.lineno}: restore it or delete it"
    if comma := _LAST_COMMA.search(error.doc, max(error.pos - 80, 0), error.pos + 80):
        line = error.doc.count("\n", 0, comma.start()) + 1
        return f"has a comma after the last item, at the end of line {line}: delete it"
    return f"is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
