import os
from contextlib import contextmanager

import pytest


@pytest.fixture
def pinned():
    """A context manager that keeps this thread on one CPU, and two CPUs to use it with."""
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("this machine has one CPU")

    @contextmanager
    def on(cpu):
        os.sched_setaffinity(0, {cpu})
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)

    return on, *sorted(allowed)[:2]
