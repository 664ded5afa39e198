"""The pytest entry point: options, marker and fixture. The rest loads only when it is needed."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_perfidious.measuring.fixture import Perf
    from pytest_perfidious.measuring.recorder import Recorder

#: Registered only in the measuring process, where this plugin stands back.
SERVER_PLUGIN = "perfidious-server"

#: `sys.path` and `os.environ` before any conftest file changed them.
import_path: list[str] = []
environment: dict[str, str] = {}

_STARTING = ("perf", "perf_events", "perf_save", "perf_against", "perf_all")

_NO_INI = ("save", "against", "all")
_LISTS = ("events", "tolerance")
# Name, value (None for a switch), help.
_OPTIONS = (
    ("events", "A,B", "measure and compare these events (default: instructions)"),
    ("save", None, "measure, and write the baselines"),
    ("against", "REV", "compare with this git revision, measured in the same run"),
    ("all", None, "measure every test, marked or not"),
    ("prune", None, "when saving, drop the entries of tests that are gone"),
    ("baselines", "DIR", "where baselines are kept (default: baselines/ under the root)"),
    ("build", "COMMAND", "shell command that builds the revision of --perf-against"),
    ("tolerance", "SPEC", "0.5%%, or instructions=0.5%%,cycles=3%%, or an absolute count"),
    ("strict", None, "fail new, vanished, unsteady, unmeasured and improved tests too"),
    ("engine", "NAME", "auto (the default), hardware or emulated"),
    ("isolation", "LEVEL", "test (the default); file shares wide fixtures; none counts in place"),
    ("warmup", "N", "calls before the counted one, for tests that do not say"),
    ("timeout", "SECONDS", "give up measuring a test after this long (default: 300)"),
    ("io", None, "take per-file I/O statistics"),
    ("period", "TIME", "take a timeline, sampled this often (default with --perf-trace: 10ms)"),
    ("json", "FILE", "write a JSON report"),
    ("markdown", "FILE", "write a Markdown report, fit for a pull request"),
    ("html", "FILE", "write a self-contained HTML report"),
    ("trace", "FILE", "write a timeline: NAME.otf, or NAME.json for Perfetto"),
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from pytest_perfidious import hooks

    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    import_path[:] = sys.path
    environment.clear()
    environment.update(os.environ)
    group = parser.getgroup("perfidious", "counter regression testing")
    group.addoption("--perf", action="store_true", help="measure marked tests and compare them")
    for name, value, text in _OPTIONS:
        if value is None:
            group.addoption(f"--perf-{name}", action="store_true", help=text)
        else:
            action = "append" if name in _LISTS else "store"
            group.addoption(f"--perf-{name}", action=action, metavar=value, help=text)
        if name not in _NO_INI:
            kind: Any = "linelist" if name in _LISTS else "string" if value else "bool"
            parser.addini(f"perf_{name}", f"default for --perf-{name}", kind)
    parser.addini("perf_global_events", "events for global_handle()", "linelist")
    parser.addini("perf_request_events", "events for request_handle()", "linelist")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "counters(*events, tolerance=None, limit=None, warmup=None, isolation=None): "
        "count this test's body in a --perf run; counters(False) opts out",
    )
    options = vars(config.option)
    if config.pluginmanager.has_plugin(SERVER_PLUGIN) or options.get("help"):
        return
    measuring = any(options[name] not in (None, False) for name in _STARTING)
    handles = config.getini("perf_global_events") or config.getini("perf_request_events")
    if measuring or handles or any(options[f"perf_{name}"] for name, _, _ in _OPTIONS):
        from pytest_perfidious.session.start import start

        start(config, measuring, bool(handles))


@pytest.fixture
def perf(request: pytest.FixtureRequest) -> Perf:
    """Count one call, `perf(function, *args)`, or a block, `with perf.measure(name) as counts`."""
    from pytest_perfidious.measuring.fixture import Perf
    from pytest_perfidious.measuring.meters import METER, Meter

    def make_recorder() -> Recorder:
        from pytest_perfidious.session.plain import plain_recorder

        return plain_recorder(request.node)

    if (meter := request.node.stash.get(METER, None)) is None:
        meter = Meter(make_recorder)
        request.addfinalizer(meter.close)
    return Perf(meter)
