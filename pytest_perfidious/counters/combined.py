"""Several counters, switched and read as one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from pytest_perfidious.counters.source import Counter, Reading, merge_readings


class _Combined(Counter):
    def __init__(self, counters: Sequence[Counter]) -> None:
        self._inward = counters
        self._outward = counters[::-1]

    def enable(self) -> None:
        for counter in self._inward:
            counter.enable()

    def disable(self) -> None:
        for counter in self._outward:
            counter.disable()

    def reset(self) -> None:
        for counter in self._inward:
            counter.reset()

    def read(self) -> Reading:
        return merge_readings([counter.read() for counter in self._outward][::-1])

    def close(self) -> None:
        for counter in self._outward:
            counter.close()


def combine(counters: Iterable[Counter]) -> Counter:
    """The last is innermost: it sees least of the others, and its times are the ones reported.

    If `counters` raises while it opens one, those before it are closed.
    """
    opened = []
    with ExitStack() as cleanup:
        for counter in counters:
            cleanup.callback(counter.close)
            opened.append(counter)
        cleanup.pop_all()
    return opened[0] if len(opened) == 1 else _Combined(opened)
