"""Writing baselines so that nothing is lost, whoever else saves and whenever a save is killed."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_perfidious.causes import summarise
from pytest_perfidious.errors import SettingError
from pytest_perfidious.gate.baselines import (
    CAUSES,
    COUNTS,
    MANIFEST,
    Baselines,
    Manifest,
    manifests,
    stored_name,
)
from pytest_perfidious.gate.entries import BaselineFile, CausesFile, Entry
from pytest_perfidious.gate.environment import Machine, digest
from pytest_perfidious.gate.filenames import local_path
from pytest_perfidious.gate.results import Result
from pytest_perfidious.gate.runs import Report
from pytest_perfidious.gate.wording import plural

#: Holds the lock and the file being written. It hides itself from git.
SCRATCH = ".saving"

_TIED_TO_CPU = (
    "These baselines are tied to this model of CPU. For ones that any runner can check, "
    "save with --perf-engine=emulated."
)


def save(
    report: Report,
    folder: Path,
    prune: bool = False,
    note: str | None = None,
    known: Baselines | None = None,
) -> Report:
    """Merge the report's updates into `folder`. Gives the report back, saying what was done.

    `known` is what the report was judged against, which spares parsing its files again.
    """
    updates: dict[str, list[Result]] = defaultdict(list)
    for result in report.results:
        if result.update:
            updates[result.file].append(result)
    dropped = report.vanished if prune else {}
    notices = ["The baselines are up to date: no file changed."] if report.events else []
    if updates or dropped:
        baselines = known or Baselines(folder, report.environment)
        try:
            notices = _write(report, baselines, updates, dropped, note)
        except OSError as error:
            raise SettingError(f"cannot save baselines in {folder}: {error}") from None
    return replace(report, notices=(*report.notices, *notices), saved=True, pruned=bool(dropped))


def _write(
    report: Report,
    current: Baselines,
    updates: Mapping[str, Sequence[Result]],
    dropped: Mapping[str, Collection[str]],
    note: str | None,
) -> list[str]:
    from filelock import FileLock

    machine = report.machine() if updates else None
    home = current.home
    scratch = home / SCRATCH
    scratch.mkdir(parents=True, exist_ok=True)
    (scratch / ".gitignore").write_bytes(b"*\n")
    with FileLock(scratch / "lock"):
        before = manifests(current.folder).get(home)
        events = {**(before.events if before else {}), **report.events}
        # All is read and merged before anything is written, so a damaged file stops it whole.
        contents: dict[str, bytes | None] = {
            MANIFEST: Manifest(report.environment, events).render()
        }
        for file in sorted({*updates, *dropped}):
            # Another save may have finished since this run began.
            current.refresh(file)
            counts, causes = _merge(
                current, file, updates.get(file, ()), dropped.get(file, ()), machine, note
            )
            keep = counts.entries or counts.by_hand
            contents[stored_name(file, COUNTS)] = counts.render() if keep else None
            contents[stored_name(file, CAUSES)] = causes.render() if causes.rows else None
        for name, content in contents.items():
            _replace(home / local_path(name), content, scratch / "next")

    done = []
    if saved := sum(map(len, updates.values())):
        done.append(f"saved {plural(saved, 'entry', 'entries')}")
    if pruned := sum(map(len, dropped.values())):
        done.append(f"pruned {plural(pruned, 'entry', 'entries')}")
    shown = home.relative_to(Path.cwd()) if home.is_relative_to(Path.cwd()) else home
    notices = [f"{' and '.join(done).capitalize()} in {shown}"]
    if before is None and report.environment.engine == "hardware":
        notices.append(_TIED_TO_CPU)
    return notices


def _merge(
    current: Baselines,
    file: str,
    results: Sequence[Result],
    dropped: Collection[str],
    machine: Machine | None,
    note: str | None,
) -> tuple[BaselineFile, CausesFile]:
    stored, causes = current.file(file), current.causes(file)
    entries, rows = dict(stored.entries), dict(causes.rows)
    machine_name = digest(machine.to_json()) if machine else ""
    for key in dropped:
        entries.pop(key, None)
    for result in results:
        key = result.key
        old = entries.get(key)
        counts, spread = (dict(old.counts), dict(old.spread)) if old else ({}, {})
        by_hand = old.by_hand if old else {}
        for name, (count, size) in result.update.items():
            counts[name], spread[name] = count, size
        entries[key] = Entry(
            counts, spread, result.region, by_hand if note is None else {**by_hand, "note": note}
        )
        row: dict[str, Any] = {"counts": dict(sorted(counts.items()))}
        if machine:
            row["machine"] = machine_name
        details = summarise(result.details) if result.details else {}
        if old and old.counts.items() <= counts.items():
            # No count moved, so what explained them still does.
            details = {**details, **old.context().details}
        if details:
            row["details"] = details
        rows[key] = row
    return (
        BaselineFile(entries, stored.by_hand),
        CausesFile(
            {key: row for key, row in rows.items() if key in entries and len(row) > 1},
            {**causes.machines, machine_name: machine} if machine else causes.machines,
        ),
    )


def _replace(path: Path, content: bytes | None, temporary: Path) -> None:
    if content is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary.write_bytes(content)
    os.replace(temporary, path)
