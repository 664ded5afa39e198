"""Keeps the finding and loading of modules out of a count. Running their code stays in.

The first two depend on the checkout's path, on what lies in each folder of `sys.path`, and on
whether a `.pyc` file is there yet.
"""

from __future__ import annotations

import importlib._bootstrap
import importlib.machinery
import threading
from collections.abc import Callable
from typing import Any

from pytest_perfidious.measuring import steadying
from pytest_perfidious.measuring.recorder import Recorder


def leave_out_loading(current: Callable[[], Recorder | None]) -> None:
    for owner, name in (
        (importlib._bootstrap, "_find_spec"),
        (importlib._bootstrap, "module_from_spec"),
        (importlib.machinery.SourceFileLoader, "get_code"),
    ):
        setattr(owner, name, _uncounted(getattr(owner, name), current))


def _uncounted(step: Callable[..., Any], current: Callable[[], Recorder | None]) -> Any:
    def load(*args: Any, **kwargs: Any) -> Any:
        recorder = current()
        if recorder and recorder.counting and threading.current_thread() is threading.main_thread():
            with recorder.paused(), steadying.leaving_no_trace():
                return step(*args, **kwargs)
        return step(*args, **kwargs)

    return load
