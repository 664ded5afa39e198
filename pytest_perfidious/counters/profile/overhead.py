"""Finds what following a call costs, by running small probes with the hook and without it.

It is not one figure: the interpreter inlines some kinds of call, and cannot while it is hooked.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType, coroutine
from typing import Any

from pytest_perfidious._native.profile import lib
from pytest_perfidious.counters.source import EngineCounter

#: Enough for the interpreter to specialise a probe, or to undo that.
_ROUNDS = 64


@dataclass(frozen=True)
class Overhead:
    #: What an empty function is charged. It is moved to the caller.
    callee: float
    #: By route, the instructions that a call costs only because it is followed.
    call: Sequence[float]

    def own(self, counts: Any) -> int:
        made = zip(counts.calls_made, self.call, strict=False)
        in_calls_made = sum(calls * (cost - self.callee) for calls, cost in made)
        return max(0, round(float(counts.own - counts.calls * self.callee - in_calls_made)))


def counted_nodes() -> Iterator[Any]:
    node = lib.profile_next(0)
    while node:
        yield node
        node = lib.profile_next(node.index + 1)


def _empty(argument: object) -> None:
    pass


@coroutine
def _suspend(rounds: range) -> Generator[None, None, None]:
    for _ in rounds:
        yield


class _Empty:
    def __init__(self, argument: object = None) -> None:
        pass

    def __getitem__(self, key: object) -> None:
        pass

    @property
    def attribute(self) -> None:
        pass


def _call_from_c(rounds: range) -> None:
    deque(map(_empty, rounds), maxlen=0)


def _call(rounds: range) -> None:
    for _ in rounds:
        _empty(rounds)


def _construct(rounds: range) -> None:
    for _ in rounds:
        _Empty(rounds)


def _subscript(rounds: range, target: _Empty = _Empty()) -> None:  # noqa: B008
    for _ in rounds:
        target[rounds]


def _get_property(rounds: range, target: _Empty = _Empty()) -> None:  # noqa: B008
    for _ in rounds:
        target.attribute  # noqa: B018


def _iterate(rounds: range) -> None:
    for _ in (None for _ in rounds):
        pass


def _delegate(rounds: range) -> None:
    def outer() -> Iterator[None]:
        yield from (None for _ in rounds)

    deque(outer(), maxlen=0)


def _await(rounds: range) -> None:
    async def inner() -> None:
        await _suspend(rounds)

    async def outer() -> None:
        await inner()

    deque(outer().__await__(), maxlen=0)


#: One for each route, in order. A probe's other calls are by earlier routes. Each passes an
#: ordinary object, since None and an empty tuple of arguments cost less than most calls pay.
_PROBES = (_call_from_c, _call, _construct, _subscript, _get_property, _iterate, _delegate, _await)


def _unspecialised(code: CodeType) -> CodeType:
    constants = (_unspecialised(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_consts=tuple(constants))


def _fresh_probes() -> list[Callable[[range], None]]:
    return [
        FunctionType(_unspecialised(p.__code__), globals(), None, p.__defaults__) for p in _PROBES
    ]


def measure_overhead(instructions: EngineCounter) -> Overhead:
    """Leaves calls being followed."""
    reader = instructions.native_reader()

    def run(probe: Callable[[range], None], rounds: int) -> list[Any]:
        lib.profile_reset()
        lib.profile_count(*reader)
        probe(range(rounds))
        lib.profile_count(0, 0)
        return [node.counts for node in counted_nodes()]

    def cost(probe: Callable[[range], None]) -> list[float]:
        """For one round: instructions, then calls by route."""
        probe(range(_ROUNDS))
        short, long = (
            [
                sum(c)
                for c in zip(*((n.own, *n.calls_made) for n in run(probe, rounds)), strict=True)
            ]
            for rounds in (1, 1 + _ROUNDS)
        )
        return [(more - less) / _ROUNDS for less, more in zip(short, long, strict=True)]

    instructions.enable()
    try:
        lib.profile_follow(False)
        unhooked = [cost(probe)[0] for probe in _fresh_probes()]
        lib.profile_follow(True)
        lib.profile_forget_routes()
        call: list[float] = []
        for route, probe in enumerate(_fresh_probes()):
            run(probe, _ROUNDS)
            lib.profile_learn_route(route)
            hooked, *calls = cost(probe)
            known = sum(count * each for count, each in zip(calls, call, strict=False))
            call.append((hooked - unhooked[route] - known) / (calls[route] or 1))
        empty = max(run(_call, _ROUNDS), key=lambda counts: counts.calls)
        return Overhead(empty.own / empty.calls, call)
    finally:
        instructions.disable()
