"""The first code of the measuring process."""

import sys

from pytest_perfidious._native.steady import lib
from pytest_perfidious.measuring import placing


def main() -> None:
    lib.steady_die_with_parent()
    descriptor, layout = map(int, sys.argv[1:3])
    placing.start(layout)
    # Each import comes after the step that is to move its objects.
    from pytest_perfidious.measuring.steadying import disturb_layout

    _ballast = disturb_layout(layout)
    from pytest_perfidious.measuring.server import serve

    serve(descriptor, engine_name=sys.argv[3], event_names=sys.argv[4])
