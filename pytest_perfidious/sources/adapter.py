"""Makes a `CounterSource` a source like the built-in ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from pytest_perfidious.counters.source import NOISY_TOLERANCE, Counter, Event, Source
from pytest_perfidious.errors import EventNotFoundError
from pytest_perfidious.sources.capture import Capture, Offer
from pytest_perfidious.sources.counter_source import CounterSource
from pytest_perfidious.sources.records import CounterSet, CustomCounter, Selection


class CustomSource(Source):
    def __init__(self, custom: CounterSource) -> None:
        self.custom = custom
        self.name = f"custom:{custom.name}"
        self.offers = {
            name: Offer(self._event(name, counter), counter, ids)
            for counter in custom.counters
            for name, ids in counter.event_ids.items()
        }
        self.enabled: list[Capture] = []

    def _event(self, name: str, counter: CustomCounter) -> Event:
        parents = {"device": counter.device, "set": counter.counter_set}
        where = ", ".join(f"{kind} {parent.name}" for kind, parent in parents.items() if parent)
        return Event(
            name,
            self.name,
            f"{counter.description} ({where})".lstrip() if where else counter.description,
            counter.units,
            noisy=counter.noisy,
            calibrated=False,
            absolute=counter.kind == "absolute",
            tolerance=NOISY_TOLERANCE if counter.noisy else Event.tolerance,
        )

    def events(self) -> Sequence[Event]:
        return [offer.event for offer in self.offers.values()]

    def plan(self, events: Sequence[Event]) -> list[tuple[Event, ...]]:
        passes: dict[int, list[Event]] = defaultdict(list)
        places: dict[CounterSet, dict[CustomCounter, int]] = defaultdict(dict)
        for event in events:
            counter = self.offers[event.name].counter
            number = 0
            if counter.counter_set and counter.counter_set.size:
                taken = places[counter.counter_set]
                number = taken.setdefault(counter, len(taken)) // counter.counter_set.size
            passes[number].append(event)
        return [tuple(group) for group in passes.values()]

    def open(self, events: Sequence[Event], period: float | None = None) -> Capture:
        """With a `period`, the source is told of it and samples are kept."""
        for event in events:
            if event.name not in self.offers:
                raise EventNotFoundError(f"source {self.custom.name} has no counter {event.name}")
        return Capture(self, [self.offers[event.name] for event in events], period)

    def reselect(self) -> None:
        """Tell the source what is wanted now. Nested regions enable several captures at once."""
        wanted = [capture.selection for capture in self.enabled if capture.selection]
        selection = Selection()
        if wanted:
            selection = Selection(wanted[-1].period, frozenset().union(*(s.ids for s in wanted)))
        if selection != self.custom.selection:
            self.custom.selection = selection
            self.custom.select(selection)


class FailedHook(Source):
    """Stands for the sources of a hook that failed. Any unknown name may be one of theirs."""

    def __init__(self, plugin: str, fault: str) -> None:
        self.name = f"custom:{plugin}"
        self._fault = fault

    def events(self) -> Sequence[Event]:
        return [Event("(unknown)", self.name, self._fault)]

    def find(self, name: str) -> Event:
        return Event(name, self.name)

    def obstacle(self, event: Event) -> str:
        return f"no working source has it, and {self._fault}"

    def open(self, events: Sequence[Event]) -> Counter:
        raise EventNotFoundError(self._fault)
