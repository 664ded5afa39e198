"""Turns the hook's call tree into rows that name functions without paths or line numbers."""

from __future__ import annotations

import sys
import zlib
from collections import defaultdict
from functools import cache
from inspect import CO_OPTIMIZED
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from pytest_perfidious._native.profile import lib
from pytest_perfidious.causes.names import OUR_FUNCTIONS, function_name, module_name
from pytest_perfidious.causes.tree import NO_CALLER
from pytest_perfidious.counters.profile.overhead import Overhead, counted_nodes

#: What our own code calls, between the user's frames, while counting is on.
_HELPERS = ("contextlib:", "threading:")
#: Switching on and off costs one of our frames less than this. More is a C function under test.
_SWITCHING = 2000
#: These are part of the function that they are written in, whichever Python runs them.
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


class _Code(NamedTuple):
    name: str
    digest: int
    #: The addresses of its comprehensions.
    parts: frozenset[int]


def function_rows(overhead: Overhead, periods: int) -> list[list[Any]]:
    """The `functions` of a profile: those that ran while counting, less our own."""
    nodes = {}
    for node in counted_nodes():
        while node and node.index not in nodes:
            nodes[node.index] = node
            node = node.caller

    # For each node, the chain of visible functions that leads to it, as an index into `links`.
    chains: dict[int, int] = {}
    links: dict[tuple[int, str], int] = {}
    ours = set()
    calls: defaultdict[int, int] = defaultdict(int)
    own: defaultdict[int, int] = defaultdict(int)
    digests = defaultdict(set)
    for index, node in sorted(nodes.items()):
        name, digest, _ = _describe(node.code)
        caller = node.caller.index if index else None
        chain = NO_CALLER if caller is None else chains[caller]
        cost = overhead.own(node.counts)
        if name.startswith(OUR_FUNCTIONS) or (caller in ours and name.startswith(_HELPERS)):
            ours.add(index)
            if not node.counts.calls and cost > _SWITCHING * periods:
                own[chain] += cost
        elif index and node.code in _describe(node.caller.code).parts:
            own[chain] += cost
        else:
            chain = links.setdefault((chain, name), len(links))
            calls[chain] += node.counts.calls
            own[chain] += cost
            digests[name].add(digest)
        chains[index] = chain

    rows: list[list[Any]] = []
    row_of = {NO_CALLER: NO_CALLER}
    for (above, name), chain in links.items():
        row_of[chain] = row_of[above]
        if calls[chain] or own[chain]:
            row_of[chain] = len(rows)
            code = f"{sum(digests[name]) % 2**24:06x}"
            rows.append([row_of[above], name, calls[chain], own[chain], code])
    return rows


@cache
def _describe(address: int) -> _Code:
    """Describes the code object at this address, which the tree keeps alive."""
    if not address:
        return _Code("<caller>", 0, frozenset())
    found: list[CodeType] = []
    lib.profile_append_code(address, id(found))
    [code] = found
    name = getattr(code, "co_qualname", None)
    name = name or _methods(module_name(code.co_filename)).get(code, code.co_name)
    parts = frozenset(map(id, filter(_is_comprehension, code.co_consts)))
    return _Code(function_name(code.co_filename, name), _digest(code), parts)


def _is_comprehension(constant: object) -> bool:
    return isinstance(constant, CodeType) and constant.co_name in _COMPREHENSIONS


@cache
def _methods(module: str) -> dict[CodeType, str]:
    """Python 3.10's code objects do not know their class."""
    values = list(getattr(sys.modules.get(module), "__dict__", {}).values())
    classes = [value for value in values if issubclass(type(value), type)]
    members = [member for owner in classes for member in vars(owner).values()]
    members += [m.__func__ for m in members if type(m) in (classmethod, staticmethod)]
    members += [m.fget for m in members if type(m) is property]
    return {m.__code__: m.__qualname__ for m in members if type(m) is FunctionType}


def _digest(code: CodeType) -> int:
    """Changes when the function is edited, and not when it is moved."""
    if not code.co_flags & CO_OPTIMIZED:  # A class body holds its line number.
        return zlib.crc32(ascii(code.co_names).encode())
    constants = [_constant(constant) for constant in code.co_consts]
    return zlib.crc32(code.co_code + ascii((code.co_names, constants)).encode())


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return _digest(value) if _is_comprehension(value) else value.co_name
    if isinstance(value, frozenset):
        return sorted(ascii(_constant(member)) for member in value)
    if isinstance(value, tuple):
        return [_constant(member) for member in value]
    # A very long integer refuses to be written in decimal.
    return hex(value) if isinstance(value, int) else value
