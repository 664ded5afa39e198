"""`perfidious validate`: is our binding right for this libpfm4, and are its tables sound?"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Iterable

from pytest_perfidious.counters.perf import libpfm, validation
from pytest_perfidious.counters.pmus import get_pmu_info
from pytest_perfidious.errors import SettingError

CHECKS = ("layouts", "tables", "encodings")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checks", nargs="*", metavar="CHECK", help=f"{', '.join(CHECKS)}; by default, all"
    )
    parser.add_argument(
        "--pmu", action="append", default=[], metavar="NAME", help="check this PMU's table alone"
    )


def run(options: argparse.Namespace) -> int:
    checks = options.checks or (["tables"] if options.pmu else CHECKS)
    for check in checks:
        if check not in CHECKS:
            raise SettingError(f"unknown check {check!r}: choose among {', '.join(CHECKS)}")
    if os.environ.get(validation.INACTIVE) != "1":
        return _run_in_child([*checks, *(f"--pmu={name}" for name in options.pmu)])
    library = libpfm.load()
    if "layouts" in checks and not _report("layouts", validation.check_layouts(library)):
        print("Nothing read through a wrong layout can be trusted, so no more was checked.")
        return 1
    passed = True
    if "tables" in checks:
        only = [get_pmu_info(name).pmu for name in options.pmu]
        passed &= _report("tables", validation.check_tables(library, only))
    if "encodings" in checks:
        passed &= _report("encodings", validation.check_encodings(library))
    return 0 if passed else 1


def _run_in_child(arguments: list[str]) -> int:
    """libpfm4 reads the variable once for the life of a process, and a bad table can crash it."""
    command = [sys.executable, "-m", "pytest_perfidious", "validate", *arguments]
    status = subprocess.run(command, env={**os.environ, validation.INACTIVE: "1"}).returncode
    if status < 0:
        print(f"FAILED: the check crashed ({signal.strsignal(-status)})")
        return 1
    return status


def _report(check: str, findings: Iterable[validation.Finding]) -> bool:
    passed = failed = 0
    for finding in findings:
        if finding.problem:
            print(f"FAILED {finding.subject}: {finding.problem}", flush=True)
            failed += 1
        else:
            passed += 1
    print(f"{check}: {passed} passed, {failed} failed", flush=True)
    return passed > 0 and not failed
