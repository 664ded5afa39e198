"""Traces each function's change in cost back to the function that most likely caused it.

The function that got dearer is often innocent: `copy.deepcopy` does more because somebody now
calls it. So a change is laid on the nearest function on the stack whose code was edited. With no
edit there, it is laid where the extra calls start, which is how a lost cache looks.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_perfidious.causes.tree import NO_CALLER, CallTree


@dataclass(frozen=True)
class Suspect:
    name: str
    edited: bool
    #: The change in own cost of each function that it answers for, itself included.
    changes: Mapping[str, int]
    caller: str | None

    @property
    def change(self) -> int:
        return sum(self.changes.values())


def suspects(before: CallTree, after: CallTree) -> list[Suspect]:
    """Their changes add up to the change of the whole profile."""
    edited = {
        name
        for name, function in after.functions.items()
        if name in before.functions and before.functions[name].code != function.code
    }
    culprits = _culprits(before, after, edited)
    changes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    callers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, function in after.functions.items():
        change = function.own - before.own(name, after)
        places = after.places[name]
        likely = {index for index in places if after.nodes[culprits[index]].name in edited}
        for index, share in _shares(change, after, places, likely):
            culprit = after.nodes[culprits[index]]
            changes[culprit.name][name] += share
            if culprit.caller != NO_CALLER:
                callers[culprit.name][after.nodes[culprit.caller].name] += abs(share)

    # What no longer runs is set against the caller that it had, as when a helper is renamed.
    heirs: list[str | None] = []
    for node in before.nodes:
        inherited = None if node.caller == NO_CALLER else heirs[node.caller]
        heirs.append(node.name if node.name in edited else inherited)
    for name, function in before.functions.items():
        if name not in after.functions:
            heir = heirs[before.places[name][0]] or name
            changes[heir][name] += after.own(name, before) - function.own

    return [
        Suspect(
            name, name in edited, parts, next((c for c, _ in callers[name].most_common()), None)
        )
        for name, parts in changes.items()
    ]


def _culprits(before: CallTree, after: CallTree, edited: set[str]) -> list[int]:
    """For each node, the index of the node that answers for it."""

    def called_more(name: str) -> bool:
        if (calls := before.calls(name)) is None:
            return after.functions[name].own > before.own(name, after)
        return after.functions[name].calls > calls

    culprits: list[int] = []
    for index, node in enumerate(after.nodes):
        passed_up = (
            node.caller != NO_CALLER
            and node.name not in edited
            and (
                after.nodes[culprits[node.caller]].name in edited
                or (called_more(node.name) and called_more(after.nodes[node.caller].name))
            )
        )
        culprits.append(culprits[node.caller] if passed_up else index)
    return culprits


def _shares(
    change: int, tree: CallTree, places: list[int], likely: set[int]
) -> Iterator[tuple[int, int]]:
    """Split a function's change among its nodes: the likely ones first, as far as they can bear."""
    bearable = sum(tree.nodes[index].own for index in likely)
    others = [index for index in places if index not in likely]
    first = min(change, bearable) if likely and others else change * bool(likely)
    for amount, group in ((first, sorted(likely)), (change - first, others)):
        weight = sum(tree.nodes[index].own + 1 for index in group)
        for index in group:
            share = amount * (tree.nodes[index].own + 1) // weight
            amount -= share
            weight -= tree.nodes[index].own + 1
            yield index, share
