import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pytest_perfidious.counters.allocations import AllocationSource
from pytest_perfidious.counters.io import IoSource
from pytest_perfidious.counters.source import HARNESS_THREADS

SIZE = 10**6


@pytest.mark.parametrize(
    ("source", "event"), [(AllocationSource(), "allocated-bytes"), (IoSource(), "io-write-bytes")]
)
def test_our_own_threads_are_left_out(source, event, tmp_path):
    def count():
        counter.reset()
        counter.enable()
        pool.submit(lambda: (tmp_path / "file").write_bytes(bytes(SIZE))).result()
        counter.disable()
        return counter.read().values[event]

    with ThreadPoolExecutor(1) as pool, closing(source.open(source.events())) as counter:
        assert count() >= SIZE
        HARNESS_THREADS.add(ours := pool.submit(threading.get_native_id).result())
        try:
            assert count() < SIZE / 10
        finally:
            HARNESS_THREADS.remove(ours)
