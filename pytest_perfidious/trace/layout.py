"""Lays a run's timeline out as OTF definitions and events."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from pytest_perfidious.counters.source import Count, Event
from pytest_perfidious.gate.results import Result
from pytest_perfidious.sources.entities import static_id
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.timeline import REGION, RUN, TEST, Span, spans_by_worker

#: The comments `entity NAME=VALUE ...` and `counts NAME=VALUE ...` describe the open function.
ENTITY, COUNTS = "entity", "counts"
TICKS_PER_SECOND = 10**9
#: Longer labels are cut, since libotf cannot read a line longer than its buffer.
MAX_LABEL = 50_000
_GATED, _SAMPLED = 1, 2


def lay_out(results: Sequence[Result]) -> tuple[list[r.Definition], list[r.Timed]]:
    layout = _Layout(results)
    end = 0
    for worker, spans in spans_by_worker(results).items():
        layout.add_worker(worker, spans)
        end = spans[0].end
    layout.definitions += [r.TimerResolution(0, TICKS_PER_SECOND), r.TimeRange(0, 0, end)]
    return layout.definitions, sorted(layout.events, key=attrgetter("time"))


def _lanes(spans: list[Span]) -> list[list[tuple[Span, bool]]]:
    """OTF wants strict nesting, so what overlaps goes to further lanes.

    A lane is a list of steps: a span, and whether it is entered or left.
    """
    lanes: list[list[tuple[Span, bool]]] = []
    stacks: list[list[Span]] = []
    lane_of: dict[int, int] = {}
    free_from: list[tuple[int, int]] = []

    def leave(lane: int, until: int, keep: int) -> None:
        stack = stacks[lane]
        while stack and stack[-1].end <= until and stack[-1].id != keep:
            lanes[lane].append((stack.pop(), False))

    for span in sorted(spans, key=lambda span: (span.start, span.id)):
        lane = lane_of.get(span.parent)
        if lane is not None:
            leave(lane, span.start, keep=span.parent)
            top = stacks[lane][-1] if stacks[lane] else None
            if not top or top.id != span.parent or top.end < span.end:
                lane = None
        if lane is None:
            if free_from and free_from[0][0] <= span.start:
                lane = heapq.heappop(free_from)[1]
                leave(lane, span.start, keep=0)
            else:
                lane = len(lanes)
                lanes.append([])
                stacks.append([])
            if lane:
                heapq.heappush(free_from, (span.end, lane))
        lane_of[span.id] = lane
        stacks[lane].append(span)
        lanes[lane].append((span, True))
    for steps, stack in zip(lanes, stacks, strict=True):
        steps += [(span, False) for span in reversed(stack)]
    return lanes


class _Layout:
    def __init__(self, results: Sequence[Result]) -> None:
        self.definitions: list[r.Definition] = [
            r.CounterGroup(0, _GATED, "gated"),
            r.CounterGroup(0, _SAMPLED, "sampled"),
        ]
        self.events: list[r.Timed] = []
        self._processes = 0
        self._groups: dict[str, int] = {}
        self._functions: dict[tuple[str, str], int] = {}
        self._counters: dict[tuple[int, str], r.CounterDefinition] = {}
        self._define_counters(results)

    def _define_counters(self, results: Sequence[Result]) -> None:
        values: dict[tuple[int, str], list[Count]] = defaultdict(list)
        kinds: dict[tuple[int, str], tuple[Event, int]] = {}
        for result in results:
            for figure in result.figures:
                event = figure.event
                kinds[_GATED, event.name] = event, r.AT_POINT if event.absolute else r.SINCE_START
                values[_GATED, event.name].append(figure.value)
            for name, series in result.details.get("timeline", {}).get("series", {}).items():
                level = r.AT_POINT if series["interpolation"] == "linear" else r.UNTIL_NEXT
                event = Event(name, "", units=series["units"], modelled=series["modelled"])
                kinds[_SAMPLED, name] = event, level if series["absolute"] else r.SINCE_LAST
                values[_SAMPLED, name] += [value for _, value in series["samples"]]
        for id, (key, (event, scope)) in enumerate(kinds.items(), 1):
            notes = ["modelled"] * event.modelled + ["sampled"] * (key[0] == _SAMPLED)
            name = f"{event.name} ({', '.join(notes)})" if notes else event.name
            number = _number_type(values[key])
            # otfprofile takes the bits of any running total for an unsigned integer.
            if scope == r.SINCE_START and number != r.UNSIGNED:
                scope = r.AT_POINT
            properties = scope | number | (r.ACCUMULATED if scope == r.SINCE_START else r.ABSOLUTE)
            self._counters[key] = r.CounterDefinition(0, id, key[0], name, properties, event.units)
        self.definitions += self._counters.values()

    def add_worker(self, worker: str, spans: list[Span]) -> None:
        first = self._processes + 1
        for number, steps in enumerate(_lanes(spans)):
            process = self._processes = first + number
            name = f"{worker} ({number + 1})" if number else worker
            self.definitions.append(r.Process(0, process, name, first if number else 0))
            self.events.append(r.BeginProcess(0, process))
            self.events += self._lane(process, steps)
            self.events.append(r.EndProcess(spans[0].end, process))

    def _lane(self, process: int, steps: list[tuple[Span, bool]]) -> Iterator[r.Timed]:
        # A gated delta is a running total that grows by the count between an enter and its
        # leave, which is how OTF's tools find a function's share.
        totals: dict[str, Count] = {
            figure.event.name: 0
            for span, _ in steps
            for figure in (span.result.figures if span.result else ())
            if not self._counters[_GATED, figure.event.name].properties & r.ABSOLUTE
        }
        on_entry: dict[int, dict[str, Count]] = {}
        for span, is_entered in steps:
            time = span.start if is_entered else span.end
            levels = {}
            if is_entered:
                on_entry[span.id] = dict(totals)
                yield r.Enter(time, process, self._function(span))
                yield from (r.EventComment(time, process, text) for text in _comments(span))
                yield from self._samples(process, span)
            else:
                before = on_entry.pop(span.id)
                for figure in span.result.figures if span.result else ():
                    if figure.event.name not in totals:
                        levels[figure.event.name] = figure.value
                    else:
                        totals[figure.event.name] = before[figure.event.name] + figure.value
            values = [
                self._value(time, process, (_GATED, name), value)
                for name, value in (totals | levels).items()
                if span.group in (RUN, TEST, REGION)
            ]
            yield from values
            if not is_entered:
                yield r.Leave(time, process, self._function(span))

    def _samples(self, process: int, span: Span) -> Iterator[r.Timed]:
        timeline = span.result.details.get("timeline", {}) if span.result else {}
        for name, series in timeline.get("series", {}).items():
            # The first growth is since the region's start, not since the test before.
            opening = [] if series["absolute"] else [(0, 0)]
            for time, value in (*opening, *series["samples"]):
                yield self._value(span.measured_from + time, process, (_SAMPLED, name), value)

    def _value(self, time: int, process: int, key: tuple[int, str], value: Count) -> r.Timed:
        counter = self._counters[key]
        return r.CounterValue(time, process, counter.id, counter.encode(value))

    def _function(self, span: Span) -> int:
        if span.group not in self._groups:
            self._groups[span.group] = len(self._groups) + 1
            self.definitions.append(r.FunctionGroup(0, len(self._groups), span.group))
        key = span.group, span.label
        if key not in self._functions:
            id = self._functions[key] = len(self._functions) + 1
            self.definitions.append(r.Function(0, id, self._groups[span.group], _cut(span.label)))
        return self._functions[key]


def _number_type(values: list[Count]) -> int:
    if any(isinstance(value, float) for value in values) or sum(map(abs, values)) >= 2**63:
        return r.DOUBLE
    return r.SIGNED if min(values, default=0) < 0 else r.UNSIGNED


def _cut(text: str) -> str:
    return text if len(text) <= MAX_LABEL else f"{text[:MAX_LABEL]}... {static_id(text):x}"


def _comments(span: Span) -> Iterator[str]:
    text = f"{ENTITY} id={span.id} parent={span.parent} static-id={static_id(span.label):#x}"
    if not (result := span.result):
        yield text
        return
    modelled = ",".join(figure.event.name for figure in result.figures if figure.event.modelled)
    yield f"{text} status={result.status}" + (f" modelled={modelled}" if modelled else "")
    if result.figures:
        yield " ".join([COUNTS, *(f"{f.event.name}={f.value}" for f in result.figures)])
    if result.reason:
        yield _cut(result.reason)
    timeline = result.details.get("timeline", {})
    for name, reason in timeline.get("failures", {}).items():
        yield _cut(f"{name} was not sampled: {reason}")
    if dropped := timeline.get("dropped_entities"):
        yield f"{dropped} more entities were not kept"
