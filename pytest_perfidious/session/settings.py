"""The run's options and ini keys, checked and merged."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from pytest_perfidious.counters.catalogue import check_engine, split_names
from pytest_perfidious.errors import SettingError
from pytest_perfidious.gate.tolerances import parse_tolerances
from pytest_perfidious.measuring.marks import check_isolation, check_warmup

REPORTS = ("json", "markdown", "html", "trace")

_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(us|ms|s)?")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0}
_LONGEST = 7 * 24 * 3600
# Options that a save must repeat in order to write what this run compares with.
_REPEATED = ("events", "baselines", "tolerance", "engine", "isolation", "warmup", "all")


@dataclass(frozen=True)
class Settings:
    #: From the command line; a marker's events are added to these.
    events: tuple[str, ...]
    #: For tests that neither the command line nor a marker gives events.
    default_events: tuple[str, ...]
    everything: bool
    save: bool
    prune: bool
    strict: bool
    against: str | None
    build: str | None
    baselines: Path
    baselines_named: bool
    tolerance: str
    engine: str
    isolation: str
    warmup: int | None
    timeout: float
    io: bool
    #: Seconds between a timeline's samples; None if no timeline is taken.
    period: float | None
    #: By kind, the files to write.
    reports: dict[str, Path]
    save_command: tuple[str, ...]

    def events_for(self, marked: tuple[str, ...]) -> tuple[str, ...]:
        return self.events + marked or self.default_events


def read_settings(config: pytest.Config) -> Settings:
    def value(name: str) -> Any:
        given = config.getoption(f"perf_{name}")
        try:
            return config.getini(f"perf_{name}") if given in (None, False) else given
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise SettingError(f"the ini key perf_{name}: {error}") from None

    def path(name: str) -> Path | None:
        """The command line's is relative to where pytest was started, an ini key's to the root."""
        given = config.getoption(f"perf_{name}")
        base = config.invocation_params.dir if given else config.rootpath
        return base / Path(value(name)).expanduser() if value(name) else None

    option = config.option
    events = tuple(split_names(option.perf_events or ()))
    if option.perf_events is not None and not events:
        raise SettingError("--perf-events names no event. `perfidious list` shows them all.")
    engine, isolation = value("engine") or "auto", value("isolation") or "test"
    if engine != "auto":
        check_engine(engine)
    check_isolation(isolation)
    if (warmup := value("warmup") or None) is not None:
        warmup = int(warmup) if warmup.strip().isdecimal() else warmup
        check_warmup(warmup)
    tolerance = ",".join(line.rstrip(",") for line in value("tolerance"))
    parse_tolerances(tolerance)
    reports = {kind: file for kind in REPORTS if (file := path(kind))}
    period = value("period") or ("10ms" if "trace" in reports else None)
    return Settings(
        events=events,
        default_events=tuple(split_names(config.getini("perf_events"))) or ("instructions",),
        everything=option.perf_all,
        save=option.perf_save,
        prune=value("prune"),
        strict=value("strict"),
        against=option.perf_against,
        build=value("build") or None,
        baselines=path("baselines") or config.rootpath / "baselines",
        baselines_named=bool(value("baselines")),
        tolerance=tolerance,
        engine=engine,
        isolation=isolation,
        warmup=warmup,
        timeout=_seconds("timeout", value("timeout") or "300", default_unit="s"),
        io=value("io"),
        period=_seconds("period", period, default_unit=None) if period else None,
        reports=reports,
        save_command=_save_command(config),
    )


def check_for_measuring(settings: Settings, config: pytest.Config) -> None:
    if settings.against is not None:
        if settings.save:
            raise SettingError("--perf-against stores nothing, so it cannot go with --perf-save")
        if settings.isolation == "none":
            raise SettingError("--perf-against cannot measure another revision with isolation none")
    elif settings.baselines_named and not settings.save and not settings.baselines.exists():
        raise SettingError(
            f"the baselines folder {settings.baselines} does not exist. Correct its name, or "
            f"create it: {shlex.join(settings.save_command)}"
        )
    _check_root(config)
    if config.option.perf_prune and not settings.save:
        raise SettingError("--perf-prune changes the baselines, so it needs --perf-save too")
    if config.getoption("codspeed", False):
        raise SettingError("--codspeed and a --perf run both take the benchmarks: choose one")


def _check_root(config: pytest.Config) -> None:
    """pytest picks its root before it knows our options, and takes their values for test paths."""
    here, arguments = config.invocation_params.dir, list(map(str, config.invocation_params.args))
    if config.option.rootdir or (config.inipath and here.is_relative_to(config.inipath.parent)):
        return
    for option, value in pairwise(arguments):
        path = Path(os.path.abspath(here / value))
        takes_path = option in (f"--perf-{name}" for name in (*REPORTS, "baselines"))
        if takes_path and os.path.exists(path) and not path.is_relative_to(here):
            raise SettingError(
                f"pytest took {value} for a test path, which can move its root away from the "
                f"baselines. Write {shlex.quote(f'{option}={value}')}"
            )


def _seconds(name: str, text: str, default_unit: str | None) -> float:
    if match := _DURATION.fullmatch(str(text).strip()):
        amount, unit = float(match[1]), match[2] or default_unit
        if name == "period" and amount == 0:
            return 0
        if unit and 0 < amount * _SECONDS[unit] <= _LONGEST:
            return amount * _SECONDS[unit]
    raise SettingError(f"bad {name} {text!r}: write a time such as 10ms or 60s, of up to a week")


def _save_command(config: pytest.Config) -> tuple[str, ...]:
    command = ["pytest", "--perf-save"]
    for name in _REPEATED:
        given = config.getoption(f"perf_{name}")
        if given is True:
            command.append(f"--perf-{name}")
        elif given:
            command.append(f"--perf-{name}={given if isinstance(given, str) else ','.join(given)}")
    # Without it, a selection in `addopts` may leave the test out.
    if config.option.markexpr:
        command += ["-m", config.option.markexpr]
    return tuple(command)
