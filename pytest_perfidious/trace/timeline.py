"""A run as nested entities: the run, its tests, their regions, and what sources added."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pytest_perfidious.gate.results import Result

RUN, TEST, REGION = "run", "tests", "regions"
MAIN = "pytest"


@dataclass(frozen=True)
class Span:
    #: Counts up over the whole run, so a parent's is below its children's. The run's is 1.
    id: int
    parent: int
    label: str
    #: `RUN`, `TEST`, `REGION`, or the source that added it.
    group: str
    #: Nanoseconds from the start of the first measured region.
    start: int
    end: int
    result: Result | None = field(default=None, compare=False)
    #: When `result`'s own timeline starts. A test's span also covers its regions.
    measured_from: int = 0


def spans_by_worker(results: Sequence[Result]) -> dict[str, list[Span]]:
    timelines = [timeline for result in results if (timeline := result.details.get("timeline"))]
    origin = min((timeline["start"] for timeline in timelines), default=0)
    end = max((timeline["end"] for timeline in timelines), default=0) - origin
    tests: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in sorted(results, key=_start):
        tests[result.worker or MAIN, result.node_id].append(result)
    ids = itertools.count(2)
    workers: dict[str, list[Span]] = defaultdict(list)
    for (worker, node_id), parts in tests.items():
        placed = []
        for result in parts:
            if timeline := result.details.get("timeline"):
                placed.append((timeline["start"] - origin, timeline["end"] - origin, result))
        after = max((part_end for _, part_end, _ in placed), default=end)
        # What has no timeline still has a verdict. It gets one tick, after the rest.
        for result in parts:
            if not result.details.get("timeline"):
                placed.append((after, after + 1, result))
                after += 1
        end = max(end, after)
        workers[worker] += _test_spans(node_id, placed, ids)
    run = Span(1, 0, RUN, RUN, 0, end)
    names = sorted(workers, key=lambda name: (len(name), name)) or [MAIN]
    return {name: [run, *workers[name]] for name in names}


def _start(result: Result) -> float:
    start: float = result.details.get("timeline", {}).get("start", math.inf)
    return start


def _test_spans(
    node_id: str, placed: list[tuple[int, int, Result]], ids: Iterator[int]
) -> Iterator[Span]:
    placed.sort(key=lambda part: (part[0], -part[1]))
    began, _, body = next((part for part in placed if part[2].region is None), (0, 0, None))
    ended = max(end for _, end, _ in placed)
    test = Span(next(ids), 1, node_id, TEST, placed[0][0], ended, body, began)
    yield test
    enclosing = [test]
    for start, end, result in placed:
        span = test
        if result is not body:
            while enclosing[-1].end < end:
                enclosing.pop()
            span = Span(next(ids), enclosing[-1].id, result.key, REGION, start, end, result, start)
            enclosing.append(span)
            yield span
        renumbered: dict[int | None, int] = {}
        for entity in result.details.get("timeline", {}).get("entities", ()):
            parent = renumbered.get(entity["parent"], span.id)
            id = renumbered[entity["id"]] = next(ids)
            times = start + entity["start"], start + entity["end"]
            yield Span(id, parent, entity["label"], f"source {entity['source']}", *times)
