"""The OTF records that we read and write. An id of 0 means none; times are in ticks."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from pytest_perfidious.counters.source import Count

# None is frozen: that would double the cost of reading a record.


@dataclass(slots=True)
class Definition:
    #: 0 for the global definitions.
    stream: int


@dataclass(slots=True)
class Version(Definition):
    major: int
    minor: int
    patch: int
    text: str


@dataclass(slots=True)
class UniqueId(Definition):
    id: int


@dataclass(slots=True)
class Creator(Definition):
    text: str


@dataclass(slots=True)
class DefinitionComment(Definition):
    text: str


@dataclass(slots=True)
class TimerResolution(Definition):
    ticks_per_second: int


@dataclass(slots=True)
class TimeRange(Definition):
    first: int
    last: int


@dataclass(slots=True)
class Process(Definition):
    id: int
    name: str
    parent: int = 0


@dataclass(slots=True)
class ProcessGroup(Definition):
    id: int
    members: tuple[int, ...]
    name: str


@dataclass(slots=True)
class FunctionGroup(Definition):
    id: int
    name: str


@dataclass(slots=True)
class Function(Definition):
    id: int
    group: int
    name: str
    source: int = 0


@dataclass(slots=True)
class CounterGroup(Definition):
    id: int
    name: str


# A counter's properties: whether it is a running total, when a value holds, and its type.
ACCUMULATED, ABSOLUTE = 0, 1
SINCE_START, AT_POINT, SINCE_LAST, UNTIL_NEXT = 0, 4, 8, 12
UNSIGNED, SIGNED, FLOAT, DOUBLE = 0, 32, 256, 288
SCOPE_BITS, TYPE_BITS = 12, 480
_FORMATS = {UNSIGNED: "<Q", SIGNED: "<q", 64: "<I", 96: "<i", 128: "<H", 160: "<h"}
_FORMATS |= {FLOAT: "<f", DOUBLE: "<d"}


@dataclass(slots=True)
class CounterDefinition(Definition):
    id: int
    group: int
    name: str
    properties: int
    unit: str

    def decode(self, bits: int) -> Count:
        """The number that the 64 bits of a `CounterValue` stand for."""
        number: Count = struct.unpack_from(self._format, bits.to_bytes(8, "little"))[0]
        return number

    def encode(self, number: Count) -> int:
        return int.from_bytes(struct.pack(self._format, number), "little")

    @property
    def _format(self) -> str:
        return _FORMATS.get(self.properties & TYPE_BITS, "<Q")


@dataclass(slots=True)
class Timed:
    time: int
    process: int


@dataclass(slots=True)
class Enter(Timed):
    function: int
    source: int = 0


@dataclass(slots=True)
class Leave(Timed):
    #: May be 0, for whichever function was entered last.
    function: int
    source: int = 0


@dataclass(slots=True)
class CounterValue(Timed):
    counter: int
    value: int


@dataclass(slots=True)
class EventComment(Timed):
    text: str


@dataclass(slots=True)
class BeginProcess(Timed):
    pass


@dataclass(slots=True)
class EndProcess(Timed):
    pass


@dataclass(slots=True)
class EnterSnapshot(Timed):
    """A function that is open at `time`. The outermost comes first."""

    function: int
    original_time: int
    source: int = 0


@dataclass(slots=True)
class CounterSnapshot(Timed):
    original_time: int
    counter: int
    value: int


@dataclass(slots=True)
class SnapshotComment(Timed):
    text: str


@dataclass(slots=True)
class FunctionSummary(Timed):
    """From the start of the trace until `time`."""

    function: int
    calls: int
    exclusive: int
    inclusive: int


@dataclass(slots=True)
class FunctionGroupSummary(Timed):
    group: int
    calls: int
    exclusive: int
    inclusive: int


@dataclass(slots=True)
class SummaryComment(Timed):
    text: str


Record = Definition | Timed
