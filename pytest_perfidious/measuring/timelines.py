"""Gives each region of a test a timeline of its own, however regions nest, repeat or alternate."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from pytest_perfidious.counters.source import Counter
from pytest_perfidious.measuring.protocol import RegionName
from pytest_perfidious.measuring.recorder import Begin, Entry, Recorder, Switch
from pytest_perfidious.sampling.periods import Details, Period
from pytest_perfidious.sampling.sampler import Sampler


class TimelineRecorder(Recorder):
    """Sampling disturbs the totals, so it records nothing but details."""

    def __init__(self, sampler: Counter, before_count: Callable[[], object]) -> None:
        assert isinstance(sampler, Sampler)
        super().__init__((), sampler, before_count)
        self._sampler = sampler
        self._first_period: dict[Entry, int] = {}
        self._periods: dict[RegionName, list[Period]] = {}
        self._latest: dict[RegionName, Entry] = {}

    def _begin(
        self, entry: Entry, form: Hashable, rehearse: Callable[[Begin], None]
    ) -> tuple[Switch, Switch]:
        switches = super()._begin(entry, form, rehearse)
        self._first_period[entry] = len(self._sampler.periods)
        return switches

    def _end(self, entry: Entry, form: Hashable, raised: bool) -> None:
        periods = self._periods.setdefault(entry.name, [])
        periods += self._sampler.periods[self._first_period.pop(entry) :]
        super()._end(entry, form, raised)
        # A region's last entry stands for all of them.
        if earlier := self._latest.get(entry.name):
            earlier.reading = replace(earlier.reading, details={})
        self._latest[entry.name] = entry
        details = Details(self._sampler.sampling, periods)
        entry.reading = replace(entry.reading, failures={}, details=details)
