"""How `compare`, `accept` and `show` put out their reports."""

from __future__ import annotations

import argparse
import gc
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pytest_perfidious.gate.runs import Report
from pytest_perfidious.reports import html, markdown, terminal, write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="print every row")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write Markdown")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write an HTML page")


@contextmanager
def collector_paused() -> Iterator[None]:
    """A large report is a million small objects and no garbage, which is slow to search."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def put_out(reports: Sequence[Report], options: argparse.Namespace) -> None:
    if options.markdown:
        write(options.markdown, markdown.render(reports))
    if options.html:
        write(options.html, html.render(reports))
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    width = shutil.get_terminal_size().columns
    texts = [
        "\n".join(
            terminal.failures(report, colour=colour, everything=options.verbose)
            + terminal.summary(report, colour=colour, everything=options.verbose, width=width)
        )
        for report in reports
    ]
    print("\n\n".join(texts))
