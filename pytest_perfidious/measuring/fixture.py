"""The `perf` fixture."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pytest_perfidious.counters.source import Count, Reading
from pytest_perfidious.errors import SettingError
from pytest_perfidious.measuring.marks import check_warmup
from pytest_perfidious.measuring.meters import Meter

if TYPE_CHECKING:
    from pytest_perfidious.causes import IoStatistics

T = TypeVar("T")


class Counts(Mapping[str, Count]):
    """A region's counts by event name. They can be read once its `with` block has ended."""

    def __init__(self, read: Callable[[str | None], Reading]) -> None:
        self._read = read

    def __getitem__(self, event: str) -> Count:
        return self._read(event).values[event]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read(None).values)

    def __len__(self) -> int:
        return len(self._read(None).values)

    def __repr__(self) -> str:
        return f"Counts({dict(self)})"

    @property
    def io(self) -> IoStatistics:
        """The region's I/O by file name."""
        from pytest_perfidious.causes import IoStatistics

        return IoStatistics(self._read("io-reads").details["io"])


class Perf:
    """Chooses the parts of a test to count. A test that uses it is gated on those parts alone."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def __call__(
        self, function: Callable[..., T], /, *args: Any, warmup: int | None = None, **kwargs: Any
    ) -> T:
        """Count one call of `function`, after `warmup` others (1 by default), and give its result.

        For an `async def` function, await the result. A function that returns a generator or the
        like has done no work yet, so it is not measured: count `lambda: list(function())`.
        """
        __tracebackhide__ = True
        if warmup is not None:
            check_warmup(warmup)
        return cast(T, self._meter.warm_and_call(function, args, kwargs, warmup, default=1))

    def measure(self, name: str | None = None) -> AbstractContextManager[Counts]:
        """Count a `with` block as a region of its own. Blocks of the same name add up."""
        if not (name is None or (isinstance(name, str) and name)):
            raise SettingError(f"a region's name is a string that is not empty, not {name!r}")
        return self._meter.region(name, Counts)
