"""The sources that a pytest process can count with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pytest

from pytest_perfidious.counters.catalogue import Catalogue
from pytest_perfidious.counters.combined import combine
from pytest_perfidious.counters.source import Engine, Event, Source
from pytest_perfidious.measuring.recorder import Recorder
from pytest_perfidious.sources.loading import load_sources


def make_catalogue(config: pytest.Config, engine: Engine) -> Catalogue:
    return Catalogue(engine, load_sources(config.pluginmanager))


def name_io_folders(config: pytest.Config, sources: Iterable[Source]) -> None:
    """Let the I/O source name files in a way that is the same in every checkout."""
    for source in sources:
        if source.name == "io":
            io: Any = source
            # Asking the factory would create the folder.
            factory = getattr(config, "_tmp_path_factory", None)
            temporary = factory and (factory._basetemp or factory._given_basetemp)
            io.name_folders(root=config.rootpath, temporary=temporary)


def recorder_in_place(
    config: pytest.Config, catalogue: Catalogue, events: Sequence[Event]
) -> Recorder:
    """For a test that runs once, in this process, so that all its events share one pass."""
    groups = catalogue.plan_one_run(events)
    sources = [catalogue.source(name) for name in groups]
    name_io_folders(config, sources)
    counter = combine(source.open(groups[source.name]) for source in sources)
    return Recorder(events, counter, before_count=None)
