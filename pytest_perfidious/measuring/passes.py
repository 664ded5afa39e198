"""Decides which passes each test needs, and runs them in an order that reuses the fork servers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

from pytest_perfidious.counters.catalogue import Catalogue, get_engine
from pytest_perfidious.counters.source import Event
from pytest_perfidious.errors import NotCountedError, PerfidiousError, SettingError
from pytest_perfidious.measuring.client import MeasuringProcess, SourceMissingError
from pytest_perfidious.measuring.processes import Launch
from pytest_perfidious.measuring.protocol import Collect, Configure, Outcome, Run
from pytest_perfidious.measuring.tally import Pass, Tally, obstacle_text
from pytest_perfidious.measuring.warmth import warmth_advice

#: Disturbs only what a test file imports, and so needs no interpreter of its own.
QUICK_LAYOUT = 99
NOISY_PASSES = 3


@cache
def _conftest_folder(folder: Path) -> Path:
    """Files below the same nearest conftest.py load the same ones, and so share a server."""
    if (folder / "conftest.py").is_file() or folder.parent == folder:
        return folder
    return _conftest_folder(folder.parent)


class Measurer:
    """Adds passes to tallies. `progress` is told of each test as its turn comes."""

    def __init__(
        self,
        launch: Launch,
        configure: Configure,
        period: float,
        progress: Callable[[str, int, int], object],
    ) -> None:
        self._launch, self._configure = launch, configure
        self._period, self._progress = period, progress
        self._processes: dict[int, MeasuringProcess] = {}
        self.seconds = 0.0
        #: A thread that ruled out forking, so that each pass had to collect anew.
        self.thread: str | None = None
        #: Time spent on setting up again what a plain run sets up once, by fixture.
        self.repeated_seconds: dict[str, float] = {}
        self._fixtures_seen: set[str] = set()

    def start(self, layout: int) -> MeasuringProcess:
        """Starting early lets the interpreter load while the caller does something else."""
        if layout == QUICK_LAYOUT:
            return self.start(0)
        if layout not in self._processes:
            self._processes[layout] = MeasuringProcess(self._launch, layout)
        return self._processes[layout]

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].close()

    def count(
        self, catalogue: Catalogue, tallies: Sequence[Tally], layout: int, purpose: str
    ) -> None:
        """Take a sample of each event. Layout 0 is the usual one; the others are disturbed."""
        plan = cache(catalogue.plan)

        def sample(tally: Tally, source: str) -> None:
            for group in plan(tally.events):
                if group[0].source == source:
                    for _ in range(NOISY_PASSES if any(event.noisy for event in group) else 1):
                        self._sample(catalogue, tally, layout, group)

        def sources(tally: Tally) -> Iterable[str]:
            return (event.source for event in tally.events)

        self._sweep(tallies, layout, purpose, sources, sample)

    def add_details(
        self, tallies: Sequence[Tally], source: str, events: tuple[Event, ...] | None, purpose: str
    ) -> None:
        """Run a pass for what it explains. With `events` None, it is of each test's own."""

        def explain(tally: Tally, source: str) -> None:
            run = self._job(tally, tally.events if events is None else events)
            tally.passes.append(Pass((), self._run(tally, 0, source, run)))

        counted = [tally for tally in tallies if tally.region_names]
        self._sweep(counted, 0, purpose, lambda _: [source], explain)

    def check_warmth(self, tallies: Sequence[Tally]) -> None:
        """Count with the other default for warm-up, and advise where that changes the picture."""
        events = Catalogue(get_engine(self._launch.engine)).resolve("instructions")

        def check(tally: Tally, source: str) -> None:
            # Not the first, which may have filled a cache on disk.
            usual = [one.outcome for one in tally.passes if events[0] in one.gated][-1]
            run = replace(self._job(tally, events), swap_warmup=True)
            # A body that is called twice may wait for something that it used up.
            swapped = self._run(tally, 0, source, run, timeout=2 + 5 * usual.seconds)
            tally.advice = warmth_advice(usual, swapped)

        defaulted = [
            tally
            for tally in tallies
            if tally.passes
            and not tally.cold
            and tally.passes[0].outcome.default_warmup is not None
            and events[0] in tally.passes[0].gated
        ]
        self._sweep(defaulted, 0, "checking warm-up", lambda _: [events[0].source], check)

    def _sweep(
        self,
        tallies: Sequence[Tally],
        layout: int,
        purpose: str,
        sources: Callable[[Tally], Iterable[str]],
        step: Callable[[Tally, str], None],
    ) -> None:
        def place(tally: Tally) -> tuple[Path, Path]:
            return _conftest_folder(tally.path.parent), tally.path

        work = []
        for _, neighbours in groupby(sorted(tallies, key=place), key=place):
            in_file = sorted(neighbours, key=lambda t: t.share.fixtures if t.share else ())
            by_source: dict[str, list[Tally]] = {}
            for tally in in_file:
                for source in dict.fromkeys(sources(tally)):
                    by_source.setdefault(source, []).append(tally)
            work += [(tally, source) for source, some in by_source.items() for tally in some]
        for done, (tally, source) in enumerate(work):
            self._progress(purpose, done, len(work))
            if not tally.obstacle:
                step(tally, source)
        if work:
            self._progress(purpose, len(work), len(work))
            self.start(layout).release_fixtures()

    def _sample(
        self, catalogue: Catalogue, tally: Tally, layout: int, group: tuple[Event, ...]
    ) -> None:
        first = not tally.passes
        outcome = self._settled_run(catalogue, tally, layout, group)
        if (
            first
            and tally.body_if_no_region
            and not (outcome.regions or outcome.error or outcome.obstacle)
        ):
            tally.body = True
            outcome = self._settled_run(catalogue, tally, layout, group)
        if first and outcome.error and outcome.default_warmup:
            tally.cold = True
            cold = self._settled_run(catalogue, tally, layout, group)
            tally.cold = not cold.error
            outcome = cold if tally.cold else outcome
        if outcome.rerun:
            again = self._settled_run(catalogue, tally, layout, group)
            outcome = outcome if again.error else again
        tally.passes.append(Pass(group, outcome))

    def _settled_run(
        self,
        catalogue: Catalogue,
        tally: Tally,
        layout: int,
        group: tuple[Event, ...],
        stuck: frozenset[object] = frozenset(),
    ) -> Outcome:
        """Run a pass, first fetching any count that the test reads and this pass does not give."""
        outcome = self._run(tally, layout, group[0].source, self._job(tally, group))
        place = (outcome.waiting_for, sum(map(len, outcome.regions.values())))
        if not outcome.waiting_for or place in stuck:
            return outcome
        try:
            wanted = catalogue.resolve(outcome.waiting_for)
        except PerfidiousError:
            return outcome
        tally.scouts.append(outcome)
        tally.scouts.append(self._run(tally, layout, wanted[0].source, self._job(tally, wanted)))
        return self._settled_run(catalogue, tally, layout, group, stuck | {place})

    def _job(self, tally: Tally, events: tuple[Event, ...]) -> Run:
        return Run(
            tally.name,
            events,
            tally.body,
            tally.warmup,
            {} if tally.body else tally.readings(),
            tally.cold,
        )

    def _run(
        self, tally: Tally, layout: int, source: str, run: Run, timeout: float | None = None
    ) -> Outcome:
        process = self.start(layout)
        jobs: list[object] = [
            replace(self._configure, folder=_conftest_folder(tally.path.parent)),
            Collect(tally.path, source, layout, self._period),
        ]
        try:
            ready = process.reach(jobs)
            collected = ready.tests
            if ready.thread:
                self.thread = ready.thread
            if mismatch := _mismatch(tally, collected):
                tally.obstacle, tally.absent = mismatch, tally.name not in collected
                return Outcome()
            outcome = process.run([*jobs, tally.share] if tally.share else jobs, run, timeout)
        except SourceMissingError as error:
            return Outcome(obstacle=str(error))
        except NotCountedError as error:
            # One hang or crash is enough: do not wait for the same again in every pass.
            if not tally.passes:
                tally.obstacle = obstacle_text(str(error))
            return Outcome(error=str(error))
        if outcome.leak:
            raise SettingError(
                f"--perf-against cannot keep the revisions apart: the other one's {tally.name} "
                f"used {outcome.leak}. Have --perf-build install it into $PERFIDIOUS_SITE."
            )
        self.seconds += outcome.seconds
        for name, seconds in outcome.wide_fixtures.items():
            if name in self._fixtures_seen:
                self.repeated_seconds[name] = self.repeated_seconds.get(name, 0) + seconds
            self._fixtures_seen.add(name)
        return outcome


def _mismatch(tally: Tally, collected: Mapping[str, str]) -> str | None:
    remedy = "Give its parameters a fixed order and fixed ids: sort sets, and avoid random ids"
    if tally.name not in collected:
        return f"its id is different when its file is collected again. {remedy}"
    # Parameters that merely differ, such as random data, are seeded here and can be measured.
    if tally.fingerprint not in (None, collected[tally.name]):
        function = tally.name.partition("[")[0]
        if any(
            digest == tally.fingerprint and name.partition("[")[0] == function
            for name, digest in collected.items()
        ):
            return f"its id names other parameters when its file is collected again. {remedy}"
    return None
