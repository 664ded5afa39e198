"""Reads an OTF trace of any size in constant memory."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from operator import length_hint
from pathlib import Path
from typing import Any, Generic, TypeVar

from pytest_perfidious.errors import FileFormatError, SettingError
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.files import MASTER, FilePool, Input, Seal, part_name, stub_of
from pytest_perfidious.trace.streams import Meanings, Stream, merged
from pytest_perfidious.trace.syntax import (
    CREATOR,
    DEFINITIONS,
    EVENTS,
    NUMBER,
    SNAPSHOTS,
    SPELLINGS,
    STATISTICS,
    unescape,
)

R = TypeVar("R", r.Definition, r.Timed)
TimeRange = tuple[int, int]

_MASTER_LINE = re.compile(rf"({NUMBER}):((?:{NUMBER},)*(?:{NUMBER})?)".encode())
_GLOBAL = part_name(0, DEFINITIONS)


@dataclass(frozen=True)
class Progress:
    minimum: int
    current: int
    maximum: int

    @property
    def fraction(self) -> float:
        span = self.maximum - self.minimum
        return (self.current - self.minimum) / span if span else 1.0


class Cursor(Generic[R]):
    """An iterator over one kind of record. However it is stopped, it goes on where it was."""

    def __init__(
        self,
        streams: Sequence[Stream],
        batches: Iterator[list[R]],
        time_range: Callable[[], TimeRange],
    ) -> None:
        self._streams = streams
        self._batches: Iterator[list[R]] = batches
        self._time_range = cache(time_range)
        #: The batch in hand, what is left of it, and the record before it.
        self._batch: list[R] = []
        self._rest: Iterator[R] = iter(())
        self._before: R | None = None
        self._taken = 0
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[R]:
        return chain.from_iterable(self._rests())

    def __next__(self) -> R:
        return next(self._rest, None) or next(iter(self))

    def _rests(self) -> Iterator[Iterator[R]]:
        while True:
            while length_hint(self._rest):
                yield self._rest
            # A generator that has raised is merely empty afterwards, which would pass for the end.
            if self._error:
                raise self._error
            try:
                batch = next(self._batches, None)
            except (FileFormatError, OSError) as error:
                self._error = error
                raise
            if batch is None:
                return
            self._before = self._last()
            self._batch, self._rest = batch, iter(batch)
            self._taken += len(batch)

    def _given(self) -> int:
        return self._taken - length_hint(self._rest)

    def _last(self) -> R | None:
        given = len(self._batch) - length_hint(self._rest)
        return self._batch[given - 1] if given else self._before

    def read(
        self, handlers: Mapping[type, Callable[[Any], object]], limit: int | None = None
    ) -> int:
        """Give each record to the handler of its class, if there is one, and count them all.

        Stops after `limit` records, or after a handler returns `STOP`. Returns 0 at the end.
        """
        if limit is not None and limit < 1:
            raise SettingError(f"the record limit must be at least 1, not {limit}")
        before = self._given()
        for record in self if limit is None else islice(self, limit):
            if (handler := handlers.get(type(record))) and handler(record) is STOP:
                break
        return self._given() - before

    @property
    def passed_over(self) -> int:
        """How many records so far were of kinds that are not modelled."""
        return sum(stream.passed_over for stream in self._streams)

    def byte_progress(self) -> Progress:
        """Bytes taken from the disk, which is a buffer or two for each stream ahead."""
        sources = [stream.source for stream in self._streams]
        return Progress(0, sum(s.consumed for s in sources), sum(s.size for s in sources))

    def time_progress(self) -> Progress:
        """The time of the last record given, between the first and the last of its kind."""
        first, last = self._time_range()
        return Progress(first, getattr(self._last(), "time", first), last)


#: A handler returns this to stop `Cursor.read`.
STOP = object()


class Reader:
    """`path` is `NAME.otf` or `NAME`. A damaged trace raises `FileFormatError`.

    Each stream is read `buffer_size` bytes at a time; a compressed one is taken from the disk
    `zbuffer_size` bytes at a time. There may be more streams than `max_open_files`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        # Small is fast: records that are used soon after they are made escape the collector.
        buffer_size: int = 2 * 1024,
        zbuffer_size: int = 16 * 1024,
        max_open_files: int = 50,
    ) -> None:
        if min(buffer_size, zbuffer_size, max_open_files) < 1:
            raise SettingError("buffer sizes and max_open_files must be at least 1")
        self._stub = stub_of(path)
        self._sizes = buffer_size, zbuffer_size
        self._pool = FilePool(max_open_files)
        self._seals: dict[str, Seal] = {}
        self._read_text: Callable[[str], str] = str
        self._has_endings = False
        try:
            if not self._input(MASTER):
                raise FileNotFoundError(errno.ENOENT, "no such trace", f"{self._stub}.{MASTER}")
            self._read_origin()
            #: By stream, its processes.
            self.streams = self._read_master()
        finally:
            self.close()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def definitions(self) -> Cursor[r.Definition]:
        """The global definitions, then each stream's."""
        streams = self._streams(DEFINITIONS)
        batches = ([record] for stream in streams for record in stream.definitions())
        return Cursor(streams, batches, lambda: (0, 0))

    def events(self, start: int = 0) -> Cursor[r.Timed]:
        """The events of all streams from the time `start` on, in order of time."""
        return self._timed(EVENTS, dict.fromkeys(self.streams, start))

    def snapshots(self) -> Cursor[r.Timed]:
        return self._timed(SNAPSHOTS, {})

    def statistics(self) -> Cursor[r.Timed]:
        return self._timed(STATISTICS, {})

    def from_snapshot(self, time: int) -> tuple[list[r.Timed], Cursor[r.Timed]]:
        """Each stream's last snapshot at or before `time`, and the events that follow it.

        A stream that has none by then is read from its start.
        """
        state: list[r.Timed] = []
        starts = {}
        for stream in self._streams(SNAPSHOTS):
            latest: list[r.Timed] = []
            # To the end, since damage in a block shows only once all of the block is read.
            for record in chain.from_iterable(stream.batches({}, 0, self._has_endings)):
                if record.time <= time:
                    if latest and latest[0].time < record.time:
                        latest = []
                    latest.append(record)
            state += latest
            starts[stream.number] = latest[0].time if latest else 0
        return state, self._timed(EVENTS, starts)

    def time_range(self) -> TimeRange:
        """The times of the first and the last event."""
        return self._time_range(EVENTS)

    def _time_range(self, file: str) -> TimeRange:
        ranges = [found for stream in self._streams(file) if (found := stream.time_range())]
        return min((a for a, _ in ranges), default=0), max((b for _, b in ranges), default=0)

    def _timed(self, file: str, starts: Mapping[int, int]) -> Cursor[r.Timed]:
        streams = self._streams(file)
        meanings: Meanings = {}
        each = [s.batches(meanings, starts.get(s.number, 0), self._has_endings) for s in streams]
        return Cursor(streams, merged(each), partial(self._time_range, file))

    def _streams(self, file: str) -> list[Stream]:
        numbers = [0, *self.streams] if file == DEFINITIONS else self.streams
        inputs = {number: self._input(part_name(number, file)) for number in numbers}
        return [Stream(n, file, source, self._read_text) for n, source in inputs.items() if source]

    def _input(self, part: str) -> Input | None:
        for path in (Path(f"{self._stub}.{part}"), Path(f"{self._stub}.{part}.z")):
            if path.is_file():
                return Input(path, self._pool, *self._sizes, self._seals.get(part))
        if part in self._seals:
            raise FileFormatError(f"{self._stub}.{part} is missing from the trace")
        return None

    def _read_origin(self) -> None:
        """Learn who wrote the trace, and so how damage to it would show."""
        source = self._input(_GLOBAL)
        if not source:
            raise FileFormatError(f"{self._stub}.{_GLOBAL} is missing from the trace")
        first = last = None
        seals: dict[str, Seal] = {}
        for last in Stream(0, DEFINITIONS, source, str).definitions():
            first = first or last
            if isinstance(last, r.UniqueId):
                self._has_endings = True
            elif last == r.Creator(0, CREATOR):
                self._read_text = unescape
            elif isinstance(last, r.DefinitionComment) and (seal := Seal.from_comment(last.text)):
                seals[seal[0]] = seal[1]
        if not last:
            raise source.error(0, "there are no definitions")
        # libotf's tools copy our comments into files of their own, which start with a version.
        if isinstance(first, r.Version) or not (seals or self._read_text is unescape):
            return
        own = seals.get(_GLOBAL)
        if not own or last != r.DefinitionComment(0, own.comment(_GLOBAL)):
            raise source.error(source.size, "truncated or damaged: its last line is missing")
        # Their seal is their last line, and covers all before it.
        own.add(SPELLINGS[r.DefinitionComment].line(last).encode())
        self._seals = seals
        for _ in Input(source.path, self._pool, *self._sizes, own).chunks():
            pass

    def _read_master(self) -> dict[int, tuple[int, ...]]:
        source = self._input(MASTER)
        assert source
        streams: dict[int, tuple[int, ...]] = {}
        for offset, chunk in source.chunks():
            for line in chunk.splitlines(keepends=True):
                found = _MASTER_LINE.fullmatch(line.strip())
                if found and (number := int(found[1], 16)) and number not in streams:
                    processes = filter(None, found[2].split(b","))
                    streams[number] = tuple(int(process, 16) for process in processes)
                elif line.strip():
                    raise source.error(offset, "not a line of an OTF master file, such as `1:1,2`")
                offset += len(line)
        return streams
