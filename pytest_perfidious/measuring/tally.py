"""Gathers the passes of one test into measurements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_perfidious.counters.source import Count, Event, Reading, merge_readings
from pytest_perfidious.measuring.protocol import Outcome, RegionName, Regions, Share
from pytest_perfidious.measuring.results import Measurement

_IN_PLACE = 'To count its one native run, mark it @pytest.mark.counters(isolation="none")'


@dataclass(frozen=True)
class Pass:
    #: The events that it gives samples of; none if it was run for its details.
    gated: tuple[Event, ...]
    outcome: Outcome


@dataclass(eq=False)
class Tally:
    """A test to measure, and what its passes have given so far."""

    path: Path
    name: str
    events: tuple[Event, ...]
    #: Count the whole body, and not the regions that it opens through a fixture.
    body: bool
    #: Count the body after all, if it opens no region.
    body_if_no_region: bool = False
    #: The number of warm-up calls that its marker or the run asks for.
    warmup: int | None = None
    #: Of its parameters in the native run; None if they need not be the same.
    fingerprint: str | None = None
    #: It passes only without the default warm-up call, which uses its input up.
    cold: bool = False
    share: Share | None = None
    passes: list[Pass] = field(default_factory=list)
    #: Passes that only fetched a count for the test itself to read.
    scouts: list[Outcome] = field(default_factory=list)
    advice: tuple[str, ...] = ()
    #: Why no pass can be run.
    obstacle: str | None = None
    #: Why the counts of its calls must not be gated.
    refusal: str | None = None
    #: Its file, collected alone, has no test of this name.
    absent: bool = False

    @property
    def region_names(self) -> list[RegionName]:
        return list(dict.fromkeys(name for one in self.passes for name in one.outcome.regions))

    @property
    def fault(self) -> str | None:
        """What stopped it, if that was not its own skip or expected failure."""
        outcomes = [one.outcome for one in self.passes if not one.outcome.skipped]
        faults = (outcome.error or outcome.obstacle for outcome in outcomes)
        return next(filter(None, faults), self.obstacle)

    def readings(self, gated: Mapping[RegionName, Mapping[str, Count]] | None = None) -> Regions:
        """For the test to read. Each event's comes from the pass that gave its `gated` value."""
        # The later a layer, the more it is trusted: a pass for details disturbs its own counts.
        layers = [one.outcome for one in self.passes if not one.gated] + self.scouts
        layers += [one.outcome for one in reversed(self.passes) if one.gated]
        merged = {}
        for name in dict.fromkeys(name for layer in layers for name in layer.regions):
            found: list[Sequence[Reading]] = [x.regions[name] for x in layers if name in x.regions]
            values = (gated or {}).get(name, {})
            found += [
                [Reading({event.name: reading.values[event.name]}) for reading in each]
                for event in self.events
                for each in found
                if event.name in values and _total(event, each) == values[event.name]
            ]
            merged[name] = tuple(
                merge_readings([each[index] for each in found if index < len(each)])
                for index in range(max(map(len, found)))
            )
        return merged

    def measurement(self, name: RegionName, entered: int | None = None) -> Measurement:
        """`entered` is how often the native run entered the region, once that is known."""
        if self.refusal and name is None:
            return Measurement(failures={event.name: self.refusal for event in self.events})
        samples: dict[str, list[Count]] = {}
        failures: dict[str, str] = {}
        explaining: list[Reading] = []
        for one in self.passes:
            readings = one.outcome.regions.get(name, ())
            # A pass that failed may have stopped half way round a loop of regions.
            if one.outcome.error and entered is not None and len(readings) < entered:
                readings = ()
            explaining += [_over_all_entries(readings)] if readings else []
            for event in one.gated:
                if (total := _total(event, readings)) is not None:
                    samples.setdefault(event.name, []).append(total)
                else:
                    failures.setdefault(event.name, _why_not(event, readings, one.outcome))
        explained = merge_readings(explaining[::-1]) if explaining else Reading({})
        return Measurement(
            samples={event: tuple(counts) for event, counts in samples.items()},
            failures={
                event.name: self.obstacle or failures[event.name]
                for event in self.events
                if event.name not in samples
            },
            missing=explained.missing,
            advice=self.advice if name is None else (),
            details=explained.details,
        )


def _total(event: Event, readings: Sequence[Reading]) -> Count | None:
    if not readings or any(event.name not in reading.values for reading in readings):
        return None
    counts = [reading.values[event.name] for reading in readings]
    return max(counts) if event.absolute else sum(counts)


def _over_all_entries(readings: Sequence[Reading]) -> Reading:
    """An entry's I/O is its own. Its other details cover the entries just before it too."""
    merged = merge_readings(readings)
    if len(readings) == 1 or "io" not in merged.details:
        return merged
    from pytest_perfidious.causes.files import add_files

    files = add_files(reading.details.get("io", {}) for reading in readings)
    return replace(merged, details={**merged.details, "io": files})


def _why_not(event: Event, readings: Sequence[Reading], outcome: Outcome) -> str:
    for reading in readings:
        if event.name in reading.failures:
            return reading.failures[event.name]
    if outcome.obstacle:
        return outcome.obstacle
    if outcome.error:
        return f"it did not pass when run alone: {outcome.error.rstrip('.')}. {_IN_PLACE}"
    return f"when run alone, it did not count this region. {_IN_PLACE}"


def obstacle_text(cause: str) -> str:
    return f"{cause.rstrip('.')}. {_IN_PLACE}"
