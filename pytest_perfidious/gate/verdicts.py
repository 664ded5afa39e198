"""The rules that judge one test or region."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_perfidious import causes
from pytest_perfidious.counters.source import NOISY_TOLERANCE, Count, Event
from pytest_perfidious.gate import explanations
from pytest_perfidious.gate.entries import Context, Entry, key_of
from pytest_perfidious.gate.environment import Machine, this_machine
from pytest_perfidious.gate.files import is_count
from pytest_perfidious.gate.results import (
    IMPROVED,
    NEW,
    NOT_MEASURED,
    OK,
    RANK,
    REGRESSED,
    UNSTEADY,
    Figure,
    Result,
)
from pytest_perfidious.gate.tolerances import NO_TOLERANCES, Tolerance, Tolerances
from pytest_perfidious.gate.wording import printable
from pytest_perfidious.measuring.results import Measurement

#: A verdict against a test stands on this many samples, and so does a saved count.
SAMPLES = 3
#: A save takes this many when the first ones disagree, to tell a rare layout from an unsteady test.
SAMPLES_IN_DOUBT = 6
#: A spread widens the limit to this many tolerances at most; past that, the test is unsteady.
WIDEST = 3
#: Samples agree when they are within this share of the tolerance.
AGREEMENT = 0.1


@dataclass(frozen=True)
class Rules:
    """What holds for a whole run."""

    tolerances: Tolerances = NO_TOLERANCES
    strict: bool = False
    saving: bool = False
    prune: bool = False
    #: The command that saves, with this run's options and no selection of tests.
    save_command: tuple[str, ...] = ("pytest", "--perf-save")
    #: What the counts are compared with, if that is not the stored baselines.
    against: str | None = None
    machine: Callable[[], Machine | None] = this_machine

    def command(self, *arguments: str) -> str:
        return printable(shlex.join([*self.save_command, *arguments]))


@dataclass(frozen=True)
class Subject:
    """A test or one of its regions, with what its marker says."""

    node_id: str
    #: The test file's path from the root, with forward slashes.
    file: str
    events: Sequence[Event]
    region: str | None = None
    tolerances: Tolerances = NO_TOLERANCES
    limits: Mapping[str, Count] = field(default_factory=dict)
    #: Counted once in the native run, with no steadying.
    in_place: bool = False
    #: What selects the test on a command line, if not its node id, as from another folder.
    argument: str | None = None
    #: Where the test begins in its file, from 1; 0 if that is not known.
    line: int = 0

    @property
    def key(self) -> str:
        return key_of(self.node_id, self.region)


def judge(subject: Subject, measurement: Measurement, entry: Entry | None, rules: Rules) -> Result:
    """The verdict on the samples so far. Judge again after each sample that it asks for."""
    figures, update, uncounted = [], {}, {}
    wants_sample = False
    for event in subject.events:
        samples = measurement.samples.get(event.name)
        if not samples or not all(map(is_count, samples)):
            fault = f"it counted {samples!r:.60}" if samples else "no count was taken"
            uncounted[event.name] = measurement.failures.get(event.name, fault)
            continue
        scale = _Scale(event, subject, entry, rules)
        figure = scale.weigh(samples)
        figures.append(figure)
        wants_sample |= not subject.in_place and scale.wants_sample(figure)
        if rules.saving and (saved := scale.to_save(figure)):
            update[event.name] = saved
    for name in subject.limits:
        if all(event.name != name for event in subject.events):
            uncounted[name] = f"it has a limit on {name}, which is not among its events"

    statuses = [figure.status for figure in figures]
    if uncounted or not figures:
        statuses.append(NOT_MEASURED)
    status = min(statuses, key=RANK.__getitem__)
    reasons = _reasons(uncounted, bool(figures), measurement.missing)
    faults = [] if status == OK else _faults(subject, figures, uncounted, entry, rules)
    if any(figure.over_limit for figure in figures):
        update = {}

    explain = entry is not None and (faults or measurement.details)
    context = entry.context() if entry and explain else Context()
    failure = None
    if faults:
        failure = _failure(subject, measurement, figures, faults, entry, context, rules)
    return Result(
        subject.node_id,
        subject.file,
        subject.region,
        status,
        tuple(figures),
        "; ".join(reasons) or None,
        failure,
        measurement.advice,
        subject.in_place,
        subject.line,
        measurement.details,
        causes.summarise(context.details),
        update,
        wants_sample,
    )


def entry_from(subject: Subject, measurement: Measurement, rules: Rules) -> Entry | None:
    """The entry that a save would write, to compare with in memory. None if nothing was counted."""
    counts, spread = {}, {}
    for event in subject.events:
        if samples := measurement.samples.get(event.name):
            counts[event.name] = min(samples)
            spread[event.name] = _Scale(event, subject, None, rules).spread(samples)
    if not counts:
        return None
    return Entry(
        counts,
        spread,
        subject.region,
        context=lambda: Context(measurement.details),
    )


class _Scale:
    """Weighs the samples of one event of one test."""

    def __init__(self, event: Event, subject: Subject, entry: Entry | None, rules: Rules) -> None:
        name = event.name
        self.event, self.rules = event, rules
        self.limit = subject.limits.get(name)
        self.baseline = entry.counts.get(name) if entry else None
        self.saved_spread = entry.spread.get(name, 0) if entry else 0
        self.own = (entry.tolerances.get(name) if entry else None) or subject.tolerances.get(name)
        self.stated: Tolerance | None = self.own or rules.tolerances.get(name)
        self.share = max(event.tolerance, NOISY_TOLERANCE) if subject.in_place else event.tolerance

    def tolerance(self, count: Count) -> float:
        if self.stated:
            return self.stated.allowance(count, self.event.floor)
        return max(abs(count) * self.share, self.event.floor)

    def spread(self, samples: Sequence[Count]) -> Count:
        if len(samples) == 1:
            return 0
        ordered = sorted(samples)
        least = ordered[0]
        if self.event.noisy:
            # Only the least is gated, so the slow half says nothing of how that moves.
            return ordered[len(ordered) // 2] - least
        # A lone high sample is an unlucky layout, which measuring again already forgives.
        if len(ordered) >= SAMPLES and ordered[-2] - least <= AGREEMENT * self.tolerance(least):
            return ordered[-2] - least
        return ordered[-1] - least

    def weigh(self, samples: tuple[Count, ...]) -> Figure:
        value, baseline = min(samples), self.baseline
        tolerance = self.tolerance(value if baseline is None else baseline)
        spread = self._spread_in_force(samples, tolerance)
        allowed = _widen(tolerance, spread)
        status = UNSTEADY if spread > WIDEST * tolerance else NEW if baseline is None else OK
        if baseline is not None:
            if value - baseline > allowed:
                status = REGRESSED
            elif baseline - value > allowed:
                # An improvement too needs every sample, or one lucky layout would lower the bar.
                highest = value if self.event.noisy else max(samples)
                if baseline - highest > allowed:
                    status = IMPROVED
                else:
                    value = min(sample for sample in samples if baseline - sample <= allowed)
        if self.limit is not None and min(samples) > self.limit:
            status = REGRESSED
        widened = allowed > tolerance
        return Figure(
            self.event,
            status,
            value,
            samples,
            baseline,
            allowed,
            spread,
            widened,
            self.limit,
            self.own,
        )

    def wants_sample(self, figure: Figure) -> bool:
        samples = figure.samples
        if self.rules.saving:
            scattered = max(samples) - min(samples) > self.tolerance(figure.value)
            return len(samples) < (SAMPLES_IN_DOUBT if scattered else SAMPLES)
        at_stake = figure.status == REGRESSED or (figure.status == IMPROVED and self.rules.strict)
        return at_stake and len(samples) < SAMPLES

    def to_save(self, figure: Figure) -> tuple[Count, Count] | None:
        """A count within its tolerance stays, so that small regressions cannot creep in."""
        samples, baseline = figure.samples, self.baseline
        if baseline is None or figure.status in (REGRESSED, IMPROVED):
            return min(samples), self.spread(samples) if len(samples) > 1 else self.saved_spread
        spread = self._spread_in_force(samples, self.tolerance(baseline))
        return None if spread == self.saved_spread else (baseline, spread)

    def _spread_in_force(self, samples: Sequence[Count], tolerance: float) -> Count:
        """The saved spread, unless a save finds the test plainly steadier or less steady."""
        if self.baseline is None:
            return self.spread(samples)
        if self.rules.saving and len(samples) >= SAMPLES:
            now, saved = self.spread(samples), self.saved_spread
            if now > _widen(tolerance, saved) or (
                saved > tolerance and now <= AGREEMENT * tolerance
            ):
                return now
        return self.saved_spread


def _widen(tolerance: float, spread: Count) -> Count:
    if spread <= tolerance:
        return tolerance
    if spread <= WIDEST * tolerance:
        return min(2 * spread, WIDEST * tolerance)
    return WIDEST * spread


def _reasons(uncounted: Mapping[str, str], partly: bool, missing: str | None) -> list[str]:
    reasons = [missing] if missing else []
    for reason in dict.fromkeys(uncounted.values()):
        names = ", ".join(name for name in uncounted if uncounted[name] == reason)
        reasons.append(f"{names}: {reason}" if partly else reason)
    return reasons


@dataclass(frozen=True)
class _Fault:
    text: str
    #: Saving would make the test pass.
    acceptable: bool = False


def _faults(
    subject: Subject,
    figures: Sequence[Figure],
    uncounted: Mapping[str, str],
    entry: Entry | None,
    rules: Rules,
) -> list[_Fault]:
    faults = []
    for figure in figures:
        if figure.over_limit:
            faults.append(_Fault(explanations.over_limit(figure)))
        elif figure.status == UNSTEADY and rules.strict:
            faults.append(_Fault(explanations.unsteady(figure)))
        elif rules.saving:
            continue
        elif figure.status == REGRESSED or (figure.status == IMPROVED and rules.strict):
            faults.append(_Fault(explanations.moved(figure, rules.against), acceptable=True))
        elif figure.baseline is None and (entry or rules.strict):
            faults.append(_Fault(explanations.no_baseline(figure, entry), acceptable=True))
    if uncounted and (entry or subject.limits or rules.strict):
        why = "has a baseline" if entry else "has a limit" if subject.limits else "is run strictly"
        reason = "; ".join(_reasons(uncounted, bool(figures), None))
        faults.append(_Fault(f"The test {why}, but was not measured: {reason}"))
    return faults


def _failure(
    subject: Subject,
    measurement: Measurement,
    figures: Sequence[Figure],
    faults: Sequence[_Fault],
    entry: Entry | None,
    context: Context,
    rules: Rules,
) -> str:
    region = "" if subject.region is None else f"Region {subject.region!r}: "
    paragraphs = [region + fault.text for fault in faults]
    if risen := [figure.event.name for figure in figures if figure.status == REGRESSED]:
        paragraphs.append("\n".join(causes.explain(context.details, measurement.details, risen)))
        if context.machine and (machine := rules.machine()):
            paragraphs.append("\n".join(machine.changes_since(context.machine)))
    if measurement.missing:
        paragraphs.append(f"The count is incomplete: {measurement.missing}")
    if entry and "note" in entry.by_hand:
        paragraphs.append(f"The baseline's note: {entry.by_hand['note']}")
    if rules.against is None and any(fault.acceptable for fault in faults):
        command = rules.command(subject.argument or subject.node_id)
        paragraphs.append(f"If this is intended, accept it:\n  {command}")
    return "\n".join(map(printable, "\n\n".join(filter(None, paragraphs)).split("\n")))
