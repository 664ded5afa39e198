"""Follows events, to tell at any moment what is open and what each function has cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pytest_perfidious.trace import records as r


@dataclass(slots=True)
class _Cost:
    calls: int = 0
    exclusive: int = 0
    inclusive: int = 0
    #: Recursion is inclusive time only once: from `since`, when `depth` left 0.
    depth: int = 0
    since: int = 0


class _Costs:
    """Of one process's functions, or of its groups of functions."""

    def __init__(self) -> None:
        self._costs: dict[int, _Cost] = defaultdict(_Cost)
        self._stack: list[_Cost] = []
        self._time = 0

    def enter(self, time: int, id: int) -> None:
        self._advance(time)
        cost = self._costs[id]
        cost.calls += 1
        cost.depth += 1
        if cost.depth == 1:
            cost.since = time
        self._stack.append(cost)

    def leave(self, time: int) -> None:
        self._advance(time)
        cost = self._stack.pop()
        cost.depth -= 1
        if not cost.depth:
            cost.inclusive += time - cost.since

    def until(self, time: int) -> Iterator[tuple[int, int, int, int]]:
        self._advance(time)
        for id, cost in self._costs.items():
            still_open = time - cost.since if cost.depth else 0
            yield id, cost.calls, cost.exclusive, cost.inclusive + still_open

    def _advance(self, time: int) -> None:
        if self._stack:
            self._stack[-1].exclusive += time - self._time
        self._time = time


class _Process:
    def __init__(self) -> None:
        self.open: list[r.Enter] = []
        self.counters: dict[int, r.CounterValue] = {}
        self.functions = _Costs()
        self.groups = _Costs()


class State:
    def __init__(self, definitions: Iterable[r.Definition]) -> None:
        self._groups = {d.id: d.group for d in definitions if isinstance(d, r.Function)}
        self._processes: dict[int, _Process] = defaultdict(_Process)

    def follow(self, event: r.Timed) -> None:
        process = self._processes[event.process]
        if isinstance(event, r.Enter):
            process.open.append(event)
            process.functions.enter(event.time, event.function)
            process.groups.enter(event.time, self._groups.get(event.function, 0))
        # A trace that was cut out of a longer one leaves functions that it never entered.
        elif isinstance(event, r.Leave) and process.open:
            process.open.pop()
            process.functions.leave(event.time)
            process.groups.leave(event.time)
        elif isinstance(event, r.CounterValue):
            process.counters[event.counter] = event

    def snapshot(self, time: int) -> Iterator[r.Timed]:
        for id, process in self._processes.items():
            for enter in process.open:
                yield r.EnterSnapshot(time, id, enter.function, enter.time, enter.source)
            for last in process.counters.values():
                yield r.CounterSnapshot(time, id, last.time, last.counter, last.value)

    def statistics(self, time: int) -> Iterator[r.Timed]:
        for id, process in self._processes.items():
            for cost in process.functions.until(time):
                yield r.FunctionSummary(time, id, *cost)
            for cost in process.groups.until(time):
                if cost[0]:
                    yield r.FunctionGroupSummary(time, id, *cost)
