"""Gives each module's objects addresses that do not depend on what was loaded before it.

Addresses reach a count through every table that is keyed by `id` or by a class. This module is
loaded before the rest of the standard library, so it imports only what is built in.
"""

from __future__ import annotations

import _imp
import gc
import sys
from _thread import get_ident
from importlib import _bootstrap

from pytest_perfidious._native.steady import lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_NO_ZONE = 0
_MAIN_THREAD = get_ident()
_ORIGINALS = {
    name: getattr(_bootstrap, name)
    for name in ("_call_with_frames_removed", "_find_and_load_unlocked")
}
_EXTENSION_STEPS = (_imp.create_builtin, _imp.exec_builtin, _imp.create_dynamic, _imp.exec_dynamic)

_layout = 0


def start(layout: int) -> None:
    choose_layout(layout)
    # Stopping tracemalloc would put back the allocator that it found, under our blocks.
    if "tracemalloc" in sys.modules or not lib.steady_install_zones():
        return
    # Code that walks the stack knows the import system's frames by their file or their module.
    namespace = globals() | {k: v for k, v in vars(_bootstrap).items() if k.startswith("__")}
    for name, original in _ORIGINALS.items():
        code = namespace[name].__code__.replace(co_filename=original.__code__.co_filename)
        setattr(_bootstrap, name, type(original)(code, namespace))


def choose_layout(layout: int) -> None:
    global _layout
    _layout = layout


def stop() -> None:
    vars(_bootstrap).update(_ORIGINALS)


def _call_with_frames_removed(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """importlib runs every module's code through this."""
    if step is exec:
        name = args[1].get("__name__")
    elif step in _EXTENSION_STEPS:
        name = getattr(args[0], "__name__", None) or getattr(args[0], "name", None)
    else:
        return step(*args, **kwargs)
    entered = _enter(hash(str(name)))
    try:
        return step(*args, **kwargs)
    finally:
        _leave(entered)


def _find_and_load_unlocked(*args: Any, **kwargs: Any) -> Any:
    """Finding and reading a module depends on paths, so it stays out of the importer's zone."""
    entered = _enter(_NO_ZONE)
    try:
        return _ORIGINALS["_find_and_load_unlocked"](*args, **kwargs)
    finally:
        _leave(entered)


def _enter(key: int) -> bool:
    if get_ident() != _MAIN_THREAD:
        return False
    _empty_free_lists()
    return bool(lib.steady_enter_zone(key, _layout))


def _leave(entered: bool) -> None:
    if entered:
        _empty_free_lists()
        lib.steady_leave_zone()


def _empty_free_lists() -> None:
    """Those of tuples, lists and the like would carry addresses from one zone into the next. Only
    a full collection empties them, and freezing keeps the next one short."""
    gc.collect()
    gc.freeze()
