"""Turns the lines of one file into records."""

from __future__ import annotations

import heapq
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from operator import attrgetter
from typing import Any

from pytest_perfidious.errors import FileFormatError
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.files import Input
from pytest_perfidious.trace.syntax import NUMBER, spelling_of

_DIGITS = frozenset(b"0123456789abcdef")
_LIMIT = 2**64
_TIME = attrgetter("time")
_PROCESS = re.compile(rf"\*({NUMBER})\r?".encode())
#: A time line is always followed by a process line.
_LAST_TIME = re.compile(rf"(?s:.*\n)?({NUMBER})\r?\n\*".encode())
_ENDING = re.compile(rf"(?:\A|\n)({NUMBER})\r?\n\*{NUMBER}\r?\n\Z".encode())
_ENDING_SIZE = 64
#: Distinct lines whose meaning is remembered, for all the files that are read together.
_MEMORY = 50_000

#: By line: a record's class and its two fields, or None and a process.
Meanings = dict[bytes, tuple[Any, int, int]]


class Stream:
    """One pass over one of a stream's four files."""

    def __init__(
        self, number: int, file: str, source: Input, read_text: Callable[[str], str]
    ) -> None:
        self.number = number
        self.source = source
        #: Records of kinds that we do not model.
        self.passed_over = 0
        self._file = file
        self._read_text = read_text

    def definitions(self) -> Iterator[r.Definition]:
        for offset, chunk in self.source.chunks():
            for line in BytesIO(chunk):
                try:
                    record = self._record(line, self.number)
                except ValueError as error:
                    raise self._error(offset, line, error) from None
                if record:
                    yield record
                offset += len(line)

    def batches(self, meanings: Meanings, start: int, has_ending: bool) -> Iterator[list[r.Timed]]:
        """Records from `start` on. With `has_ending`, the file must end by repeating its last time.

        This loop is the cost of reading. It remembers what the commonest lines mean, and fills
        their records in without a call to `__init__`.
        """
        time = earlier = process = -1
        offset, chunk, ending = 0, b"", b""
        digits, new = _DIGITS, object.__new__
        # A counter's id, by what comes before the keyword of its value.
        counters: dict[bytes, int] = {}
        keyword = b"V"
        for offset, chunk in self.source.chunks():
            ending = (ending + chunk[-_ENDING_SIZE:])[-_ENDING_SIZE:]
            skipped = 0
            if time < start and (last := _LAST_TIME.match(chunk)) and int(last[1], 16) < start:
                skipped, time = last.start(1), int(last[1], 16)
            text = b"\n" + chunk[skipped:]
            # Most streams have one process, and a third of their lines only repeat it.
            if b"*" in (lines := text.replace(b"\n*%x\n" % process, b"\n")):
                lines = text
            batch: list[r.Timed] = []
            try:
                for line in filter(None, lines.split(b"\n")):
                    if line[0] in digits:
                        earlier, time = time, int(line, 16)
                        if time < earlier:
                            raise ValueError("time goes backwards")
                    elif process < 0:
                        if time < 0 or not (found := _PROCESS.fullmatch(line)):
                            raise ValueError("no time and process come before this")
                        process = int(found[1], 16)
                    elif meaning := meanings.get(line):
                        kind, id, source = meaning
                        if kind is r.Enter:
                            enter = new(r.Enter)
                            enter.time, enter.process = time, process
                            enter.function, enter.source = id, source
                            batch.append(enter)
                        elif kind is r.Leave:
                            leave = new(r.Leave)
                            leave.time, leave.process = time, process
                            leave.function, leave.source = id, source
                            batch.append(leave)
                        else:
                            process = id
                    elif id := counters.get((parts := line.partition(keyword))[0], 0):
                        value = new(r.CounterValue)
                        value.time, value.process = time, process
                        value.counter, value.value = id, int(parts[2], 16)
                        if value.value >> 64:
                            raise ValueError("a value is out of range")
                        batch.append(value)
                    elif found := _PROCESS.fullmatch(line):
                        process = int(found[1], 16)
                        _remember(meanings, line, (None, process, 0))
                    elif record := self._record(line + b"\n", time, process):
                        batch.append(record)
                        if isinstance(record, r.Enter | r.Leave):
                            _remember(
                                meanings, line, (type(record), record.function, record.source)
                            )
                        elif isinstance(record, r.CounterValue):
                            if keyword != (used := b"VALUE" if b"VALUE" in line else b"V"):
                                keyword, counters = used, {}
                            _remember(counters, line.partition(keyword)[0], record.counter)
            except ValueError as error:
                place = offset + skipped + text.find(b"\n%s\n" % line)
                raise self._error(place, line, error) from None
            if time >= _LIMIT:
                raise self.source.error(offset, "a time from here on does not fit 64 bits")
            del batch[: bisect_left(batch, start, key=_TIME)]
            if batch:
                yield batch
        if has_ending and not (_ENDING.search(ending) and time == earlier):
            raise self.source.error(offset + len(chunk), "truncated: its closing lines are missing")

    def time_range(self) -> tuple[int, int] | None:
        """The first and the last time, found without parsing the records between."""
        times: list[int] = []
        before = b""
        for _, chunk in self.source.chunks():
            # The line before is kept, as a chunk can end between a time and its process.
            text = before + chunk
            if not times and (first := re.match(NUMBER.encode(), text)):
                times = [int(first[0], 16)] * 2
            if times and (last := _LAST_TIME.match(text)):
                times[1] = int(last[1], 16)
            before = chunk[chunk.rfind(b"\n", 0, -1) + 1 :]
        return (times[0], times[1]) if times else None

    def _record(self, line: bytes, *leading: int) -> Any:
        if spelling := spelling_of(self._file, line):
            return spelling.kind(*leading, *spelling.fields(line, self._read_text))
        # A key and value belong to the next record.
        self.passed_over += bool(line.strip()) and not line.startswith(b"K")
        return None

    def _error(self, offset: int, line: bytes, error: ValueError) -> FileFormatError:
        problem = "a malformed number" if "int()" in str(error) else error
        return self.source.error(offset, f"{problem}: {repr(line[:60].rstrip())[1:]}")


def _remember(memory: dict[bytes, Any], text: bytes, meaning: object) -> None:
    if len(memory) >= _MEMORY:
        memory.clear()
    memory[text] = meaning


def merged(streams: Sequence[Iterator[list[r.Timed]]]) -> Iterator[list[r.Timed]]:
    """Batches in order of time, and at one time in the order of the streams.

    Sorting what is known to be complete costs much less than a heap operation for each record.
    """
    waiting: list[list[r.Timed]] = [[] for _ in streams]
    # For each stream that has not ended, how far it has been read.
    reached = [(-1, number) for number in range(len(streams))]
    while reached:
        for _ in range(len(reached)):
            number = reached[0][1]
            if batch := next(streams[number], None):
                waiting[number] += batch
                heapq.heapreplace(reached, (batch[-1].time, number))
            else:
                heapq.heappop(reached)
        horizon, slowest = reached[0] if reached else (_LIMIT, 0)
        ready: list[r.Timed] = []
        for number, records in enumerate(waiting):
            count = bisect_left(records, horizon + (number <= slowest), key=_TIME)
            ready += records[:count]
            del records[:count]
        ready.sort(key=_TIME)
        yield ready
