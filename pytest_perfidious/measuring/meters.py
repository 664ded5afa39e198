"""What stands behind a test's fixture and marker, in each of the places where a test can run."""

from __future__ import annotations

import functools
import inspect
from collections import Counter as Multiset
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NoReturn, TypeVar

import pytest

from pytest_perfidious.counters.source import Reading, merge_readings
from pytest_perfidious.errors import CounterIOError, NotCountedError, SettingError
from pytest_perfidious.measuring.protocol import RegionName, Regions
from pytest_perfidious.measuring.recorder import Block, Entry, Recorder

T = TypeVar("T")
#: Gives a region's reading, which must hold the named event.
Reader = Callable[[str | None], Reading]


# By the names of their types, which Cython's generators share.
_LAZY = frozenset(
    ("generator", "async_generator", "coroutine", "map", "filter", "zip", "enumerate")
)


class UncountedEventError(NotCountedError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Meter:
    """Outside a measuring run: calls are plain, and regions are counted in this process."""

    def __init__(self, make_recorder: Callable[[], Recorder | None]) -> None:
        #: How often the test has entered each region.
        self.entered: Multiset[RegionName] = Multiset()
        #: Why no counter could be opened.
        self.obstacle: str | None = None
        #: The kind of a call's result whose work was still to come, such as "generator".
        self.lazy_result: str | None = None
        self._make_recorder = make_recorder

    @functools.cached_property
    def recorder(self) -> Recorder | None:
        """None where nothing can count. The test then runs all the same."""
        try:
            return self._make_recorder()
        except CounterIOError as error:
            self.obstacle = str(error)
            return None

    def close(self) -> None:
        if recorder := vars(self).get("recorder"):
            recorder.close()

    def warmups(self, chosen: int | None, default: int) -> int:
        return 0

    def call(self, function: Callable[..., T], args: Any, kwargs: Any) -> T:
        __tracebackhide__ = True
        self.entered[None] += 1
        return function(*args, **kwargs)

    async def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        __tracebackhide__ = True
        self.entered[None] += 1
        return self.note(await coroutine)

    def warm_and_call(
        self, function: Callable[..., Any], args: Any, kwargs: Any, chosen: int | None, default: int
    ) -> Any:
        __tracebackhide__ = True
        warmups = self.warmups(chosen, default)
        if inspect.iscoroutinefunction(function):
            return self._warm_and_wait(None, function, args, kwargs, warmups)
        # Behind a plain decorator or a lambda, only its result shows a function to be async.
        for done in range(1, warmups + 1):
            if inspect.iscoroutine(result := function(*args, **kwargs)):
                return self._warm_and_wait(result, function, args, kwargs, warmups - done)
        result = self.call(function, args, kwargs)
        return self.wait(result) if inspect.iscoroutine(result) else self.note(result)

    async def _warm_and_wait(
        self, started: Any, function: Callable[..., Any], args: Any, kwargs: Any, warmups: int
    ) -> Any:
        """`started` is what a plain function has returned. Its own call is then counted too."""
        __tracebackhide__ = True
        if started:
            await started
        for _ in range(warmups):
            await function(*args, **kwargs)
        coroutine = self.call(function, args, kwargs) if started else function(*args, **kwargs)
        return await self.wait(coroutine)

    def note(self, result: T) -> T:
        """Pass a call's result on untouched, and remember if it is lazy."""
        kind = type(result)
        if kind.__name__ in _LAZY or kind.__module__ == "itertools":
            self.lazy_result = kind.__name__
        return result

    def region(
        self, name: RegionName, make_counts: Callable[[Reader], T]
    ) -> AbstractContextManager[T]:
        entry, occurrence = Entry(name), self.entered[name]
        self.entered[name] += 1

        def read(event: str | None) -> Reading:
            __tracebackhide__ = True
            if event and not entry.ended:
                raise SettingError("a region's counts can be read only after its `with` block")
            reading = self._reading(entry, occurrence)
            if event and event not in reading.values:
                self._lacks(event, reading)
            return reading

        return self._block(entry, occurrence, make_counts(read))

    def _block(self, entry: Entry, occurrence: int, counts: Any) -> Block:
        if self.recorder:
            return self.recorder.block(entry, counts)
        return _uncounted(entry, counts, Reading({}))

    def _reading(self, entry: Entry, occurrence: int) -> Reading:
        return entry.reading

    def _lacks(self, event: str, reading: Reading) -> NoReturn:
        __tracebackhide__ = True
        if reason := reading.failures.get(event) or self.obstacle:
            self._give_up(f"{event} was not counted: {reason}")
        raise UncountedEventError(
            f"{event!r} is not among this test's events ({', '.join(reading.values)}). "
            f'Name it, spelled as `perfidious list` spells it: @pytest.mark.counters("{event}")'
        )

    def _give_up(self, reason: str) -> NoReturn:
        pytest.skip(reason)


class ReplayMeter(Meter):
    """The native run of a measured test: its regions are handed the counts that are gated."""

    def __init__(self, make_recorder: Callable[[], Recorder], measured: Regions) -> None:
        super().__init__(make_recorder)
        self._measured = measured

    def _block(self, entry: Entry, occurrence: int, counts: Any) -> Block:
        with suppress(LookupError):
            return _uncounted(entry, counts, self._measured[entry.name][occurrence])
        return super()._block(entry, occurrence, counts)

    def _give_up(self, reason: str) -> NoReturn:
        # A skip here would let a gated test through without a comparison.
        raise NotCountedError(reason)


class CountingMeter(Meter):
    """A measured run: in a fork or, with no `known`, in place under `isolation="none"`."""

    def __init__(
        self,
        make_recorder: Callable[[], Recorder],
        marked_warmup: int | None,
        known: Regions | None = None,
        swap_warmup: bool = False,
    ) -> None:
        super().__init__(make_recorder)
        self.default_warmup: int | None = None
        self.waiting_for: str | None = None
        self._marked_warmup = marked_warmup
        self._in_place = known is None
        self._known = known or {}
        self._swap_warmup = swap_warmup

    def warmups(self, chosen: int | None, default: int) -> int:
        for calls in (chosen, self._marked_warmup):
            if calls is not None:
                return calls
        if self._in_place:
            # This run's outcome is the test's own, and an extra call could change it.
            return 0
        self.default_warmup = default
        return 1 - default if self._swap_warmup else default

    def call(self, function: Callable[..., T], args: Any, kwargs: Any) -> T:
        __tracebackhide__ = True
        if not self.recorder:
            return super().call(function, args, kwargs)
        self.entered[None] += 1
        return self.recorder.call(function, args, kwargs)

    async def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        __tracebackhide__ = True
        if not self.recorder:
            return await super().wait(coroutine)
        self.entered[None] += 1
        return self.note(await self.recorder.wait(coroutine))

    def regions(self, passed: bool) -> Regions:
        """What was counted. A test that failed keeps the regions that it had finished."""
        entries = self.recorder.entries if self.entered and self.recorder else []
        broken = set() if passed else {entry.name for entry in entries if entry.raised}
        readings: dict[RegionName, list[Reading]] = {}
        for entry in entries:
            if entry.ended and entry.name not in broken:
                readings.setdefault(entry.name, []).append(entry.reading)
        return {name: tuple(each) for name, each in readings.items()}

    def _reading(self, entry: Entry, occurrence: int) -> Reading:
        with suppress(LookupError):
            return merge_readings([entry.reading, self._known[entry.name][occurrence]])
        return entry.reading

    def _lacks(self, event: str, reading: Reading) -> NoReturn:
        if event not in reading.failures:
            self.waiting_for = event
        super()._lacks(event, reading)

    def _give_up(self, reason: str) -> NoReturn:
        raise NotCountedError(reason)


def _uncounted(entry: Entry, counts: Any, reading: Reading) -> Block:
    def end(raised: bool) -> None:
        entry.reading, entry.ended = reading, True

    return Block(lambda: (lambda: None, lambda: None), end, counts)


METER = pytest.StashKey[Meter]()


def install_meter(item: pytest.Item, meter: Meter) -> None:
    remove_meter(item)
    item.stash[METER] = meter


def remove_meter(item: pytest.Item) -> None:
    if METER in item.stash:
        item.stash[METER].close()
        del item.stash[METER]


@contextmanager
def counted_body(item: pytest.Item, meter: Meter) -> Iterator[None]:
    """While this is open, running the test counts its function, and not what calls it."""
    attribute = "obj" if isinstance(item, pytest.Function) else "runtest"
    body = getattr(item, attribute)

    def counted(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return meter.warm_and_call(body, args, kwargs, None, default=0)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return await counted(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(body)
    wrapper = functools.wraps(body)(awaited if is_async else counted)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(item, attribute, wrapper)
        # unittest looks an async method up on its own instance.
        if is_async and (instance := getattr(item, "instance", None)):
            patch.setattr(instance, item.name, wrapper, raising=False)
        yield
