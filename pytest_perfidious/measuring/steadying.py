"""Puts the interpreter in the same state before every count, whatever ran earlier."""

from __future__ import annotations

import gc
import random
import sys
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

from pytest_perfidious._native.steady import lib

# A thread that waits for the GIL wakes once per interval, and each time is counted.
SWITCH_INTERVAL = 1.0
# In words. More than half of a power of two, so that nearly as many again are left free.
_ROOMY_FRAME = 2**17 + 1


def disturb_layout(layout: int) -> list[object]:
    """Scatter later allocations as an unrelated edit might. The result must be kept alive."""
    if not layout:
        return []
    chance = random.Random(layout)
    sizes = chance.choices(range(1, 200), k=20_000) + chance.choices(range(200, 4000), k=1000)
    blocks: list[object] = [bytes(size) for size in sizes]
    # Each class takes a version tag, and tags choose slots in the type cache.
    blocks += [getattr(type("Filler", (), {})(), "absent", 0) for _ in range(chance.randrange(99))]
    return [block for block in blocks if chance.random() < 0.5]


def seed_random(seed: int) -> None:
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)


class NumpySeeder:
    """An import hook. NumPy seeds its generator from the OS when `numpy.random` first loads."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "numpy.random" or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            execute(module)
            module.seed(0)

        loader.exec_module = execute_and_seed
        return spec


def freeze() -> None:
    """Before forking: keep all that exists out of later collections, and so out of the counts."""
    gc.collect()
    gc.freeze()
    lib.steady_forget_history()


def enter_fork(layout: int) -> None:
    """Before a fork sets up its first test."""
    # Stopping tracemalloc would put back the allocator that it found, under our blocks.
    if not tracemalloc.is_tracing():
        lib.steady_install_allocator(layout * 1237)
    sys.setswitchinterval(SWITCH_INTERVAL)


def settle() -> None:
    """Just before a count."""
    gc.collect()
    lib.steady_forget_history()


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """For uncounted work in the middle of a count, whose garbage would cheapen what follows."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.collect(0)
            gc.enable()
        lib.steady_forget_history()


def call_on_roomy_stack(function: Callable[[], object]) -> None:
    """CPython keeps frames in 16 KiB chunks, and a hot call across a chunk's end maps a new one
    each time. One huge frame opens a chunk so large that no test is near its end."""
    code = (lambda call: call()).__code__.replace(co_stacksize=_ROOMY_FRAME)
    FunctionType(code, {})(function)
