"""Lays a profile out as a flame graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_perfidious.causes.tree import NO_CALLER, CallTree

#: A box narrower than this part of the whole could not be seen.
_NARROWEST = 0.002


@dataclass(frozen=True)
class FlameFrame:
    """One box, from `start` to `start + total`. The boxes of depth 0 make up the whole width."""

    name: str
    depth: int
    start: int
    #: Instructions of the function itself, and together with its callees.
    own: int
    total: int
    #: The same before; None with nothing to compare. A saved profile has one cost for each
    #: function, which is split among the function's boxes as its present cost is.
    own_before: int | None
    total_before: int | None
    #: Of the function, from all of its callers. `calls_before` is None if it is not known.
    calls: int
    calls_before: int | None


def flame(before: Mapping[str, Any] | None, after: Mapping[str, Any]) -> list[FlameFrame]:
    """The boxes, each after its caller's. There are none without a profile."""
    old, new = CallTree(before), CallTree(after)
    compared = bool(old.nodes)
    totals = new.with_callees([node.own for node in new.nodes])
    own_before = [
        old.own(node.name, new) * node.own // (new.functions[node.name].own or 1)
        for node in new.nodes
    ]
    totals_before = new.with_callees(own_before)
    least = max(1, _NARROWEST * new.total)
    callees = defaultdict(list)
    for index, node in sorted(enumerate(new.nodes), key=lambda item: item[1].name):
        if totals[index] >= least:
            callees[node.caller].append(index)

    frames = []
    pending = [(NO_CALLER, 0, 0)]
    while pending:
        caller, depth, start = pending.pop()
        for index in callees[caller]:
            node = new.nodes[index]
            frames.append(
                FlameFrame(
                    name=node.name,
                    depth=depth,
                    start=start,
                    own=node.own,
                    total=totals[index],
                    own_before=own_before[index] if compared else None,
                    total_before=totals_before[index] if compared else None,
                    calls=new.functions[node.name].calls,
                    calls_before=old.calls(node.name) if compared else None,
                )
            )
            pending.append((index, depth + 1, start))
            start += totals[index]
    return frames
