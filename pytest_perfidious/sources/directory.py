"""All the custom sources of one process: unique names, and ids that are unique among them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pytest_perfidious.counters.source import Source
from pytest_perfidious.errors import SettingError
from pytest_perfidious.sources.adapter import CustomSource
from pytest_perfidious.sources.counter_source import CounterSource
from pytest_perfidious.sources.records import Category


def register(
    offered: Sequence[tuple[str, CounterSource]], built_in: Sequence[Source]
) -> list[Source]:
    """Check sources, each with the plugin that offers it, and give their counters global ids."""
    owners: dict[tuple[str, str], str] = {}
    sources: list[Source] = []
    registered = {parent for _, custom in offered for parent in custom.parents.values()}
    global_ids = itertools.count()
    for plugin, custom in offered:
        source = CustomSource(custom)
        owner = f"source {custom.name} in {plugin}"
        names = [
            ("source", custom.name),
            *((kind.__name__, name) for kind, name in custom.parents),
            *(("counter", name.lower()) for name in source.offers),
        ]
        for kind, name in names:
            if (kind, name) in owners:
                raise SettingError(
                    f"the {kind} name {name!r} is used by {owners[kind, name]} and by {owner}: "
                    "rename one, or move the source to a conftest.py above both"
                )
            owners[kind, name] = owner
        for name, other in itertools.product(source.offers, built_in):
            if other.find(name):
                raise SettingError(
                    f"{owner} has a counter {name!r}, which is a built-in event: "
                    "rename it, or put it in a category"
                )
        wanted = [p for c in custom.counters for p in (c.category, c.device, c.counter_set)]
        wanted += [p.category for p in custom.parents.values() if not isinstance(p, Category)]
        for parent in wanted:
            if parent and parent not in registered:
                raise SettingError(f"{owner} refers to {parent}, which no source has added")
        custom._global_ids = {id: next(global_ids) for c in custom.counters for id in c.ids}
        sources.append(source)
    return sources
