"""Turns the lines of one file into records."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

from pytest_perfidious.errors import FileFormatError
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.files import Input
from pytest_perfidious.trace.syntax import DEFINITIONS, EVENTS, NUMBER, SPELLINGS, spelling_of

_DIGITS = frozenset(b"0123456789abcdef")
_END_OF_TIME = 2**64
_PROCESS = re.compile(rf"\*({NUMBER})\r?\n".encode())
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

    def timed(self, meanings: Meanings, start: int, has_ending: bool) -> Iterator[r.Timed]:
        """Records from `start` on. With `has_ending`, the file must end by repeating its last time.

        This loop is the cost of reading, so the commonest lines are handled in place.
        """
        time = earlier = process = -1
        offset, chunk, ending = 0, b"", b""
        counter_value = SPELLINGS[r.CounterValue].match
        for offset, chunk in self.source.chunks():
            ending = (ending + chunk[-_ENDING_SIZE:])[-_ENDING_SIZE:]
            lines = BytesIO(chunk)
            if time < start and (last := _LAST_TIME.match(chunk)) and int(last[1], 16) < start:
                lines.seek(last.start(1))
                time = int(last[1], 16)
            try:
                for line in lines:
                    if line[0] in _DIGITS:
                        earlier, time = time, int(line, 16)
                        if not earlier <= time < _END_OF_TIME:
                            raise ValueError("time goes backwards or is out of range")
                    elif meaning := meanings.get(line):
                        kind, first, second = meaning
                        if kind is None and time >= 0:
                            process = first
                        elif process < 0:
                            raise ValueError("no time and process come before this")
                        elif time >= start:
                            yield kind(time, process, first, second)
                    elif process >= 0 and self._file == EVENTS and (found := counter_value(line)):
                        if time >= start:
                            yield r.CounterValue(
                                time, process, int(found[1], 16), int(found[2], 16)
                            )
                    elif time >= 0 and (found := _PROCESS.match(line)):
                        process = int(found[1], 16)
                        _remember(meanings, line, (None, process, 0))
                    elif process < 0:
                        raise ValueError("no time and process come before this")
                    elif record := self._record(line, time, process):
                        if isinstance(record, r.Enter | r.Leave):
                            _remember(
                                meanings, line, (type(record), record.function, record.source)
                            )
                        if time >= start:
                            yield record
            except ValueError as error:
                raise self._error(offset + lines.tell() - len(line), line, error) from None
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
        is_time = self._file != DEFINITIONS and "int()" in str(error)
        problem = "a malformed time" if is_time else error
        return self.source.error(offset, f"{problem}: {repr(line[:60].rstrip())[1:]}")


def _remember(meanings: Meanings, line: bytes, meaning: tuple[Any, int, int]) -> None:
    if len(meanings) >= _MEMORY:
        meanings.clear()
    meanings[line] = meaning
