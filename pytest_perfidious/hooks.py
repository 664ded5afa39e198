"""The hooks that a conftest.py or a plugin can implement. Every pytest run imports this."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    import pytest

    from pytest_perfidious.sources import CounterSource


def pytest_perfidious_sources(config: pytest.Config) -> Iterable[CounterSource] | None:
    """Return or yield sources of custom counters.

    Called after collection, in each process of a measuring run, and by `perfidious list`.
    """
