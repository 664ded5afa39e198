"""Judging recorded counts: against other recorded counts, or for the baselines to take in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_perfidious.errors import SettingError
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.entries import Context, Entry
from pytest_perfidious.gate.records import UNCOUNTED, FolderRecord, Record, ReportRecord
from pytest_perfidious.gate.results import OK, UNSTEADY, Result
from pytest_perfidious.gate.runs import Report, compared, left_out
from pytest_perfidious.gate.verdicts import Rules, Subject, judge, scale_for
from pytest_perfidious.gate.wording import some
from pytest_perfidious.measuring.results import Measurement


def compare(old: Sequence[Record], new: Sequence[Record], rules: Rules) -> list[Report]:
    """A report for each environment of `new`, against the same one of `old`."""
    before = {record.environment.folder: record for record in old}
    if all(record.environment.folder not in before for record in new):
        differences = min(
            (n.environment.differences(o.environment) for o in old for n in new), key=len
        )
        raise SettingError(
            "the counts are from different environments, so they cannot be compared: "
            + "; ".join(differences)
        )
    reports = []
    for after in new:
        if record := before.get(after.environment.folder):
            reports.append(_compare(record, after, rules))
        else:
            text = (f"Nothing was compared: {rules.against} lacks this environment.",)
            problems, notices = (text, ()) if rules.strict else ((), text)
            reports.append(Report(after.environment, (), problems, notices, against=rules.against))
    return reports


def _compare(before: Record, after: Record, rules: Rules) -> Report:
    tolerances = rules.tolerances if rules.tolerances.by_event else after.tolerances
    rules = replace(rules, tolerances=tolerances, machine=lambda: None)
    results, one_sided = [], set()
    places = list(after.places())
    for place in places:
        subject, measurement = after.measured(*place)
        entry = before.entry(*place) if measurement.samples else before.by_test.get(subject.node_id)
        if entry and (extra := measurement.samples.keys() - entry.counts.keys()):
            # That one side counted more events is no regression.
            one_sided |= extra
            kept = [e for e in subject.events if e.name in entry.counts or e is UNCOUNTED]
            limits = {name: most for name, most in subject.limits.items() if name not in extra}
            subject = replace(subject, events=kept, limits=limits)
        result = judge(subject, measurement, entry, rules)
        if result.fails and entry and (own := after.entry(*place)):
            now = own.context()
            if now.details or now.machine != entry.context().machine:
                result = _explained(subject, measurement, entry, now, rules)
        results.append(result)

    gaps = []
    if absent := set(before.places()).difference(places):
        gaps.append(f"Only in {rules.against}: {some(sorted(key for _, key in absent))}.")
    if one_sided:
        gaps.append(f"Not compared, as {rules.against} lacks them: {some(sorted(one_sided))}.")
    problems, notices = (gaps, []) if rules.strict else ([], gaps)
    if not compared(results):
        problems.append("Nothing was compared: the two have no test and event in common.")
    return Report(
        after.environment,
        tuple(results),
        tuple(problems),
        tuple(notices),
        tolerances=tolerances,
        against=rules.against,
    )


def _explained(
    subject: Subject, measurement: Measurement, entry: Entry, now: Context, rules: Rules
) -> Result:
    """Judge a failure again with what explains it, which is not worth reading for the rest."""
    measurement = replace(measurement, details=now.details)
    return judge(subject, measurement, entry, replace(rules, machine=lambda: now.machine))


def listing(record: FolderRecord, explained: bool) -> Report:
    """A folder's entries as a report, with nothing to compare them to."""
    results, rules = [], Rules()
    for place in record.places():
        subject, _ = record.measured(*place)
        entry = record.entry(*place)
        assert entry is not None
        figures = tuple(
            [scale_for(event, subject, entry, rules).as_saved() for event in subject.events]
        )
        results.append(
            Result(
                subject.node_id,
                subject.file,
                subject.region,
                UNSTEADY if any(figure.status == UNSTEADY for figure in figures) else OK,
                figures,
                advice=(str(entry.by_hand["note"]),) if entry.by_hand.get("note") else (),
                details=entry.context().details if explained else {},
            )
        )
    return Report(record.environment, tuple(results), saved=True)


def acceptance(report: Report, baselines: Baselines) -> Report:
    """`report`, judged anew as a save into the baselines as they are now."""
    record, rules = (
        ReportRecord(report),
        Rules(report.tolerances, saving=True, machine=report.machine),
    )
    results = []
    for place, result in {(each.file, each.key): each for each in report.results}.items():
        entry = baselines.entry(*place)
        stands = entry and _passed_against(result, entry)
        results.append(result if stands else judge(*record.measured(*place), entry, rules))
    return replace(
        report, results=tuple(results), problems=tuple(left_out(results)), notices=(), against=None
    )


def _passed_against(result: Result, entry: Entry) -> bool:
    """True of most results, which then need no second judging: a save would leave them."""
    return (
        result.status == OK
        and not (entry.by_hand or entry.spread)
        and all(
            len(figure.samples) == 1
            and not figure.widened
            and figure.baseline == entry.counts.get(figure.event.name)
            for figure in result.figures
        )
    )


def merged(reports: Iterable[Report]) -> list[Report]:
    """One report for each environment, as from the shards of a run. Of a test, the last counts."""
    shards: dict[str, list[Report]] = {}
    for report in reports:
        shards.setdefault(report.environment.folder, []).append(report)
    return [_merge(parts) if parts[1:] else parts[0] for parts in shards.values()]


def _merge(parts: Sequence[Report]) -> Report:
    latest = {(result.file, result.key): result for part in parts for result in part.results}
    gone = {(file, key) for part in parts for file, keys in part.vanished.items() for key in keys}
    vanished: dict[str, list[str]] = {}
    for file, key in sorted(gone - latest.keys()):
        vanished.setdefault(file, []).append(key)
    return replace(
        parts[-1],
        results=tuple(latest.values()),
        problems=tuple(dict.fromkeys(text for part in parts for text in part.problems)),
        notices=tuple(dict.fromkeys(text for part in parts for text in part.notices)),
        vanished={file: tuple(keys) for file, keys in vanished.items()},
        machine=lambda: next(filter(None, (part.machine() for part in parts)), None),
    )
