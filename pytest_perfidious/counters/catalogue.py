"""The one catalogue of events: it turns the names that users type into events and passes."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from pytest_perfidious.counters.source import Engine, Event, Source
from pytest_perfidious.errors import CounterIOError, EventNotFoundError, SettingError

#: In order of preference.
ENGINES = ("hardware", "emulated")

_CLASSES = {
    "hardware": "HardwareEngine",
    "emulated": "EmulatedEngine",
    "software": "SoftwareSource",
    "allocations": "AllocationSource",
    "io": "IoSource",
}

# A comma between the slashes of `pmu/event=1,umask=2/` is part of the name.
_NAME = re.compile(r"(?:[^,/]|/[^/]*/|/)+")


@cache
def _built_in(name: str) -> Any:
    if sys.platform != "linux":
        raise CounterIOError(
            f"nothing can be measured on {sys.platform}: counting needs Linux. "
            "Leave out the --perf options to run the tests unmeasured."
        )
    return getattr(import_module(f"pytest_perfidious.counters.{name}"), _CLASSES[name])()


def check_engine(name: str) -> None:
    if name not in ENGINES:
        raise SettingError(f"unknown engine {name!r}: choose auto, {' or '.join(ENGINES)}")


def get_engine(name: str) -> Engine:
    """The engine of this name, available or not."""
    check_engine(name)
    engine: Engine = _built_in(name)
    return engine


def choose_engine(name: str = "auto", preferred: Sequence[str] = ()) -> Engine:
    """An engine that runs here. `auto` tries the `preferred` ones first."""
    candidates = [name]
    if name == "auto":
        candidates = sorted(ENGINES, key=lambda candidate: candidate not in preferred)
    obstacles = []
    for engine in map(get_engine, candidates):
        obstacle = engine.unavailable()
        if obstacle is None:
            return engine
        obstacles.append(f"the {engine.name} engine is unavailable: {obstacle}")
    raise CounterIOError("\n".join(obstacles))


def split_names(names: str | Iterable[str]) -> list[str]:
    """Event names from one or more comma-separated lists."""
    lists = [names] if isinstance(names, str) else names
    return [name.strip() for text in lists for name in _NAME.findall(text) if name.strip()]


def group_by_source(events: Iterable[Event]) -> dict[str, list[Event]]:
    groups: dict[str, list[Event]] = {}
    for event in events:
        groups.setdefault(event.source, []).append(event)
    return groups


class Catalogue:
    """The events of one engine, the other built-in sources, and any custom ones."""

    def __init__(self, engine: Engine, custom: Sequence[Source] = ()) -> None:
        self.engine = engine
        self._custom = custom
        self._found: dict[str, Event] = {}

    def sources(self) -> Iterator[Source]:
        """Loaded as they are reached, so that a run imports only what it counts."""
        yield self.engine
        yield from (_built_in(name) for name in _CLASSES if name not in ENGINES)
        yield from self._custom

    def source(self, name: str) -> Source:
        for source in self.sources():
            if source.name == name:
                return source
        raise EventNotFoundError(
            f"no plugin or conftest file of this test has the source {name!r}. Move it to a "
            "conftest.py above the test, or name its events only in markers"
        )

    def canonical(self, name: str) -> str:
        """An event's own spelling of its name, whether or not it can be counted here."""
        return self._find(name).name

    def resolve(self, names: str | Iterable[str]) -> tuple[Event, ...]:
        """The events named, once each. Raises if one is unknown or cannot be counted here."""
        for name in (wanted := split_names(names)):
            if name not in self._found:
                event = self._find(name)
                if obstacle := self.source(event.source).obstacle(event):
                    raise CounterIOError(f"{event.name} cannot be counted here: {obstacle}")
                self._found[name] = event
        return tuple(dict.fromkeys(self._found[name] for name in wanted))

    def plan(self, events: Sequence[Event]) -> list[tuple[Event, ...]]:
        """Groups to count in one pass each. Sources disturb each other, so none share a pass."""
        by_source = group_by_source(events).items()
        return [group for name, own in by_source for group in self.source(name).plan(own)]

    def plan_one_run(self, events: Sequence[Event]) -> dict[str, tuple[Event, ...]]:
        """Each source's events, for code that runs once. Raises if they need several passes.

        The engine comes last, where it counts the least of the others' upkeep.
        """
        groups = sorted(self.plan(events), key=lambda group: group[0].source == self.engine.name)
        by_source = {group[0].source: group for group in groups}
        if len(by_source) < len(groups):
            split = "; ".join(",".join(event.name for event in group) for group in groups)
            raise CounterIOError(
                "these events cannot be counted at once. "
                f"Run the code once for each of these groups: {split}"
            )
        return by_source

    def _find(self, name: str) -> Event:
        for source in self.sources():
            if event := source.find(name):
                return event
        for other in map(get_engine, ENGINES):
            if other is not self.engine and other.find(name):
                raise EventNotFoundError(
                    f"the {self.engine.name} engine cannot count {name!r}: "
                    f"it needs the {other.name} engine. `perfidious list` shows what counts here."
                )
        known = {e.name.lower(): e.name for source in self.sources() for e in source.events()}
        nearest = [known[match] for match in difflib.get_close_matches(name.lower(), known)]
        hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
        raise EventNotFoundError(f"unknown event {name!r}.{hint} `perfidious list` shows them all.")
