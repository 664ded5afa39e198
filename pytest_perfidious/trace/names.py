"""Looks up what the ids in events stand for. An id that has no definition is named by number."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_perfidious.trace import records as r

_DEFAULT_RESOLUTION = 10**6


class Names:
    def __init__(self, definitions: Sequence[r.Definition]) -> None:
        self.processes = {d.id: d for d in definitions if isinstance(d, r.Process)}
        self._functions = {d.id: d for d in definitions if isinstance(d, r.Function)}
        self._groups = {d.id: d.name for d in definitions if isinstance(d, r.FunctionGroup)}
        self._counters = {d.id: d for d in definitions if isinstance(d, r.CounterDefinition)}
        stated = (d.ticks_per_second for d in definitions if isinstance(d, r.TimerResolution))
        self.ticks_per_second = next(stated, 0) or _DEFAULT_RESOLUTION

    def process(self, id: int) -> r.Process:
        return self.processes.get(id) or r.Process(0, id, f"process {id}")

    def function(self, id: int) -> r.Function:
        return self._functions.get(id) or r.Function(0, id, 0, f"function {id}")

    def group(self, function: r.Function) -> str:
        return self._groups.get(function.group, "")

    def counter(self, id: int) -> r.CounterDefinition:
        return self._counters.get(id) or r.CounterDefinition(0, id, 0, f"counter {id}", 0, "")
