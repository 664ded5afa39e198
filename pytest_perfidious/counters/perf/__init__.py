"""The kernel's perf events: their names, and counting them in groups."""

import sys

from pytest_perfidious.errors import CounterIOError

if sys.platform != "linux":
    raise CounterIOError(f"nothing can be counted on {sys.platform}: counting needs Linux")
