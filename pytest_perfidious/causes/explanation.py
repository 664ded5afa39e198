"""The few lines of a failure that say where the change is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pytest_perfidious.causes.blame import suspects
from pytest_perfidious.causes.files import IO_EVENTS
from pytest_perfidious.causes.saved import SMALLER
from pytest_perfidious.causes.tree import CallTree

_MOST_LINES = 4
_MOST_CALLEES = 2
#: A change smaller than this part of the largest is not worth a line.
_NOTABLE = 0.05

_ALLOCATION_EVENTS = {"allocations": "blocks", "allocated-bytes": "bytes", "peak-bytes": "bytes"}

_Row = tuple[int, str]


def explain(
    before: Mapping[str, Any] | None, after: Mapping[str, Any], events: Iterable[str]
) -> list[str]:
    """Lines that name the functions, native symbols or files behind a rise in `events`.

    With nothing `before`, as when a test is over its limit, they name the largest costs.
    Names are as they were found, and may hold any character.
    """
    before = before or {}
    events = list(events)
    lines: list[str] = []
    for figure in dict.fromkeys(filter(None, map(_ALLOCATION_EVENTS.get, events))):
        allocators = after.get("allocations", {})
        if "allocations" in before:
            rows = _changed_allocators(before["allocations"], allocators, figure)
            lines += _table(f"{figure} allocated by function", rows)
        else:
            sizes = {name: allocators[name][figure] for name in allocators if name != SMALLER}
            lines += _most(f"{figure} allocated", sizes)
    if "profile" in after and set(events) - IO_EVENTS.keys() - _ALLOCATION_EVENTS.keys():
        if "profile" in before:
            lines += _table("instructions by function", _changed_functions(before, after))
            lines += _table("instructions by native symbol", _changed_symbols(before, after))
        else:
            lines += _table("most instructions", _dearest_functions(after), sign="")
    for event in events:
        if event in IO_EVENTS and "io" in after:
            kind, figure = IO_EVENTS[event]
            counts = {name: file[kind][figure] for name, file in after["io"].items()}
            if "io" in before:
                old = {name: file[kind][figure] for name, file in before["io"].items()}
                lines += _table(f"{event} by file", _changed_files(old, counts, figure))
            else:
                lines += _most(event, counts)
    return lines


def _most(what: str, counts: Mapping[str, int]) -> list[str]:
    return _table(f"most {what}", ((counts[name], name) for name in _largest(counts)), sign="")


def _table(title: str, rows: Iterable[_Row], sign: str = "+") -> list[str]:
    cells = [(f"{number:{sign},}", text) for number, text in rows]
    width = max((len(number) for number, _ in cells), default=0)
    return [f"{title}:", *(f"  {n:>{width}}  {text}" for n, text in cells)] if cells else []


def _largest(changes: Mapping[str, int], most: int = _MOST_LINES, scale: int = 0) -> list[str]:
    """The names of the notable rises, largest first."""
    least = _NOTABLE * max([scale, *changes.values()])
    rises = [name for name, change in changes.items() if change > 0 and change >= least]
    return sorted(rises, key=lambda name: (-changes[name], name))[:most]


def _changed_functions(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[_Row]:
    old, new = CallTree(before), CallTree(after)

    def calls(name: str) -> str:
        was = old.calls(name)
        if not was and not new.calls(name):
            return "running when counting began"
        return f"calls {'?' if was is None else format(was, ',')} -> {new.calls(name):,}"

    found = {suspect.name: suspect for suspect in suspects(old, new)}
    notable = _largest({name: suspect.change for name, suspect in found.items()}, len(found))
    # An edit is better evidence than size: one more `await` costs most in the event loop.
    for name in sorted(notable, key=lambda name: not found[name].edited)[:_MOST_LINES]:
        suspect = found[name]
        note = "code changed, " if suspect.edited else ""
        origin = f", from {suspect.caller}" if suspect.caller and not suspect.edited else ""
        yield suspect.change, f"{name}  ({note}{calls(name)}{origin})"
        callees = {callee: change for callee, change in suspect.changes.items() if callee != name}
        for callee in _largest(callees, _MOST_CALLEES, scale=suspect.change):
            yield callees[callee], f"  of that, in {callee}  ({calls(callee)})"


def _dearest_functions(details: Mapping[str, Any]) -> Iterator[_Row]:
    functions = CallTree(details).functions
    for name in _largest({name: function.own for name, function in functions.items()}):
        yield functions[name].own, f"{name}  (calls {functions[name].calls:,})"


def _changed_symbols(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[_Row]:
    old, new = before["profile"].get("symbols"), after["profile"].get("symbols")
    if old and new:
        cut = before["profile"].get("symbol_cut", 0)
        changes = {name: cost - old.get(name, cut) for name, cost in new.items()}
        # Any Python code spreads small rises all over the interpreter, and they explain nothing.
        rise = CallTree(after).total - CallTree(before).total
        for name in _largest(changes, _MOST_LINES - 1, scale=3 * rise):
            yield changes[name], name


def _changed_allocators(
    before: Mapping[str, Any], after: Mapping[str, Any], figure: str
) -> Iterator[_Row]:
    unknown = before.get(SMALLER, {figure: 0})
    new = {name: figures[figure] for name, figures in after.items() if name != SMALLER}
    changes = {name: count - before.get(name, unknown)[figure] for name, count in new.items()}
    for name in _largest(changes):
        known = name in before or SMALLER not in before
        was = f"{new[name] - changes[name]:,}" if known else "?"
        yield changes[name], f"{name}  ({figure} {was} -> {new[name]:,})"


def _changed_files(old: Mapping[str, int], new: Mapping[str, int], figure: str) -> Iterator[_Row]:
    changes = {name: count - old.get(name, 0) for name, count in new.items()}
    for name in _largest(changes):
        was = old.get(name, 0)
        yield changes[name], f"{name}  ({figure} {was:,} -> {was + changes[name]:,})"
