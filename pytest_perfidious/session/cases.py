"""Turns collected tests into cases: what to measure of each, and how to judge it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pytest

from pytest_perfidious.counters.catalogue import Catalogue
from pytest_perfidious.errors import PerfidiousError, SettingError
from pytest_perfidious.gate.tolerances import parse_limits, parse_tolerances
from pytest_perfidious.gate.verdicts import Rules, Subject
from pytest_perfidious.measuring import marks
from pytest_perfidious.measuring.protocol import RegionName, Share
from pytest_perfidious.measuring.tally import Tally
from pytest_perfidious.session.inventory import file_name, gated_id
from pytest_perfidious.session.settings import Settings


@dataclass(eq=False)
class Case:
    subject: Subject
    tally: Tally
    #: The same test in the revision of `--perf-against`.
    before: Tally | None = None
    measured: bool = False

    def region(self, name: RegionName) -> Subject:
        return self.subject if name is None else replace(self.subject, region=name)


def make_rules(settings: Settings, catalogue: Catalogue | None = None) -> Rules:
    canonical = catalogue.canonical if catalogue else str
    return Rules(
        parse_tolerances(settings.tolerance, canonical),
        strict=settings.strict,
        saving=settings.save,
        prune=settings.prune and settings.save,
        save_command=settings.save_command,
        against=settings.against,
    )


def make_case(item: pytest.Item, settings: Settings, catalogue: Catalogue) -> Case | None:
    """None for a test that is not to be measured."""
    marked = marks.read_marks(item)
    uses_fixture = marks.uses_fixture(item)
    whole = settings.everything if marked.wanted is None else marked.wanted
    if marked.wanted is False or not (whole or uses_fixture):
        return None
    try:
        limits = parse_limits(marked.limit, catalogue.canonical)
        tolerances = parse_tolerances(marked.tolerance, catalogue.canonical)
        events = catalogue.resolve((*settings.events_for(marked.events), *limits))
    except PerfidiousError as error:
        raise SettingError(f"{item.nodeid}: {error}") from None
    isolation = marked.isolation or settings.isolation
    name = marks.name_in_file(item)
    config = item.config
    file_from_here = file_name(item.path, config.invocation_params.dir)
    subject = Subject(
        gated_id(item),
        file_name(item.path, config.rootpath),
        events,
        tolerances=tolerances,
        limits=limits,
        in_place=isolation == "none",
        argument=f"{file_from_here}::{marks.selecting_name(item)}",
        line=(item.location[1] or 0) + 1,
    )
    tally = Tally(
        item.path,
        name,
        events,
        body=not uses_fixture,
        body_if_no_region=whole and uses_fixture,
        warmup=settings.warmup if marked.warmup is None else marked.warmup,
        fingerprint=marks.fingerprint(item),
        share=_share(item, name) if isolation == "file" else None,
    )
    return Case(subject, tally)


def _share(item: pytest.Item, name: str) -> Share:
    """Tests share a set-up only if they need the same fixtures, so that selection cannot matter."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    fixtures = [f"{each}[{id(parameters.get(each))}]" for each in marks.wide_fixtures(item)]
    return Share((item.parent.nodeid if item.parent else "", *fixtures), name)
