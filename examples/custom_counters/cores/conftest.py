"""A per-core source: what each worker of a pool does, pinned to a CPU as an accelerator's are."""

import os
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_perfidious.sources import CounterSource

CORES = 4

source = CounterSource("pool")
source.add_category("pool")
source.add_device("compressor", cores=CORES, category="pool")
taken = source.add_counter(
    "bytes", "Bytes compressed", units="bytes", category="pool", device="compressor"
)
busy = source.add_counter(
    "busy",
    "CPU time spent compressing",
    units="ms",
    multiplier=1e-6,
    noisy=True,
    category="pool",
    device="compressor",
)


def pytest_perfidious_sources():
    return [source]


def pin(core):
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {allowed[core % len(allowed)]})


def compress_on(core, data):
    began = time.thread_time_ns()
    with source.entity(f"compress on core {core}"):
        packed = zlib.compress(data)
    batch = {taken.ids[core]: len(data), busy.ids[core]: time.thread_time_ns() - began}
    source.report(batch, time=time.monotonic_ns())
    return packed


@pytest.fixture
def submit():
    """Gives `submit(core, data)`, which returns a future of the compressed data."""
    workers = [ThreadPoolExecutor(1, initializer=pin, initargs=[core]) for core in range(CORES)]
    yield lambda core, data: workers[core].submit(compress_on, core, data)
    for worker in workers:
        worker.shutdown()
