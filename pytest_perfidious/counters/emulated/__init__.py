"""The emulated engine: a binary translator that counts without a PMU."""

from pytest_perfidious.counters.emulated.engine import EmulatedEngine

__all__ = ["EmulatedEngine"]
