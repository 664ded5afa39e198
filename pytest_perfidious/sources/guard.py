"""Calls into a source's own code, which may raise or never return."""

from __future__ import annotations

import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

#: Seconds that one call may take.
PATIENCE = 10.0


class SourceFault(Exception):
    """The message names the source and says what it did."""


class _Overdue(BaseException):
    """Not an `Exception`, so that a source's retry loop does not swallow it."""


def guarded(who: str, function: Callable[[], T]) -> T:
    """Call `function` on this thread, since what it reads may be thread-local."""
    try:
        with _alarm():
            return function()
    except KeyboardInterrupt:
        raise
    except _Overdue:
        raise SourceFault(overdue(who)) from None
    except BaseException as error:  # SystemExit and pytest.skip are faults like any other.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        summary = traceback.format_exception_only(error)[-1].strip()
        raise SourceFault(f"{who} raised {summary} ({frame.filename}:{frame.lineno})") from None


def overdue(who: str) -> str:
    return f"{who} did not return within {PATIENCE:g} s"


def _interrupt(*_: object) -> None:
    raise _Overdue


@contextmanager
def _alarm() -> Iterator[None]:
    """Borrow the process's alarm, and give it back with the time that it had left."""
    # Only the main thread runs handlers, and one that was set from C cannot be put back.
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGALRM) is None:
        yield
        return
    began = time.monotonic()
    left, interval = signal.setitimer(signal.ITIMER_REAL, PATIENCE, PATIENCE)
    handler = signal.signal(signal.SIGALRM, _interrupt)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if left:
            left = max(left - (time.monotonic() - began), 1e-6)
            signal.setitimer(signal.ITIMER_REAL, left, interval)
