"""Shows our errors as pytest shows its own: one message and no traceback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from pytest_perfidious.errors import PerfidiousError

WORKER_ERROR = "perfidious_error"


@contextmanager
def usage_errors(config: pytest.Config) -> Iterator[None]:
    try:
        yield
    except PerfidiousError as error:
        # An xdist worker has no terminal, so its controller repeats this.
        getattr(config, "workeroutput", {})[WORKER_ERROR] = str(error)
        raise pytest.UsageError(str(error)) from None
