"""The measuring process, up to the point where one test runs. See `protocol` for the stages."""

from __future__ import annotations

import os
import pickle
import sys
import threading
import traceback
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import pytest

from pytest_perfidious._native.steady import lib
from pytest_perfidious.counters.catalogue import Catalogue, get_engine
from pytest_perfidious.counters.source import Engine, Source
from pytest_perfidious.errors import PerfidiousError
from pytest_perfidious.measuring import placing, steadying
from pytest_perfidious.measuring.fork import TestRunner, share_fixtures
from pytest_perfidious.measuring.marks import fingerprint, name_in_file
from pytest_perfidious.measuring.peers import PeerFixtures
from pytest_perfidious.measuring.pinning import forget_shuffling_seed, pin_options
from pytest_perfidious.measuring.protocol import (
    PROFILE,
    TIMELINE,
    Collect,
    Configure,
    Outcome,
    Ready,
    Refused,
    Share,
)
from pytest_perfidious.measuring.recorder import warm_harness
from pytest_perfidious.measuring.redirect import Redirector
from pytest_perfidious.plugin import SERVER_PLUGIN

# Bound early, in case a test leaves `os` patched.
_list_folder = os.listdir


class Link:
    """This process's end of the connection to the user's pytest."""

    def __init__(self, descriptor: int, engine: Engine) -> None:
        os.set_inheritable(descriptor, False)
        self.connection: Connection[Any, Any] = Connection(descriptor)
        self._before_fork = engine.before_fork()

    def next_job(self, tests: Mapping[str, str] | None = None) -> Any:
        """Return once for each job, each time in a new fork. Raises EOFError after the last."""
        thread = _other_thread()
        self.connection.send(Ready(thread, tests or {}))
        steadying.freeze()
        if not thread and not lib.steady_serve_forks(self.connection.fileno(), self._before_fork):
            raise EOFError
        return self.connection.recv()

    def refuse(self, reason: str, final: bool = False) -> NoReturn:
        self.connection.send(Refused(reason, final))
        os._exit(0)


def _other_thread() -> str | None:
    for task in map(int, os.listdir("/proc/self/task")):
        if task != os.getpid():
            names = {thread.native_id: thread.name for thread in threading.enumerate()}
            return names.get(task, "a native thread")
    return None


def serve(descriptor: int, engine_name: str, event_names: str) -> NoReturn:
    engine = get_engine(engine_name)
    with closing(engine.open(Catalogue(engine).resolve(event_names))) as counter:
        warm_harness(counter)
    link = Link(descriptor, engine)
    forget_shuffling_seed()
    sys.meta_path.insert(0, steadying.NumpySeeder())
    with suppress(EOFError):
        job: Configure = link.next_job()
        steadying.seed_random(0)
        server = Server(link, job, engine)
        sys.argv[:] = ["pytest", *job.arguments]
        pytest.main(list(job.arguments), [*_restore_plugins(job.plugins), server])
        # pytest has printed why; the client adds the end of that output.
        link.refuse("it stopped")
    # Exit handlers and pytest's closing hooks write to the user's files.
    os._exit(0)


def _restore_plugins(plugins: tuple[str | bytes, ...]) -> list[object]:
    restored = []
    for plugin in plugins:
        # One that was defined in the user's `__main__` cannot be rebuilt here.
        with suppress(AttributeError, ImportError):
            restored.append(plugin if isinstance(plugin, str) else pickle.loads(plugin))
    return restored


class Server:
    """The pytest plugin that takes over collection and the test loop."""

    __name__ = SERVER_PLUGIN

    def __init__(self, link: Link, job: Configure, engine: Engine) -> None:
        self._link, self._job, self._engine = link, job, engine
        self._redirector = job.redirect and Redirector(job.redirect)
        self._kept = {0, 1, 2, link.connection.fileno()}
        self._file: Path | None = None
        self._ballast: list[object] = []
        self._collection_problem: str | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str], parser: pytest.Parser
    ) -> Generator[None]:
        pin_options(early_config.known_args_namespace)
        # Given a folder, pytest also loads the conftest files of its `test*` subfolders.
        anchor = self._job.folder / "conftest.py"
        early_config.known_args_namespace.file_or_dir = [
            str(anchor if anchor.exists() else os.devnull)
        ]
        if self._job.workerinput is not None:
            early_config.workerinput = dict(self._job.workerinput)  # type: ignore[attr-defined]
            early_config.workeroutput = {}  # type: ignore[attr-defined]
        yield
        # These belong to conftest files that the tests of this folder do not use.
        unknown = set(parser.parse_known_and_unknown_args(args)[1])
        args[:] = [argument for argument in args if argument not in unknown]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_cmdline_parse(self) -> Generator[None, pytest.Config, pytest.Config]:
        config = yield
        pin_options(config.option)
        return config

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(PeerFixtures())

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Spare pytest from making a node for every neighbour of the one file."""
        return None if self._file and self._file.is_relative_to(collection_path) else True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._collection_problem = report.longreprtext.strip().splitlines()[-1].lstrip("E ")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> NoReturn:
        try:
            self._collect_and_run(session, self._link.next_job())
        except (EOFError, KeyboardInterrupt):
            pass
        except BaseException as error:
            reason = self._collection_problem or traceback.format_exception_only(error)[-1]
            self._link.refuse(reason.strip())
        finally:
            os._exit(0)

    def _collect_and_run(self, session: pytest.Session, job: Collect) -> None:
        self._ballast = steadying.disturb_layout(job.layout)
        placing.choose_layout(job.layout)
        steadying.seed_random(0)
        self._file = job.path
        session.config.args = [str(job.path)]
        manager, hook = session.config.pluginmanager, "pytest_collection_modifyitems"
        setattr(manager.hook, hook, manager.subset_hook_caller(hook, [manager.get_plugin("mark")]))
        session.perform_collect()
        if self._collection_problem and not session.items:
            self._link.refuse(f"the file cannot be collected alone: {self._collection_problem}")
        items = {name_in_file(item): item for item in session.items}
        try:
            source = self._load_source(session.config, job)
        except PerfidiousError as error:
            self._link.refuse(str(error), final=True)
        placing.stop()
        runner = TestRunner(session.config, source, self._send)
        # Every other source can see a page fault, so there none may be moved.
        if source.name == "emulated":
            lib.steady_learn_written_pages()
        run = self._link.next_job({name: fingerprint(item) for name, item in items.items()})
        steadying.enter_fork(job.layout)
        if isinstance(run, Share):
            with share_fixtures(items[run.test]):
                sharer = os.getpid()
                run = self._link.next_job()
                runner.run(items[run.test], run, inherited=os.getpid() != sharer)
        runner.run(items[run.test], run, inherited=False)

    def _send(self, message: object) -> None:
        if isinstance(message, Outcome):
            if self._redirector:
                message = replace(message, leak=self._redirector.find_leak())
            lib.steady_note_written_pages()
            # The next test may start before this process is gone, and want its locks and ports.
            for descriptor in set(map(int, _list_folder("/proc/self/fd"))) - self._kept:
                os.closerange(descriptor, descriptor + 1)
        self._link.connection.send(message)

    def _load_source(self, config: pytest.Config, job: Collect) -> Source:
        if job.source == self._engine.name:
            return self._engine
        if job.source == PROFILE:
            from pytest_perfidious.counters.profile import ProfileSource

            return ProfileSource(self._engine)
        from pytest_perfidious.measuring.sources import make_catalogue, name_io_folders

        catalogue = make_catalogue(config, self._engine)
        if job.source == TIMELINE:
            from pytest_perfidious.sampling.sampler import TimelineSource

            return TimelineSource(catalogue, job.period)
        source = catalogue.source(job.source)
        name_io_folders(config, [source])
        return source
