"""Writes an OTF trace, deriving its snapshots and statistics from the events."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.files import MASTER, Output, Seal, part_name, stub_of
from pytest_perfidious.trace.state import State
from pytest_perfidious.trace.syntax import CREATOR, DEFINITIONS, SPELLINGS

#: Snapshots and statistics are taken at the ends of this many equal parts of the time range.
INTERVALS = 10
_HEADER = r.Creator(0, CREATOR), r.Version(0, 1, 12, 5, "salmon")


def write_otf(path: Path, definitions: Sequence[r.Definition], events: Iterable[r.Timed]) -> None:
    """`events` come in order of time. `NAME.otf.z` compresses all but the master file."""
    stub = Path(stub_of(path))
    # An earlier trace of this name stays whole until the new one is.
    with TemporaryDirectory(dir=stub.parent, prefix=".trace-") as folder:
        files = _Files(Path(folder), path.suffix == ".z", definitions)
        for record in _summarised(definitions, events):
            files.write(record)
        files.finish(definitions)
        part = re.compile(rf"{re.escape(stub.name)}\.[0-9a-f]+\.(def|events|snaps|stats)(\.z)?")
        for old in stub.parent.iterdir():
            if part.fullmatch(old.name):
                old.unlink()
        for new in sorted(Path(folder).iterdir()):
            new.replace(f"{stub}.{new.name}")


def _summarised(
    definitions: Sequence[r.Definition], events: Iterable[r.Timed]
) -> Iterator[r.Timed]:
    span = next((d for d in definitions if isinstance(d, r.TimeRange)), r.TimeRange(0, 0, 0))
    steps = (span.first + (span.last - span.first) * n // INTERVALS for n in range(1, INTERVALS))
    moments = sorted({moment for moment in steps if span.first < moment < span.last}, reverse=True)
    state = State(definitions)
    time = 0
    for event in events:
        time = event.time
        # A snapshot holds what came before its time, so reading goes on from that very time.
        while moments and moments[-1] <= time:
            yield from state.snapshot(moments[-1])
            yield from state.statistics(moments.pop())
        state.follow(event)
        yield event
    yield from state.statistics(time)


class _Files:
    def __init__(self, folder: Path, compress: bool, definitions: Sequence[r.Definition]) -> None:
        self._folder = folder
        self._compress = compress
        self._outputs: dict[tuple[int, str], Output] = {}
        #: By file, the lines that gave the present time and process.
        self._places: dict[tuple[int, str], str] = {}
        self._stream_of: dict[int, int] = {}
        self._members: dict[int, list[int]] = {}
        for process in (d for d in definitions if isinstance(d, r.Process)):
            if process.id not in self._stream_of:
                self._assign(process.id, self._stream_of.get(process.parent))

    def _assign(self, process: int, stream: int | None = None) -> int:
        """A process has a stream of its own, which its children share."""
        stream = self._stream_of[process] = stream or len(self._members) + 1
        self._members.setdefault(stream, []).append(process)
        return stream

    def write(self, record: r.Timed) -> None:
        spelling = SPELLINGS[type(record)]
        key = self._stream_of.get(record.process) or self._assign(record.process), spelling.file
        if key not in self._outputs:
            self._outputs[key] = Output(self._folder / part_name(*key), self._compress)
        place = f"{record.time:x}\n*{record.process:x}\n"
        moved = place != self._places.get(key)
        self._outputs[key].write(place * moved + spelling.line(record))
        self._places[key] = place

    def finish(self, definitions: Sequence[r.Definition]) -> None:
        seals = {}
        for key, output in self._outputs.items():
            # libotf looks for the last time at the end of the file.
            output.flush()
            output.write(self._places[key])
            output.flush()
            seals[part_name(*key)] = output.seal
        master = Output(self._folder / MASTER, compress=False)
        for stream, members in self._members.items():
            master.write(f"{stream:x}:{','.join(f'{process:x}' for process in members)}\n")
        master.flush()
        seals[MASTER] = master.seal

        name = part_name(0, DEFINITIONS)
        output = Output(self._folder / name, self._compress)
        comments = [r.DefinitionComment(0, seal.comment(part)) for part, seal in seals.items()]
        for record in (*_HEADER, *filter(_is_content, definitions), *comments):
            output.write(SPELLINGS[type(record)].line(record))
        output.flush()
        last = r.DefinitionComment(0, output.seal.comment(name))
        output.write(SPELLINGS[r.DefinitionComment].line(last))
        output.flush()


def _is_content(record: r.Definition) -> bool:
    """What describes the files of a trace does not carry over into a copy of it."""
    if isinstance(record, r.DefinitionComment):
        return not Seal.from_comment(record.text)
    return not isinstance(record, r.Version | r.UniqueId) and record != _HEADER[0]
