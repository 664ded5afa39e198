"""The class that users make, or derive from, to offer their own counters."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic_ns
from typing import TypeVar

from pytest_perfidious.counters.source import Count
from pytest_perfidious.errors import EventNotFoundError, SettingError
from pytest_perfidious.sources import entities
from pytest_perfidious.sources.entities import Entity
from pytest_perfidious.sources.records import (
    Category,
    CounterSet,
    CounterStatus,
    CustomCounter,
    Device,
    Interpolation,
    Kind,
    Parent,
    Reader,
    Selection,
    check_name,
)

P = TypeVar("P", Category, Device, CounterSet)


class CounterSource:
    """Registers counters, supplies their values, and adds entities to the timeline.

    A value comes from the counter's `read` function or from `report`. A source that drives
    hardware overrides `select` and `poll`. Outside a measured region, reports and entities are
    dropped, so the same code can run in every test.
    """

    def __init__(self, name: str) -> None:
        check_name("source", name)
        self.name = name
        self.counters: list[CustomCounter] = []
        #: Its categories, devices and counter sets.
        self.parents: dict[tuple[type, str], Parent] = {}
        self.selection = Selection()
        self._by_id: dict[int, CustomCounter] = {}
        self._next_id = 0
        self._event_names: set[str] = set()
        # Filled in by the directory and by the counters that are enabled.
        self._global_ids: dict[int, int] = {}
        self._listeners: list[Callable[[Mapping[int, Count], int | None], None]] = []

    def add_category(self, name: str) -> Category:
        return self._add_parent(Category(name))

    def add_device(
        self, name: str, *, cores: int = 0, category: Category | str | None = None
    ) -> Device:
        return self._add_parent(Device(name, cores, self._parent(Category, category)))

    def add_counter_set(
        self, name: str, *, size: int = 0, category: Category | str | None = None
    ) -> CounterSet:
        return self._add_parent(CounterSet(name, size, self._parent(Category, category)))

    def add_counter(
        self,
        name: str,
        description: str = "",
        *,
        read: Reader | None = None,
        id: int | None = None,
        kind: Kind = "delta",
        interpolation: Interpolation = "step",
        multiplier: Count = 1,
        units: str = "",
        category: Category | str | None = None,
        device: Device | str | None = None,
        counter_set: CounterSet | str | None = None,
        cores: int | None = None,
        noisy: bool = False,
    ) -> CustomCounter:
        """Register a counter.

        A `delta` counter is gated on its growth in a region, an `absolute` one on the highest
        level seen, both times `multiplier`. `read` returns the running total or the level;
        without it, the source calls `report`. With `cores`, by default the device's, the
        counter takes that many ids from `id` on. A `noisy` one is gated as clocks are.
        """
        on_device = self._parent(Device, device)
        counter = CustomCounter(
            name=name,
            description=description,
            id=self._next_id if id is None else id,
            read=read,
            kind=kind,
            interpolation=interpolation,
            multiplier=multiplier,
            units=units,
            category=self._parent(Category, category),
            device=on_device,
            counter_set=self._parent(CounterSet, counter_set),
            cores=(on_device.cores if on_device else 0) if cores is None else cores,
            noisy=noisy,
        )
        names = {event.lower() for event in counter.event_ids}
        if taken := names & self._event_names:
            raise SettingError(f"source {self.name} already has a counter named {min(taken)}")
        for own_id in counter.ids:
            if owner := self._by_id.get(own_id):
                raise SettingError(f"{name}: id {own_id} already belongs to {owner.name}")
        self.counters.append(counter)
        self._event_names |= names
        self._by_id.update(dict.fromkeys(counter.ids, counter))
        self._next_id = max(self._next_id, counter.ids.stop)
        return counter

    def select(self, selection: Selection) -> None:
        """Override to start and stop counting: called as each region starts and ends."""

    def poll(self) -> None:
        """Override to `report` what has gathered: called at a region's ends and for each sample."""

    @property
    def profiling(self) -> bool:
        """Whether anything that this source reports or adds to the timeline is wanted now."""
        return bool(self.selection or entities.RECORDINGS)

    def status(self, id: int) -> CounterStatus:
        if id not in self._by_id:
            raise EventNotFoundError(f"source {self.name} has no counter with id {id!r}")
        enabled = bool(self.selection) and id in self.selection.ids
        period = self.selection.period if enabled else 0
        return CounterStatus(id, self._global_ids.get(id), enabled, period)

    def active_counters(self) -> list[CounterStatus]:
        return [self.status(id) for id in sorted(self.selection.ids)]

    def report(self, values: Mapping[int, Count], time: int | None = None) -> None:
        """Give, by id, what delta counters have grown by and the levels of absolute ones.

        `time`, by `time.monotonic_ns()`, makes this a sample of its own on the timeline. Any
        thread may call. A bad value spoils the counter, and raises nothing in the code under test.
        """
        for listener in tuple(self._listeners):
            listener(values, time)

    def start_entity(
        self, label: str, *, parent: Entity | None = None, time: int | None = None
    ) -> Entity:
        """Start a stretch of the timeline, by default now and inside the current `entity` block."""
        parent = parent or entities.CURRENT.get()
        entity = Entity(
            id=entities.dynamic_id(),
            label=str(label),
            source=self.name,
            parent=parent.id if parent else None,
            start=_or_now(time),
        )
        entities.record_start(entity)
        return entity

    def end_entity(self, entity: Entity, *, time: int | None = None) -> None:
        entities.record_end(entity, _or_now(time))

    @contextmanager
    def entity(self, label: str, *, parent: Entity | None = None) -> Iterator[Entity]:
        """Put the `with` block on the timeline."""
        entity = self.start_entity(label, parent=parent)
        token = entities.CURRENT.set(entity)
        try:
            yield entity
        finally:
            entities.CURRENT.reset(token)
            self.end_entity(entity)

    def _add_parent(self, parent: P) -> P:
        key = type(parent), parent.name
        if key in self.parents:
            raise SettingError(f"source {self.name} already has {self.parents[key]}")
        self.parents[key] = parent
        return parent

    def _parent(self, kind: type[P], given: P | str | None) -> P | None:
        """A name is one of this source's own; the directory checks another source's object."""
        if given is None or isinstance(given, kind):
            return given
        found = self.parents.get((kind, str(given)))
        if not isinstance(found, kind):
            raise SettingError(f"source {self.name} has no {kind.__name__} {given!r}: add it first")
        return found


def _or_now(time: int | None) -> int:
    return monotonic_ns() if time is None else operator.index(time)
