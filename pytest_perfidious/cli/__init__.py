"""The `perfidious` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from pytest_perfidious.errors import PerfidiousError

COMMANDS = {
    "compare": "compare two reports or baseline folders; exit 1 on a regression",
    "accept": "take the counts of reports into the baselines",
    "show": "print a report or a baseline folder, or turn it into Markdown or HTML",
    "list": "list events, and what can count them here",
    "doctor": "check the engines and the noise on this machine",
    "validate": "check struct layouts, event tables and encodings against libpfm4",
    "trace": "print, summarise or convert a trace",
}
USAGE_ERROR = 2


def main(argv: Sequence[str] | None = None) -> int:
    arguments = [*(sys.argv[1:] if argv is None else argv)]
    parser = argparse.ArgumentParser(prog="perfidious")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported, which keeps start-up quick.
        if arguments[:1] == [name]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    options = parser.parse_args(arguments or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader (`| head`) has left; keep the interpreter's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return USAGE_ERROR
    except (PerfidiousError, OSError) as error:
        print(f"perfidious: {error}", file=sys.stderr)
        return USAGE_ERROR
    return status
