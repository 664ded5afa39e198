"""Outside a measuring run: what counts the blocks of `perf.measure`."""

from __future__ import annotations

import pytest

from pytest_perfidious.counters.catalogue import choose_engine
from pytest_perfidious.measuring.marks import read_marks
from pytest_perfidious.measuring.recorder import Recorder
from pytest_perfidious.measuring.sources import make_catalogue, recorder_in_place
from pytest_perfidious.session.settings import read_settings


def plain_recorder(item: pytest.Item) -> Recorder:
    settings = read_settings(item.config)
    catalogue = make_catalogue(item.config, choose_engine(settings.engine))
    names = settings.events_for(read_marks(item).events) + (("io-reads",) if settings.io else ())
    return recorder_in_place(item.config, catalogue, catalogue.resolve(names))
