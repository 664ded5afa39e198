"""Trace files, written from a run's timelines. `Reader` and `records` are public."""

from pytest_perfidious.trace.reader import STOP, Cursor, Progress, Reader

__all__ = ["STOP", "Cursor", "Progress", "Reader"]
