"""Labelled stretches of time that sources add to the timeline."""

from __future__ import annotations

import hashlib
import itertools
import os
from contextvars import ContextVar
from dataclasses import dataclass

#: Per region and those inside it. Later entities are counted, but not kept.
MAX_ENTITIES = 100_000

_numbers = itertools.count(1)


def static_id(label: str) -> int:
    """The same for a label in every process and run. Its top bit sets it apart from other ids."""
    digest = hashlib.blake2b(label.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "big") | 1 << 63


def dynamic_id() -> int:
    """Counts up. The process id keeps workers apart, and it still fits JavaScript's 53 bits."""
    return os.getpid() << 31 | next(_numbers)


@dataclass(frozen=True)
class Entity:
    id: int
    label: str
    source: str
    #: The id of another entity; None directly under the measured region.
    parent: int | None
    #: `time.monotonic_ns()`.
    start: int

    @property
    def static_id(self) -> int:
        return static_id(self.label)


class Recording:
    """The entities of one region."""

    def __init__(self) -> None:
        self.entities: list[Entity] = []
        #: By id; None for an entity that has not ended.
        self.ends: dict[int, int | None] = {}
        self.dropped = 0


#: One for each sampler that is enabled.
RECORDINGS: list[Recording] = []
#: The entity whose `with` block this thread or task is in.
CURRENT: ContextVar[Entity | None] = ContextVar("entity", default=None)


def record_start(entity: Entity) -> None:
    for recording in RECORDINGS:
        if len(recording.entities) < MAX_ENTITIES:
            recording.entities.append(entity)
            recording.ends[entity.id] = None
        else:
            recording.dropped += 1


def record_end(entity: Entity, time: int) -> None:
    for recording in RECORDINGS:
        if entity.id in recording.ends:
            recording.ends[entity.id] = time
