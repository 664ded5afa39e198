"""The rules that judge a whole run, and the report that comes of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pytest_perfidious.counters.source import Event
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.gate.entries import node_id_of
from pytest_perfidious.gate.environment import Environment, Machine
from pytest_perfidious.gate.filenames import local_path
from pytest_perfidious.gate.results import NEW, NOT_MEASURED, REGRESSED, STATUSES, UNSTEADY, Result
from pytest_perfidious.gate.tolerances import NO_TOLERANCES, Tolerances
from pytest_perfidious.gate.verdicts import Rules
from pytest_perfidious.gate.wording import plural, printable, some


@dataclass(frozen=True)
class Run:
    """What pytest saw. Tests that were skipped, xfailed, deselected or failed need no mention."""

    root: Path
    #: Every node id, selected or not, of each file that was collected whole with no error or skip.
    collected: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: The selected tests that were to be measured.
    marked: Collection[str] = frozenset()
    #: The tests, marked or not, that ran and passed on their own account.
    passed: Collection[str] = frozenset()


@dataclass(frozen=True)
class Report:
    environment: Environment
    results: tuple[Result, ...] = ()
    #: Each of these fails the run.
    problems: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    #: By test file, the keys of entries whose test or region is gone.
    vanished: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    tolerances: Tolerances = NO_TOLERANCES
    against: str | None = None
    #: The counts were saved, so a regression among them is an accepted one.
    saved: bool = False
    #: The save dropped the vanished entries.
    pruned: bool = False
    #: The baselines folder: from the root if it lies within, else in full.
    folder: str | None = None
    machine: Callable[[], Machine | None] = field(default=lambda: None, compare=False)

    @property
    def failed(self) -> bool:
        return bool(self.problems) or any(result.fails for result in self.results)

    @property
    def events(self) -> dict[str, Event]:
        return {f.event.name: f.event for result in self.results for f in result.figures}

    @property
    def tally(self) -> str:
        """Such as `2 regressed, 40 ok`."""
        counts = Counter(result.status for result in self.results)
        names = {status: status.replace("-", " ") for status in STATUSES}
        if self.saved and not any(r.status == REGRESSED and r.fails for r in self.results):
            names[REGRESSED] = "regressed and accepted"
        parts = [f"{counts[status]:,} {names[status]}" for status in STATUSES if counts[status]]
        if vanished := sum(map(len, self.vanished.values())):
            parts.append(f"{vanished:,} {'pruned' if self.pruned else 'vanished'}")
        return ", ".join(parts) or "nothing measured"


#: A message, and whether it fails the run.
_Finding = tuple[str, bool]


def conclude(results: Iterable[Result], run: Run, baselines: Baselines, rules: Rules) -> Report:
    """Judge the run. Of results with one key, as after a rerun, the last counts.

    With `rules.against`, `baselines` only names the environment, and its folder is not read.
    """
    latest = tuple({(result.file, result.key): result for result in results}.values())
    vanished, idle = _unused_entries(latest, run, baselines) if rules.against is None else ({}, [])
    findings = list(_measuring(latest, run, rules, expected=bool(idle)))
    if rules.against is None:
        findings += _matching(latest, baselines, rules)
        findings += _unused(vanished, idle, rules)
    elif _counted(latest) and not compared(latest):
        findings.append((f"Nothing was compared: {rules.against} has none of these tests.", False))
    if unsteady := [result.key for result in latest if result.status == UNSTEADY]:
        text = (
            f"Too unsteady for the tolerance, so only a large change fails: {some(unsteady)}. "
            "Look for clocks, races, randomness and I/O."
        )
        findings.append((text, False))
    folder = baselines.folder
    return Report(
        baselines.environment,
        latest,
        problems=tuple(text for text, fails in findings if fails),
        notices=tuple(text for text, fails in findings if not fails),
        vanished=vanished,
        tolerances=rules.tolerances,
        against=rules.against,
        folder=(
            folder.relative_to(run.root) if folder.is_relative_to(run.root) else folder
        ).as_posix(),
        machine=rules.machine,
    )


def _counted(results: Iterable[Result]) -> bool:
    return any(result.figures for result in results)


def compared(results: Iterable[Result]) -> bool:
    return any(f.baseline is not None for result in results for f in result.figures)


def _measuring(
    results: Collection[Result], run: Run, rules: Rules, expected: bool
) -> Iterator[_Finding]:
    """Whether what was to be measured was. It is `expected` of tests that have baselines."""
    judged = {result.node_id for result in results}
    passed = set(run.passed)
    overlooked = sorted(test for test in run.marked if test in passed and test not in judged)
    if not results and not run.marked:
        yield (
            "Nothing was measured, as no selected test is marked. Add @pytest.mark.counters, "
            "use the `perf` fixture, or pass --perf-all.",
            rules.strict or (expected and not rules.saving),
        )
    elif not results and not overlooked:
        yield "Nothing was measured, as no marked test ran and passed.", True
    elif not _counted(results):
        yield "Tests are marked, but none could be measured.", True
    elif overlooked:
        yield f"Marked, but never measured: {some(overlooked)}.", rules.strict or rules.saving
    if rules.saving:
        yield from ((problem, True) for problem in left_out(results))


def left_out(results: Iterable[Result]) -> list[str]:
    """The problem, if there is one, of a save that cannot hold every count."""
    keys = [
        result.key
        for result in results
        if result.status == NOT_MEASURED or any(figure.over_limit for figure in result.figures)
    ]
    why = "not measured or over a limit"
    return [f"The save left out {plural(len(keys), 'test')}, {why}: {some(keys)}."] if keys else []


def _matching(
    results: Collection[Result], baselines: Baselines, rules: Rules
) -> Iterator[_Finding]:
    """Whether the counts had anything to be compared with."""
    if rules.saving or not _counted(results):
        return
    if compared(results):
        if new := sum(result.status == NEW for result in results):
            yield f"No baseline yet for {plural(new, 'test')}. To save:\n  {rules.command()}", False
        return
    here = baselines.environment
    stored = [manifest.environment for manifest in baselines.stored.values()]
    if any(baselines.file(file).entries for file in {result.file for result in results}):
        yield (
            "Nothing was compared: these test files have baselines, but none for the tests and "
            f"events that were measured. If they are new or renamed, save them:\n"
            f"  {rules.command()}",
            True,
        )
    elif stored and here not in stored:
        nearest = min(stored, key=lambda other: len(here.differences(other)))
        differences = "".join(f"\n  {line}" for line in here.differences(nearest))
        engine = printable(nearest.engine)
        switch = "" if nearest.engine == here.engine else f" (--perf-engine={engine})"
        yield (
            "Nothing was compared: there are baselines, but none for this environment. "
            f"From the nearest to this one:{differences}\n"
            f"Run in that environment{switch}, compare with a git revision instead "
            f"(--perf-against=REV), or save baselines for this one too:\n  {rules.command()}",
            True,
        )
    else:
        yield f"These tests have no baselines yet. To save them:\n  {rules.command()}", False


def _unused_entries(
    results: Iterable[Result], run: Run, baselines: Baselines
) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """The entries whose test or region is gone, and those whose test passed unmeasured."""
    keys, judged, cut_short, files_run = set(), set(), set(), set()
    for result in results:
        keys.add(result.key)
        judged.add(result.node_id)
        files_run.add(result.file)
        if not result.figures:
            cut_short.add(result.node_id)
    passed = set(run.passed)
    files_run.update(test.partition("::")[0] for test in passed)
    vanished, idle = {}, []
    for file in baselines.test_files():
        whole = file in run.collected
        seen = whole or file in files_run
        deleted = not seen and not (run.root / local_path(file)).exists()
        if not (seen or deleted):
            continue
        present = set(run.collected.get(file, ()))
        gone = []
        for key, entry in baselines.file(file).entries.items():
            if key in keys:
                continue
            test = node_id_of(key, entry.region)
            if test in judged:
                if test not in cut_short:
                    gone.append(key)
            elif test in passed:
                idle.append(key)
            elif deleted or (whole and test not in present):
                gone.append(key)
        if gone:
            vanished[file] = tuple(sorted(gone))
    return vanished, idle


def _unused(
    vanished: Mapping[str, tuple[str, ...]], idle: Collection[str], rules: Rules
) -> Iterator[_Finding]:
    if vanished and not rules.prune:
        keys = [key for keys in vanished.values() for key in keys]
        yield (
            f"Vanished, but still in the baselines: {some(keys)}. To drop what is gone:\n"
            f"  {rules.command('--perf-prune')}",
            rules.strict,
        )
    if idle:
        yield (
            f"In the baselines, but run without being measured: {some(idle)}. "
            "Mark them, pass --perf-all, or delete their entries.",
            rules.strict,
        )
