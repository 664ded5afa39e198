"""Starts the measuring process. `client.py` runs this; users have no need to."""

import sys

from pytest_perfidious._native.steady import lib
from pytest_perfidious.measuring.steadying import disturb_layout

lib.steady_die_with_parent()
descriptor, layout = map(int, sys.argv[1:3])
ballast = disturb_layout(layout)

# Imported only now, so that pytest's own objects move with the layout too.
from pytest_perfidious.measuring.server import serve  # noqa: E402

serve(descriptor, engine_name=sys.argv[3], event_names=sys.argv[4])
