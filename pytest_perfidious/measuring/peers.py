"""The `benchmark` fixture that stands in for the peers' while measuring."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import pytest

from pytest_perfidious.measuring.meters import METER, Meter

T = TypeVar("T")


class Benchmark:
    """The `benchmark` fixture of pytest-benchmark and pytest-codspeed, counting one call."""

    # There are no timings, which is the state that suites know as disabled.
    enabled = False
    disabled = True
    stats = None

    def __init__(self, item: pytest.Item) -> None:
        marker = item.get_closest_marker("benchmark")
        self.group = marker.kwargs.get("group") if marker else None
        self.name = item.name
        self.fullname = item.nodeid
        self.params = item.callspec.params if hasattr(item, "callspec") else None
        self.extra_info: dict[str, Any] = {}
        # A test that has opted out has none, and its calls are plain.
        self._meter = item.stash.get(METER, None) or Meter(lambda: None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # pytest-benchmark's report hook raises unless the fixture passes for one of its own.
        peer = sys.modules.get("pytest_benchmark.fixture")
        return peer.BenchmarkFixture if peer else Benchmark

    def __call__(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        return cast(T, self._meter.warm_and_call(function, args, kwargs, None, default=1))

    def pedantic(
        self,
        target: Callable[..., T],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[..., Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> T:
        """`rounds` and `iterations` only average out a clock's noise, so one call is counted."""

        def one_round(call: Callable[[Callable[..., T], Any, Any], T]) -> T:
            arguments = args, kwargs or {}
            if setup:
                arguments = _call_setup(setup, *arguments) or arguments
            result = call(target, *arguments)
            if teardown:
                teardown(*arguments[0], **arguments[1])
            return result

        for _ in range(self._meter.warmups(warmup_rounds or None, default=0)):
            one_round(lambda function, args, kwargs: function(*args, **kwargs))
        return self._meter.note(one_round(self._meter.call))


def _call_setup(setup: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """pytest-codspeed passes `setup` the target's arguments; pytest-benchmark passes none."""
    try:
        inspect.signature(setup).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return setup()
    return setup(*args, **kwargs)


class PeerFixtures:
    """Registered only in a measuring run, where it overrides the peers' own fixtures."""

    @pytest.fixture
    def codspeed_benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        """Counts one call, for tests written for pytest-codspeed."""
        return Benchmark(request.node)

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> Benchmark:
        """Counts one call, for tests written for pytest-benchmark or pytest-codspeed."""
        return Benchmark(request.node)

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in ("benchmark", "codspeed_benchmark"):
            config.addinivalue_line("markers", f"{marker}: measured as if marked `counters`")
