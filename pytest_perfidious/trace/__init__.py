"""Timelines, and the trace files that hold them. `Reader` and `records` are public."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_perfidious.trace.reader import STOP, Cursor, Progress, Reader

__all__ = ["STOP", "Cursor", "Progress", "Reader"]


def __getattr__(name: str) -> Any:
    # The sampler is imported by measuring processes, which have no use for the reader.
    if name in __all__:
        return getattr(import_module(f"{__name__}.reader"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
