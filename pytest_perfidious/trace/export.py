"""Writes a trace in the format that its name asks for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_perfidious.errors import SettingError
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.layout import lay_out
from pytest_perfidious.trace.trace_events import write_trace_events
from pytest_perfidious.trace.writer import write_otf

_ENDINGS = ".otf", ".otf.z", ".json"


def check_name(path: Path) -> None:
    if not path.name.endswith(_ENDINGS) or path.name in _ENDINGS:
        raise SettingError(
            f"cannot tell the format of the trace {path}: name it NAME.otf, "
            "NAME.otf.z (compressed) or NAME.json (for Perfetto)"
        )
    if path.is_dir():
        raise SettingError(f"cannot write the trace {path}: it is a folder")


def write_trace(path: Path, report: Report) -> None:
    write_records(path, *lay_out(report.results))


def write_records(
    path: Path, definitions: Sequence[r.Definition], events: Iterable[r.Timed]
) -> None:
    check_name(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (write_trace_events if path.suffix == ".json" else write_otf)(path, definitions, events)
    except OSError as error:
        raise SettingError(f"cannot write the trace {path}: {error.strerror}") from None
