"""Writes Trace Event JSON, which Perfetto and Chrome open."""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.layout import COUNTS, ENTITY
from pytest_perfidious.trace.names import Names

Item = dict[str, Any]
_PAIRS = re.compile(rf"({ENTITY}|{COUNTS})((?: \S+=[^\s=]+)+)")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?(e[-+][0-9]{1,2})?")


def write_trace_events(
    path: Path, definitions: Sequence[r.Definition], events: Iterable[r.Timed]
) -> None:
    with TemporaryDirectory(dir=path.parent, prefix=".trace-") as folder:
        new = Path(folder, path.name)
        with new.open("w", encoding="ascii") as file:
            file.write('{"displayTimeUnit": "ns", "traceEvents": [')
            for number, item in enumerate(_Converter(Names(definitions)).items(events)):
                file.write(f"{',' if number else ''}\n{json.dumps(item)}")
            file.write("\n]}\n")
        new.replace(path)


class _Converter:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._open: dict[int, list[tuple[r.Enter, Item]]] = defaultdict(list)
        #: By process and counter, the last sample of one whose values look back.
        self._looking_back: dict[tuple[int, int], r.CounterValue] = {}

    def items(self, events: Iterable[r.Timed]) -> Iterator[Item]:
        for id, process in self._names.processes.items():
            for name in ["thread_name"] if process.parent else ["process_name", "thread_name"]:
                yield self._item("M", name, 0, id, args={"name": process.name})
        time = 0
        for event in events:
            time = event.time
            if isinstance(event, r.Enter):
                self._open[event.process].append((event, {}))
            elif isinstance(event, r.Leave) and self._open[event.process]:
                yield self._slice(*self._open[event.process].pop(), time)
            elif isinstance(event, r.CounterValue):
                yield from self._sample(event)
            elif isinstance(event, r.EventComment):
                yield from self._comment(event)
        for stack in self._open.values():
            yield from (self._slice(enter, args, time) for enter, args in stack)
        for last in self._looking_back.values():
            yield self._counter(last, last.time, 0)

    def _slice(self, enter: r.Enter, args: Item, end: int) -> Item:
        function = self._names.function(enter.function)
        more = {"cat": self._names.group(function), "dur": self._microseconds(end - enter.time)}
        return self._item("X", function.name, enter.time, enter.process, **more, args=args)

    def _sample(self, event: r.CounterValue) -> Iterator[Item]:
        counter = self._names.counter(event.counter)
        time = event.time
        if counter.properties & r.SCOPE_BITS == r.SINCE_LAST:
            # Viewers hold a value until the next, so it moves to the start of its interval.
            time = self._looking_back.get((event.process, counter.id), event).time
            self._looking_back[event.process, counter.id] = event
        if math.isfinite(value := counter.decode(event.value)):
            yield self._counter(event, time, value)

    def _counter(self, event: r.CounterValue, time: int, value: float) -> Item:
        counter = self._names.counter(event.counter)
        item = self._item("C", counter.name, time, event.process)
        # Viewers keep counters by process, so those of its further lanes need ids.
        lane = {"id": event.process} if item["pid"] != event.process else {}
        return {**item, **lane, "args": {counter.unit or "value": value}}

    def _comment(self, event: r.EventComment) -> Iterator[Item]:
        found = _PAIRS.fullmatch(event.text)
        if not found or not self._open[event.process]:
            yield self._item("i", event.text, event.time, event.process, s="t")
            return
        pairs = (word.rpartition("=") for word in found[2].split())
        values = {
            name: json.loads(text) if _NUMBER.fullmatch(text) else text for name, _, text in pairs
        }
        self._open[event.process][-1][1].update({COUNTS: values} if found[1] == COUNTS else values)

    def _item(self, phase: str, name: str, time: int, process: int, **more: Any) -> Item:
        place = {"pid": self._names.process(process).parent or process, "tid": process}
        return {"ph": phase, "name": name, "ts": self._microseconds(time), **place, **more}

    def _microseconds(self, ticks: int) -> float:
        return ticks * 10**6 / self._names.ticks_per_second
