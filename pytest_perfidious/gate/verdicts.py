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
    NOT_MEASURED,
    OK,
    RANK,
    REGRESSED,
    UNSTEADY,
    Figure,
    Result,
)
from pytest_perfidious.gate.scales import Scale
from pytest_perfidious.gate.tolerances import NO_TOLERANCES, Tolerances
from pytest_perfidious.gate.wording import printable
from pytest_perfidious.measuring.results import Measurement

_NO_CAUSES = (
    "The baseline has no usable profile in its .causes.json, so these are the largest costs and "
    "not the changes."
)


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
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
        scale = scale_for(event, subject, entry, rules)
        figure = scale.weigh(samples)
        figures.append(figure)
        wants_sample |= not subject.in_place and scale.wants_sample(figure, rules.strict)
        if rules.saving and (saved := scale.to_save(figure)):
            update[event.name] = saved
    for name in subject.limits:
        if all(event.name != name for event in subject.events):
            uncounted[name] = f"it has a limit on {name}, which is not among its events"

    status = NOT_MEASURED if uncounted or not figures else OK
    for figure in figures:
        if RANK[figure.status] < RANK[status]:
            status = figure.status
    reason = (
        _reason(uncounted, bool(figures), measurement.missing) if uncounted else measurement.missing
    )
    faults = [] if status == OK else _faults(subject, figures, uncounted, entry, rules)
    if subject.limits and any(figure.over_limit for figure in figures):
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
        reason,
        failure,
        measurement.advice,
        subject.in_place,
        subject.line,
        measurement.details,
        context.details,
        update,
        wants_sample,
    )


def entry_from(subject: Subject, measurement: Measurement, rules: Rules) -> Entry | None:
    """The entry that a save would write, to compare with in memory. None if nothing was counted."""
    counts, spread = {}, {}
    for event in subject.events:
        if samples := measurement.samples.get(event.name):
            counts[event.name] = min(samples)
            spread[event.name] = scale_for(event, subject, None, rules).spread(samples)
    if not counts:
        return None
    return Entry(
        counts,
        spread,
        subject.region,
        context=lambda: Context(measurement.details),
    )


def scale_for(event: Event, subject: Subject, entry: Entry | None, rules: Rules) -> Scale:
    name = event.name
    own = (entry.tolerances.get(name) if entry else None) or subject.tolerances.get(name)
    return Scale(
        event,
        entry.counts.get(name) if entry else None,
        entry.spread.get(name, 0) if entry else 0,
        own,
        own or rules.tolerances.get(name),
        max(event.tolerance, NOISY_TOLERANCE) if subject.in_place else event.tolerance,
        subject.limits.get(name),
        rules.saving,
    )


def _reason(uncounted: Mapping[str, str], partly: bool, missing: str | None) -> str:
    reasons = [missing] if missing else []
    for reason in dict.fromkeys(uncounted.values()):
        names = ", ".join(name for name in uncounted if uncounted[name] == reason)
        reasons.append(f"{names}: {reason}" if partly else reason)
    return "; ".join(reasons)


@dataclass(frozen=True, slots=True)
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
        reason = _reason(uncounted, bool(figures), None)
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
        lines = causes.explain(context.details, measurement.details, risen)
        if lines and entry and not context.details and rules.against is None:
            lines.insert(0, _NO_CAUSES)
        paragraphs.append("\n".join(map(printable, lines)))
        if context.machine and (machine := rules.machine()):
            paragraphs.append("\n".join(machine.changes_since(context.machine)))
    if subject.in_place and risen:
        paragraphs.append(
            "It was counted once, in place, so the tests before it can move its count."
        )
    if measurement.missing:
        paragraphs.append(f"The count is incomplete: {measurement.missing}")
    if entry and entry.by_hand.get("note"):
        paragraphs.append(f"The baseline's note: {entry.by_hand['note']}")
    if rules.against is None and any(fault.acceptable for fault in faults):
        command = rules.command(subject.argument or subject.node_id)
        paragraphs.append(f"If this is intended, accept it:\n  {command}")
    return "\n".join(map(printable, "\n\n".join(filter(None, paragraphs)).split("\n")))
