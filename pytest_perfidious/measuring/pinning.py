"""The environment and the pytest options that the measuring process runs with."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from itertools import takewhile
from pathlib import Path

import pytest

from pytest_perfidious.counters.source import Engine

_SET = {
    "PYTHONHASHSEED": "0",
    "COLUMNS": "80",
    "LINES": "24",
    # Otherwise a function's first call pays for its look-up, unless earlier code has made one.
    "LD_BIND_NOW": "1",
    # Idle workers of these pools spin.
    "BLIS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    # A thread that is running after collection rules out forking; Arrow starts one on import.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
_REMOVED_PREFIXES = ("CODSPEED_", "COV_CORE_", "COVERAGE_PROCESS_", "MALLOC_", "PYTHON")
_XDIST = (
    "PYTEST_XDIST_TESTRUNUID",
    "PYTEST_XDIST_WORKER",
    "PYTEST_XDIST_WORKER_COUNT",
    "PYTHONPATH",
)
_REMOVED = {"PYTEST_CURRENT_TEST", "PYTEST_DEBUG"}
# These find code, or change what it does; the interpreter's other variables only add work.
_KEPT = {
    "PYTHON_GIL",
    "PYTHONCOERCECLOCALE",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONHOME",
    "PYTHONINTMAXSTRDIGITS",
    "PYTHONNOUSERSITE",
    "PYTHONPATH",
    "PYTHONPLATLIBDIR",
    "PYTHONPYCACHEPREFIX",
    "PYTHONTZPATH",
    "PYTHONUSERBASE",
    "PYTHONUTF8",
}

# By argparse destination. Those of a plugin that is not installed are passed over.
_OPTIONS: dict[str, object] = {
    # Selection and order. -k and -m stay, since conftest files read them; the server ignores them.
    "deselect": None,
    "ignore": None,
    "ignore_glob": None,
    "pyargs": False,
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "maxfail": 0,
    "splits": None,
    "group": None,
    "testmon": False,
    "randomly_reorganize": False,
    "randomly_reset_seed": False,
    "randomly_seed": 0,
    "hypothesis_seed": "0",
    # The terminal and the debugger.
    "verbose": 0,
    "capture": "fd",
    "tbstyle": "line",
    "showlocals": False,
    "fulltrace": False,
    "setupshow": False,
    "log_cli_level": None,
    "log_file_level": None,
    "usepdb": False,
    "trace": False,
    # The user's files.
    "debug": None,
    "log_file": os.devnull,
    "xmlpath": None,
    "pastebin": None,
    "report_log": None,
    "htmlpath": None,
    "json_report": False,
    "allure_report_dir": None,
    "benchmark_json": None,
    # Other ways to run or to watch tests.
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "forked": False,
    "cov_source": [],
    "codspeed": False,
    "memray": False,
    "max_suite_reruns": None,
    "reruns_delay": 0,
}


def pinned_environment(engine: Engine, variables: Mapping[str, str]) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in variables.items()
        if name in _KEPT or not (name in _REMOVED or name.startswith(_REMOVED_PREFIXES))
    }
    # Both processes must read a file's name alike.
    if "utf8" in sys._xoptions:
        inherited["PYTHONUTF8"] = str(sys.flags.utf8_mode)
    # Copying `os.environ` then costs the same with xdist as without.
    stand_ins = {f"NO_{name}": "" for name in _XDIST if name not in inherited}
    merged = {**stand_ins, **inherited, **_SET, **engine.pinned_variables()}
    return {name: value for name, value in merged.items() if value is not None}


def pinned_arguments(
    config: pytest.Config, private: Path, place: Callable[[Path], Path]
) -> list[str]:
    """The user's command line, then what pytest reads too early for `pin_options` to change.

    `place` gives a project file's path in the revision that is to be measured.
    """
    arguments = list(takewhile("--".__ne__, map(str, config.invocation_params.args)))
    arguments += [f"--rootdir={place(config.rootpath)}", f"--basetemp={private / 'tmp'}"]
    if config.inipath:
        ini = place(config.inipath)
        arguments.append(f"--config-file={ini if ini.exists() else config.inipath}")
    by_plugin = {
        # Rewritten assertions are pytest's work, and rewriting warms up the standard library.
        "assertion": "--assert=plain",
        "cacheprovider": f"--override-ini=cache_dir={private / 'cache'}",
        "logging": "--override-ini=log_cli=false",
        "faulthandler": "--override-ini=faulthandler_timeout=0",
    }
    return arguments + [
        argument for name, argument in by_plugin.items() if config.pluginmanager.has_plugin(name)
    ]


def forget_shuffling_seed() -> None:
    """pytest-randomly stores it at the start, which would warm up `json` and `pathlib`."""
    store = pytest.Cache.set

    def store_others(self: pytest.Cache, key: str, value: object) -> None:
        if key not in ("randomly_seed", "random_seed"):
            store(self, key, value)

    pytest.Cache.set = store_others  # type: ignore[method-assign]


def pin_options(options: Namespace) -> None:
    # With xdist installed it starts a server thread, for crashed workers; that rules out forking.
    if rerunfailures := sys.modules.get("pytest_rerunfailures"):
        vars(rerunfailures)["HAS_PYTEST_HANDLECRASHITEM"] = False
    for name in _OPTIONS.keys() & vars(options).keys():
        setattr(options, name, _OPTIONS[name])
