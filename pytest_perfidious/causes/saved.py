"""The small, stable form of a measurement's details that is kept beside its baseline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from heapq import nlargest
from typing import Any

from pytest_perfidious.causes.files import BUCKETS, IO_EVENTS, Calls, Transfers
from pytest_perfidious.causes.tree import NO_CALLER, CallTree, Node
from pytest_perfidious.errors import FileFormatError

#: This many are kept for their own cost, and this many for their cost with their callees.
_MOST_FUNCTIONS = 40
_MOST_SYMBOLS = 20
_MOST_ALLOCATORS = 15

#: Holds the largest figures of the allocating functions that were left out.
SMALLER = "<smaller>"
_ALLOCATION_FIGURES = ("blocks", "bytes")


def summarise(details: Mapping[str, Any]) -> dict[str, Any]:
    """JSON data with no line number, path of this machine or time. Empty if there is none."""
    summary: dict[str, Any] = {}
    if "profile" in details:
        summary["profile"] = _functions(CallTree(details)) | _symbols(details["profile"])
    if "allocations" in details:
        summary["allocations"] = _allocators(details["allocations"])
    if "io" in details:
        summary["io"] = {name: _counts(file) for name, file in sorted(details["io"].items())}
    return summary


def _functions(tree: CallTree) -> dict[str, Any]:
    totals = tree.with_callees([node.own for node in tree.nodes])
    names = sorted(tree.functions)
    kept = {
        *nlargest(_MOST_FUNCTIONS, names, key=lambda name: tree.functions[name].own),
        *nlargest(_MOST_FUNCTIONS, names, key=lambda n: sum(totals[i] for i in tree.places[n])),
    }
    rows: list[list[Any]] = []
    row_of: dict[str, int] = {}
    # Each function goes under the caller through which it costs most.
    for index in sorted(max(tree.places[name], key=totals.__getitem__) for name in kept):
        name, caller = tree.nodes[index].name, tree.nodes[index].caller
        while caller != NO_CALLER and tree.nodes[caller].name not in row_of:
            caller = tree.nodes[caller].caller
        above = NO_CALLER if caller == NO_CALLER else row_of[tree.nodes[caller].name]
        function = tree.functions[name]
        row_of[name] = len(rows)
        rows.append([above, name, function.calls, function.own, function.code])
    left_out = [tree.functions[name].own for name in names if name not in kept]
    if tree.cut is not None:
        left_out.append(tree.cut)
    return {"functions": rows} | ({"function_cut": max(left_out)} if left_out else {})


def _symbols(profile: Mapping[str, Any]) -> dict[str, Any]:
    if not profile.get("symbols"):
        return {}
    ranked = sorted(profile["symbols"].items(), key=lambda item: (-item[1], item[0]))
    cut = max([profile.get("symbol_cut", 0), *(cost for _, cost in ranked[_MOST_SYMBOLS:])])
    return {"symbols": dict(sorted(ranked[:_MOST_SYMBOLS])), "symbol_cut": cut}


def _allocators(functions: Mapping[str, Mapping[str, int]]) -> dict[str, Any]:
    names = sorted(functions.keys() - {SMALLER})
    kept: set[str] = set()
    for figure in _ALLOCATION_FIGURES:
        sizes = {name: functions[name][figure] for name in names}
        kept.update(nlargest(_MOST_ALLOCATORS, names, key=sizes.__getitem__))
    summary = {name: dict(functions[name]) for name in sorted(kept)}
    if rest := [figures for name, figures in functions.items() if name not in kept]:
        summary[SMALLER] = {key: max(each[key] for each in rest) for key in _ALLOCATION_FIGURES}
    return summary


def _counts(file: Mapping[str, Any]) -> dict[str, Any]:
    counts: dict[str, Any] = {}
    for kind, figure in IO_EVENTS.values():
        counts.setdefault(kind, {})[figure] = file[kind][figure]
    return counts


def check(details: object, place: str) -> None:
    """Raise FileFormatError, naming `place`, unless details read from a file are fit to use."""
    try:
        details = _table(details, "it")
        if "profile" in details:
            _check_profile(_table(details["profile"], '"profile"'))
        for name, figures in _table(details.get("allocations", {}), '"allocations"').items():
            what = f'{name!r} in "allocations"'
            _check_counts(what, *map(_table(figures, what).get, _ALLOCATION_FIGURES))
        for name, file in _table(details.get("io", {}), '"io"').items():
            _check_file(_table(file, f"file {name!r}"), f"file {name!r}")
    except FileFormatError as error:
        raise FileFormatError(f"{place}: {error}") from None


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise FileFormatError(complaint)


def _table(value: Any, what: str) -> Mapping[str, Any]:
    _require(isinstance(value, Mapping), f"{what} should be a JSON object")
    table: Mapping[str, Any] = value
    return table


def _list(value: Any, what: str) -> list[Any]:
    _require(isinstance(value, list | tuple), f"{what} should be a list")
    return list(value)


def _check_counts(what: str, *values: object) -> None:
    whole = all(type(value) is int and 0 <= value < 2**64 for value in values)
    _require(whole, f"{what} should have whole numbers, none negative, for counts")


def _check_profile(profile: Mapping[str, Any]) -> None:
    for index, row in enumerate(_list(profile.get("functions"), '"functions"')):
        what = f'row {index} of "functions"'
        shape = f"{what} should be [{', '.join(Node._fields)}]"
        _require(len(_list(row, what)) == len(Node._fields), shape)
        node = Node(*row)
        _require(isinstance(node.name, str) and isinstance(node.code, str), shape)
        _check_counts(what, node.calls, node.own)
        earlier = type(node.caller) is int and NO_CALLER <= node.caller < index
        _require(earlier, f"the caller in {what} should be an earlier row, or {NO_CALLER}")
    _check_counts('"symbols"', *_table(profile.get("symbols", {}), '"symbols"').values())
    _check_counts('"profile"', profile.get("function_cut", 0), profile.get("symbol_cut", 0))


def _check_file(file: Mapping[str, Any], what: str) -> None:
    _check_activity(file, what)
    _check_counts(what, file.get("opens", 0))
    _require(isinstance(file.get("filesystem", ""), str), f"{what} should name its file system")
    for descriptor in _list(file.get("descriptors", []), f"the descriptors of {what}"):
        _check_activity(_table(descriptor, f"a descriptor of {what}"), what)
        _check_counts(f"a descriptor of {what}", descriptor.get("number"))


def _check_activity(activity: Mapping[str, Any], what: str) -> None:
    for kind, figure in IO_EVENTS.values():
        where = f'"{kind}" of {what}'
        figures = dict(_table(activity.get(kind), where))
        known = {field.name for field in fields(Transfers if kind in ("read", "write") else Calls)}
        _require(figure in figures, f'{where} lacks "{figure}"')
        _require(figures.keys() <= known, f"{where} should have only {', '.join(sorted(known))}")
        histogram = _list(
            figures.pop("histogram", Transfers.histogram), f"the histogram in {where}"
        )
        _require(len(histogram) == len(BUCKETS), f"{where} should have {len(BUCKETS)} buckets")
        _check_counts(where, *figures.values(), *histogram)
