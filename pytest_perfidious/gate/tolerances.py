"""How far a count may move, and the hard limits that it may not pass."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from pytest_perfidious.counters.catalogue import split_names
from pytest_perfidious.counters.source import Count
from pytest_perfidious.errors import SettingError
from pytest_perfidious.gate.files import is_count

#: Gives an event's canonical name, or raises if there is no such event.
Canonical = Callable[[str], str]

_NUMBER = r"(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_AMOUNT = re.compile(
    rf"(?P<percent>{_NUMBER})\s*%(?:\s*\+\s*(?P<extra>{_NUMBER}))?|(?P<count>{_NUMBER})"
)
_FORMS = "write 0.5%, a count such as 2000, 0.5%+2000, or instructions=0.5%,cycles=3%"


@dataclass(frozen=True)
class Tolerance:
    percent: float
    #: Added to the percentage. Where it is given, it takes the place of the event's floor.
    count: float | None = None

    def allowance(self, baseline: Count, floor: Count) -> float:
        share = abs(baseline) * self.percent / 100
        if self.count is not None:
            return share + self.count
        return max(share, floor) if self.percent else 0

    def __str__(self) -> str:
        return f"{self.percent:.15g}%" + ("" if self.count is None else f"+{self.count:.15g}")


@dataclass(frozen=True)
class Tolerances:
    """What one option, marker or entry says. The key None stands for every other event."""

    by_event: Mapping[str | None, Tolerance] = field(default_factory=dict)

    def get(self, event: str) -> Tolerance | None:
        return self.by_event.get(event) or self.by_event.get(None)

    def __str__(self) -> str:
        """The text that `parse_tolerances` reads back."""
        return ",".join(f"{name}={t}" if name else str(t) for name, t in self.by_event.items())


NO_TOLERANCES = Tolerances()


def parse_tolerances(spec: object, canonical: Canonical = str) -> Tolerances:
    """From an option's text, or a marker's text, number or dict by event. None says nothing."""
    if spec is None or spec == "":
        return NO_TOLERANCES
    items: list[tuple[object, object]]
    if isinstance(spec, Mapping):
        items = list(spec.items())
    elif isinstance(spec, str):
        parts = [part.rpartition("=") for part in split_names(spec) or [spec]]
        items = [(name.strip() if equals else None, amount) for name, equals, amount in parts]
    else:
        items = [(None, spec)]
    by_event: dict[str | None, Tolerance] = {}
    for name, amount in items:
        event = None if name is None else _event_name(name, canonical, f"tolerance {spec!r}")
        if event in by_event:
            raise SettingError(
                f"bad tolerance {spec!r}: it has two amounts for {event or 'every event'} "
                f"(a comma separates events, never digits); {_FORMS}"
            )
        by_event[event] = parse_tolerance(str(amount))
    return Tolerances(by_event)


@lru_cache(maxsize=256)
def parse_tolerance(text: str) -> Tolerance:
    """One amount, with no event's name."""
    match = _AMOUNT.fullmatch(text := text.strip())
    if not match or not all(is_count(float(part)) for part in match.groups("0")):
        raise SettingError(f"bad tolerance {text!r}: {_FORMS}")
    if match["percent"]:
        return Tolerance(float(match["percent"]), float(match["extra"]) if match["extra"] else None)
    if not float(text).is_integer():
        raise SettingError(
            f"bad tolerance {text!r}: it could be a share or a count. "
            f"Write a percentage with its sign, as in 0.5%, or this count as 0%+{text}"
        )
    return Tolerance(0, float(text))


def parse_limits(spec: object, canonical: Canonical = str) -> dict[str, Count]:
    """A marker's `limit`: the most that each event may count, whatever the baseline."""
    if spec is None:
        return {}
    if not isinstance(spec, Mapping) or not all(is_count(v) and v >= 0 for v in spec.values()):
        raise SettingError(
            f"bad limit {spec!r}: give a count for each event, as in "
            'limit={"instructions": 2_000_000}'
        )
    limits = {_event_name(name, canonical, f"limit {spec!r}"): spec[name] for name in spec}
    if len(limits) < len(spec):
        raise SettingError(f"bad limit {spec!r}: it names one event twice")
    return limits


def among(counted: Collection[str], owner: str) -> Canonical:
    """For where no source is at hand, and so only the events already counted are known."""

    def canonical(name: str) -> str:
        for event in counted:
            if event.lower() == name.lower():
                return event
        raise LookupError(f"{owner} has no count of {name!r}, only of {', '.join(counted)}")

    return canonical


def _event_name(name: object, canonical: Canonical, setting: str) -> str:
    if not isinstance(name, str) or not name:
        raise SettingError(f"bad {setting}: {name!r} is not the name of an event")
    try:
        return canonical(name)
    except LookupError as error:
        raise SettingError(f"bad {setting}: {error}") from None
