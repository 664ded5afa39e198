"""Custom counters: what a `pytest_perfidious_sources` hook returns."""

from pytest_perfidious.sources.counter_source import CounterSource
from pytest_perfidious.sources.entities import Entity, static_id
from pytest_perfidious.sources.records import (
    Category,
    CounterSet,
    CounterStatus,
    CustomCounter,
    Device,
    Selection,
)

__all__ = [
    "Category",
    "CounterSet",
    "CounterSource",
    "CounterStatus",
    "CustomCounter",
    "Device",
    "Entity",
    "Selection",
    "static_id",
]
