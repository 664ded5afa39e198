"""How OTF spells each record: one table, from which both parsing and writing follow."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from pytest_perfidious.trace import records as r

#: The endings of a stream's four files.
DEFINITIONS, EVENTS, SNAPSHOTS, STATISTICS = "def", "events", "snaps", "stats"
CREATOR = "pytest-perfidious"

# A keyword is SHORT/LONG. After the record's own come those of its fields, in the order of the
# class: `-` for a field that has none, and `?` on one that may be absent.
_TABLE: dict[str, dict[type, str]] = {
    DEFINITIONS: {
        r.Version: "DV/DEFVERSION - ./. ./. -",
        r.UniqueId: "DUI/DEFUNIQUEID -",
        r.Creator: "DCR/DEFCREATOR -",
        r.DefinitionComment: "DCMT/DEFCOMMENT -",
        r.TimerResolution: "DTR/DEFTIMERRESOLUTION -",
        r.TimeRange: "DTRG/DEFTIMERANGE - T/TIME",
        r.Process: "DP/DEFPROCESS - NM/NAME? PT/PARENT?",
        r.ProcessGroup: "DPG/DEFPROCESSGROUP - M/MEMBERS NM/NAME",
        r.FunctionGroup: "DFG/DEFFUNCTIONGROUP - NM/NAME",
        r.Function: "DF/DEFFUNCTION - G/GROUP NM/NAME X/SCL?",
        r.CounterGroup: "DCG/DEFCOUNTERGROUP - NM/NAME",
        r.CounterDefinition: "DCNT/DEFCOUNTER - G/GROUP NM/NAME P/PROPERTIES U/UNIT",
    },
    EVENTS: {
        r.Enter: "E/ENTER - X/SCL?",
        r.Leave: "L/LEAVE -? X/SCL?",
        r.CounterValue: "CNT/COUNTER - V/VALUE",
        r.EventComment: "#/#EVTCOMMENT -",
        r.BeginProcess: "PB/PROCESSBEGIN",
        r.EndProcess: "PE/PROCESSEND",
    },
    SNAPSHOTS: {
        r.EnterSnapshot: "TE/TENTER - O/OTIME X/SCL?",
        r.CounterSnapshot: "TCNT/TCOUNTER - CNT/COUNTER V/VALUE",
        r.SnapshotComment: "TC/TCOMMENT -",
    },
    STATISTICS: {
        r.FunctionSummary: "SF/SUMFUNCTION - N/COUNT E/EXCL I/INCL",
        r.FunctionGroupSummary: "SG/SUMFUNCTIONGROUP - N/COUNT E/EXCL I/INCL",
        r.SummaryComment: "SC/SUMCOMMENT -",
    },
}

NUMBER = "[0-9a-f]{1,16}"
_VALUES = {"int": f"({NUMBER})", "str": '"([^"\n]*)"', "tuple[int, ...]": f"((?:{NUMBER},)*)"}
_RECORD = re.compile(rb"([A-Z#]+)[^\x00-\x08\x0a-\x1f]*\r?\n")
_KEYWORD = re.compile(rb"[A-Z#]*")
# OTF has no escapes, and its text cannot hold these. A `%` is escaped only where it must be.
_UNWRITABLE = re.compile(r'["\x00-\x1f\x7f\ud800-\udfff]|%(?=[0-9A-Fa-f]{2})')


def escape(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: quote(found[0], errors="surrogatepass"), text)


def unescape(text: str) -> str:
    return unquote(text, errors="surrogatepass")


class Spelling:
    """Of one kind of record."""

    def __init__(self, file: str, kind: type, keywords: str) -> None:
        self.file, self.kind = file, kind
        own, *others = keywords.split()
        self.short, self.long = own.split("/")
        fields = dataclasses.fields(kind)[1 if file == DEFINITIONS else 2 :]
        self._types = [str(field.type) for field in fields]
        self._parts: list[tuple[str, str, bool]] = []
        pattern = f"(?:{self.long}|{self.short})"
        for field, keyword in zip(fields, others, strict=True):
            short, _, long = keyword.strip("-?").partition("/")
            prefix = f" *(?:{re.escape(long)}|{re.escape(short)})" if short else ""
            optional = keyword.endswith("?")
            pattern += f"(?:{prefix} *{_VALUES[str(field.type)]}){'?' if optional else ''}"
            self._parts.append((short, field.name, optional and bool(short)))
        self._match = re.compile(f"{pattern} *\r?\n".encode()).match

    def fields(self, line: bytes, read_text: Callable[[str], str]) -> list[Any]:
        found = self._match(line)
        if not found:
            raise ValueError(f"a malformed {self.kind.__name__} record")
        values: list[Any] = []
        for kind, raw in zip(self._types, found.groups(b""), strict=True):
            if kind == "int":
                values.append(int(raw or b"0", 16))
            elif kind == "str":
                values.append(read_text(raw.decode(errors="backslashreplace")))
            else:
                values.append(tuple(int(member, 16) for member in raw.split(b",")[:-1]))
        return values

    def line(self, record: r.Record) -> str:
        text = self.short
        for keyword, name, optional in self._parts:
            value = getattr(record, name)
            if isinstance(value, str):
                text += f'{keyword}"{escape(value)}"'
            elif isinstance(value, tuple):
                text += keyword + "".join(f"{member:x}," for member in value)
            elif value or not optional:
                text += f"{keyword}{value:x}"
        return text + "\n"


SPELLINGS = {
    kind: Spelling(file, kind, keywords)
    for file, kinds in _TABLE.items()
    for kind, keywords in kinds.items()
}
_BY_KEYWORD = {
    (spelling.file, keyword.encode()): spelling
    for spelling in SPELLINGS.values()
    for keyword in (spelling.short, spelling.long)
}


def spelling_of(file: str, line: bytes) -> Spelling | None:
    """None for a kind of record that we do not model. Raises ValueError if it is no record."""
    keyword = _KEYWORD.match(line)
    spelling = _BY_KEYWORD.get((file, keyword[0] if keyword else b""))
    if not spelling and line.strip() and not _RECORD.match(line):
        raise ValueError("not an OTF record")
    return spelling
