"""One test's baseline, and the two files that hold a test file's worth of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pytest_perfidious import causes
from pytest_perfidious.counters.source import Count
from pytest_perfidious.errors import FileFormatError
from pytest_perfidious.gate import files
from pytest_perfidious.gate.environment import Machine
from pytest_perfidious.gate.tolerances import NO_TOLERANCES, Tolerances, among, parse_tolerances

_OWN_FIELDS = {"counts", "spread", "region"}
_LOOKS_BINDING = re.compile(r"\s*(toll?er|limits?$)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Context:
    """What was known when an entry was saved. It explains a change, and never decides one."""

    details: Mapping[str, Any] = field(default_factory=dict)
    machine: Machine | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    counts: Mapping[str, Count]
    #: By event, how far apart the samples were. Absent where they were equal.
    spread: Mapping[str, Count] = field(default_factory=dict)
    region: str | None = None
    #: Whatever people added, such as "tolerance" and "note", exactly as they wrote it.
    by_hand: Mapping[str, Any] = field(default_factory=dict)
    tolerances: Tolerances = NO_TOLERANCES
    #: Called only when there is something to explain, since it reads another file.
    context: Callable[[], Context] = field(default=Context, compare=False)

    @classmethod
    def from_json(cls, data: object, context: Callable[[], Context] = Context) -> Entry:
        fields = files.as_object(data, "it")
        counts, spread = _counts(fields.get("counts"), '"counts"'), fields.get("spread")
        if not counts:
            raise ValueError('"counts" is empty')
        region = fields.get("region")
        by_hand, tolerances = {}, NO_TOLERANCES
        if not _OWN_FIELDS.issuperset(fields):
            by_hand = {name: fields[name] for name in fields if name not in _OWN_FIELDS}
            _check_by_hand(by_hand, allowed="tolerance")
            tolerances = parse_tolerances(by_hand.get("tolerance"), among(counts, "the entry"))
        return cls(
            counts,
            {} if spread is None else _counts(spread, '"spread"'),
            None if region is None else files.as_text(region, '"region"'),
            by_hand,
            tolerances,
            context,
        )

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"counts": dict(sorted(self.counts.items()))}
        if any(self.spread.values()):
            data["spread"] = {name: size for name, size in sorted(self.spread.items()) if size}
        if self.region is not None:
            data["region"] = self.region
        if self.by_hand:
            data.update(sorted(self.by_hand.items()))
        return data


def key_of(node_id: str, region: str | None) -> str:
    return node_id if region is None else f"{node_id}#{region}"


def node_id_of(key: str, region: str | None) -> str:
    return key if region is None else key.removesuffix(f"#{region}")


@dataclass(frozen=True)
class BaselineFile:
    entries: Mapping[str, Entry] = field(default_factory=dict)
    by_hand: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(
        cls, content: bytes, name: object, context_of: Callable[[str], Callable[[], Context]]
    ) -> BaselineFile:
        data = files.parse(content, name, merged=True)
        del data["format"]
        entries, place = {}, ""
        try:
            tests = files.as_object(data.pop("tests", None), '"tests"')
            _check_by_hand(data)
            for place, fields in tests.items():
                entries[place] = Entry.from_json(fields, context_of(place))
        except ValueError as error:
            where = f" in the entry {place!r}" if place else ""
            raise FileFormatError(f"{name} is damaged{where}: {error}") from None
        return cls(entries, data)

    @cached_property
    def by_test(self) -> dict[str, Entry]:
        return {node_id_of(key, entry.region): entry for key, entry in self.entries.items()}

    def render(self) -> bytes:
        tests = {key: entry.to_json() for key, entry in self.entries.items()}
        return files.render(dict(sorted(self.by_hand.items())), tests=tests)


@dataclass(frozen=True, slots=True)
class CausesFile:
    """Each entry's context. Its rows repeat the counts, so that a stale one is never used."""

    rows: Mapping[str, Any] = field(default_factory=dict)
    machines: Mapping[str, Machine] = field(default_factory=dict)

    @classmethod
    def parse(cls, content: bytes) -> CausesFile:
        """A damaged file reads as empty: all that is lost is an explanation."""
        try:
            data = files.parse(content, "")
            rows, machines = (files.as_object(data.get(n), n) for n in ("tests", "machines"))
            for row in rows.values():
                files.as_text(files.as_object(row, "").get("machine", ""), "")
            return cls(rows, {name: Machine.from_json(machines[name]) for name in machines})
        except ValueError:
            return cls()

    def context(self, key: str, counts: Mapping[str, Count]) -> Context:
        row = self.rows.get(key)
        if row is None or row.get("counts") != counts:
            return Context()
        details = row.get("details", {})
        try:
            if details != {}:
                causes.check(details, key)
        except FileFormatError:
            details = {}
        return Context(details, self.machines.get(row.get("machine")))

    def render(self) -> bytes:
        used = {row.get("machine") for row in self.rows.values()}
        machines = {
            name: machine.to_json() for name, machine in self.machines.items() if name in used
        }
        return files.render({}, machines=machines, tests=self.rows)


def _check_by_hand(fields: Mapping[str, Any], allowed: str = "") -> None:
    """Anything is kept, except what its author would wrongly believe to be in force."""
    files.check_depth(fields)
    for name in fields:
        if name != allowed and _LOOKS_BINDING.match(name):
            raise ValueError(
                f'{name!r} would have no effect: write "tolerance" beside an entry\'s "counts", '
                "and a limit in the test's marker"
            )


def _counts(data: object, what: str) -> dict[str, Count]:
    counts = files.as_object(data, what)
    for name, count in counts.items():
        files.as_count(count, name)
    return counts
