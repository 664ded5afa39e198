"""A profile's call tree, and its totals by function."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

NO_CALLER = -1


class Node(NamedTuple):
    """One function under one chain of callers. It is a row of the JSON form."""

    caller: int
    name: str
    calls: int
    own: int
    code: str


@dataclass(frozen=True)
class Function:
    calls: int
    own: int
    code: str


class CallTree:
    def __init__(self, details: Mapping[str, Any] | None) -> None:
        profile = (details or {}).get("profile", {})
        self.nodes = [Node(*row) for row in profile.get("functions", ())]
        self.total = sum(node.own for node in self.nodes)
        #: None when no function was left out.
        self.cut: int | None = profile.get("function_cut")
        self.functions: dict[str, Function] = {}
        #: The indexes of each function's nodes.
        self.places: dict[str, list[int]] = {}
        for index, node in enumerate(self.nodes):
            self.places.setdefault(node.name, []).append(index)
        for name, places in self.places.items():
            nodes = [self.nodes[index] for index in places]
            self.functions[name] = Function(
                sum(node.calls for node in nodes), sum(node.own for node in nodes), nodes[0].code
            )

    def with_callees(self, own: list[int]) -> list[int]:
        """Turn a cost for each node into that of the node and all below it."""
        totals = list(own)
        for index in reversed(range(len(totals))):
            if (caller := self.nodes[index].caller) != NO_CALLER:
                totals[caller] += totals[index]
        return totals

    def calls(self, name: str) -> int | None:
        """None if the function may have been too small to save."""
        if name in self.functions:
            return self.functions[name].calls
        return 0 if self.cut is None else None

    def own(self, name: str, other: CallTree) -> int:
        """The cost of a function. For one left out, the nearest to `other`'s that it can be."""
        if name in self.functions:
            return self.functions[name].own
        return min(self.cut or 0, other.functions[name].own)
