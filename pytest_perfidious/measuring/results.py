"""What measuring hands to the gate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_perfidious.counters.source import Count


@dataclass(frozen=True)
class Measurement:
    """All that is known of one test's body, or of one named region in it."""

    #: By event name, one whole count per pass, with the harness's own cost taken off. The first
    #: is from the usual memory layout; later ones are from disturbed layouts.
    samples: Mapping[str, tuple[Count, ...]] = field(default_factory=dict)
    #: Requested events that have no count, each with the reason and the way out.
    failures: Mapping[str, str] = field(default_factory=dict)
    #: Work known to be missing from the counts, such as that of an exec'd child.
    missing: str | None = None
    #: Advice for the summary of a save, such as "warm-up hides most of the work: write ...".
    advice: tuple[str, ...] = ()
    #: JSON data that explains the counts, by kind, such as "io" or "profile".
    details: Mapping[str, Any] = field(default_factory=dict)
