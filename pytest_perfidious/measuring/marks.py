"""What a test asks for through its markers and fixtures, and what it is called."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from typing import Any

import pytest

from pytest_perfidious.errors import SettingError

ISOLATIONS = ("test", "file", "none")
FIXTURES = frozenset({"perf", "benchmark", "codspeed_benchmark"})
_PEER_MARKERS = frozenset({"benchmark", "codspeed_benchmark"})
_KEYWORDS = ("tolerance", "limit", "warmup", "isolation")


@dataclass(frozen=True)
class Marks:
    """A test's `counters` markers, merged: the closest one to give a setting wins."""

    #: True if a marker asks for the body to be counted, False for `counters(False)`.
    wanted: bool | None = None
    events: tuple[str, ...] = ()
    tolerance: Any = None
    limit: Any = None
    warmup: int | None = None
    isolation: str | None = None


def read_marks(item: pytest.Item) -> Marks:
    settings: dict[str, Any] = {}
    for marker in item.iter_markers("counters"):
        try:
            settings = _read_marker(marker) | settings
        except SettingError as error:
            raise SettingError(f"{item.nodeid}: @pytest.mark.counters: {error}") from None
    if any(marker.name in _PEER_MARKERS for marker in item.iter_markers()):
        settings.setdefault("wanted", True)
    return Marks(**settings)


def _read_marker(marker: pytest.Mark) -> dict[str, Any]:
    settings = {key: value for key, value in marker.kwargs.items() if value is not None}
    if unknown := [key for key in settings if key not in _KEYWORDS]:
        raise SettingError(f"unknown argument {unknown[0]!r}; it takes {', '.join(_KEYWORDS)}")
    if len(marker.args) == 1 and isinstance(marker.args[0], bool):
        settings["wanted"] = marker.args[0]
    elif all(isinstance(name, str) for name in marker.args):
        settings |= {"wanted": True, "events": marker.args} if marker.args else {"wanted": True}
    else:
        raise SettingError(f"it takes event names or False, not {marker.args!r}")
    check_warmup(settings.get("warmup", 0))
    check_isolation(settings.get("isolation", "test"))
    return settings


def check_warmup(calls: object) -> None:
    if type(calls) is not int or calls < 0:
        raise SettingError(f"warmup is a number of calls, 0 or more, not {calls!r}")


def check_isolation(isolation: object) -> None:
    if isolation not in ISOLATIONS:
        raise SettingError(f"isolation is test, file or none, not {isolation!r}")


def uses_fixture(item: pytest.Item) -> bool:
    return not FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))


def wide_fixtures(item: pytest.Item) -> list[str]:
    """The names of a test's fixtures that a plain run shares with other tests."""
    if not isinstance(item, pytest.Function):
        return []
    definitions = item._fixtureinfo.name2fixturedefs
    return [
        name
        for name in item.fixturenames
        if definitions.get(name) and definitions[name][-1].scope != "function"
    ]


def name_in_file(item: pytest.Item) -> str:
    """The test's name in any checkout: a parameter may hold the root's path."""
    root = f"{item.config.rootpath}{os.sep}"
    return selecting_name(item).replace(root.encode("unicode_escape").decode(), "<root>/")


def selecting_name(item: pytest.Item) -> str:
    """The node id after its path, without what plugins append to it, such as an xdist group."""
    chain = item.listchain()
    files = [index for index, node in enumerate(chain) if isinstance(node, pytest.File)]
    return "::".join(node.name for node in chain[max(files, default=0) + 1 :])


def fingerprint(item: pytest.Item) -> str:
    """A digest of a test's parameters that is the same in any process."""
    if callspec := getattr(item, "callspec", None):
        sketch = ascii(_sketch(callspec.params, depth=4))
        return hashlib.blake2b(sketch.encode(), digest_size=8).hexdigest()
    return ""


def _sketch(value: Any, depth: int, breadth: int = 16) -> object:
    """Enough of a value to tell it from its neighbours, at a bounded cost."""
    kind = type(value)
    if kind in (str, bytes):
        return len(value), value[:256]
    if kind in (int, bool):
        return value % 2**128
    if kind is float:
        return value
    if issubclass(kind, Enum):
        return value.name
    if depth and kind in (list, tuple, dict):
        parts = value.items() if kind is dict else value
        return len(value), [_sketch(part, depth - 1) for part in islice(parts, breadth)]
    return kind.__name__
