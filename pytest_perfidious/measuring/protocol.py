"""The messages between the user's pytest and the measuring process.

The measuring process is a chain of fork servers. Each link takes one job, answers `Ready`, and is
forked for the next: the interpreter, then `Configure`, `Collect`, perhaps `Share`, and `Run`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_perfidious.counters.source import Event, Reading

#: A region's name; None for a test's body and for `perf(function)`.
RegionName = str | None
#: Each region's readings, one for each time that it was entered.
Regions = Mapping[RegionName, tuple[Reading, ...]]

#: Sources that explain counts, and have no events of their own.
PROFILE = "profile"
TIMELINE = "timeline"


@dataclass(frozen=True)
class Redirect:
    """Makes a measuring process import another revision of the project, and nothing of this one."""

    #: Each outermost module's file in that revision; None for one that it does not have.
    modules: Mapping[str, Path | None]
    #: Where that revision's files are.
    revision: tuple[Path, ...]
    working_tree: Path
    #: Folders inside the working tree that are not the project's, such as a virtual environment.
    shared: tuple[Path, ...]


@dataclass(frozen=True)
class Configure:
    """Start pytest as the user did, with the conftest files that apply to `folder`."""

    arguments: tuple[str, ...]
    #: Names, or pickles of the objects, given to `pytest.main(plugins=...)`.
    plugins: tuple[str | bytes, ...]
    workerinput: Mapping[str, Any] | None
    folder: Path = Path()
    #: Set when this is the process for another git revision.
    redirect: Redirect | None = None


@dataclass(frozen=True)
class Collect:
    """Collect one file, and load the one source that its forks will use."""

    path: Path
    source: str
    #: Which disturbance of memory comes first; 0 for none.
    layout: int
    #: Seconds between a timeline's samples.
    period: float


@dataclass(frozen=True)
class Share:
    """Set up the fixtures that outlive a test, once for all the forks that need the same ones."""

    fixtures: tuple[str, ...]
    #: Any test that needs them.
    test: str = field(compare=False)


@dataclass(frozen=True)
class Run:
    """Run one test, counting one group of events."""

    test: str
    events: tuple[Event, ...]
    #: Count the whole body, and not the regions that it opens through a fixture.
    body: bool
    warmup: int | None
    #: Readings from earlier passes, in case the test reads an event that this one does not count.
    known: Regions = field(default_factory=dict)
    #: Warm up what is cold by default, and the reverse, to see what the default hides.
    swap_warmup: bool = False


@dataclass(frozen=True)
class Ready:
    #: A running thread, which a fork would lose. If there is one, it does the next job itself.
    thread: str | None
    #: After `Collect`, the fingerprint of each test's parameters.
    tests: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Refused:
    reason: str
    #: The reason has its own remedy, and concerns only the source that was asked for.
    final: bool = False


@dataclass(frozen=True)
class TimeLimit:
    """The running test has a time limit of its own, in native seconds."""

    seconds: float


@dataclass(frozen=True)
class Outcome:
    """What one pass of one test gave."""

    regions: Regions = field(default_factory=dict)
    #: Why the test did not pass.
    error: str | None = None
    #: The error is a skip or an expected failure.
    skipped: bool = False
    #: Why its counter could not be opened.
    obstacle: str | None = None
    #: The event that it stopped on reading, since only another pass can give it.
    waiting_for: str | None = None
    #: It passed only when run again, and so started warm.
    rerun: bool = False
    #: The number of warm-up calls, if that was our default and not the user's choice.
    default_warmup: int | None = None
    #: A file of the working tree that another revision's test used.
    leak: str | None = None
    seconds: float = 0.0
    #: Set-up time of the fixtures that a plain run shares between tests.
    wide_fixtures: Mapping[str, float] = field(default_factory=dict)
