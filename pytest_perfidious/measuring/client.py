"""Drives a measuring process's chain of fork servers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_perfidious.errors import NotCountedError
from pytest_perfidious.measuring.processes import Fork, Interpreter, Launch, Process
from pytest_perfidious.measuring.protocol import Outcome, Ready, Refused, Run, Share, TimeLimit

# How much slower than native speed a counted run may be.
_SLOWDOWN = 20


class SourceMissingError(NotCountedError):
    """The test is sound, but its conftest files lack the source of these events."""


@dataclass
class _Stage:
    job: object
    process: Process
    ready: Ready | None = None


class MeasuringProcess:
    """Keeps the chain that the last pass used, and rebuilds only the part that the next differs in.

    Methods raise NotCountedError, with the reason, when a stage cannot be reached.
    """

    def __init__(self, launch: Launch, layout: int) -> None:
        self._launch, self._layout = launch, layout
        self._chain = [_Stage(None, Interpreter(launch, layout))]
        self._refused: tuple[Sequence[object], NotCountedError] | None = None

    def reach(self, jobs: Sequence[object]) -> Ready:
        """Make the chain start with these jobs, and return the answer to the last."""
        if self._refused and self._refused[0] == jobs[: len(self._refused[0])]:
            raise self._refused[1].with_traceback(None)
        wanted = [None, *jobs]
        while any(stage.job != job for stage, job in zip(self._chain, wanted, strict=False)):
            self._pop()
        if not self._chain:
            self._chain.append(_Stage(None, Interpreter(self._launch, self._layout)))
        try:
            self._await_ready()
            for job in wanted[len(self._chain) :]:
                self._push(job)
                self._await_ready()
        except NotCountedError as error:
            explained = type(error)(self._explain(error))
            self._refused = (jobs[: len(self._chain) - 1], explained)
            self.close()
            raise explained from None
        ready = self._chain[len(jobs)].ready
        assert ready
        return ready

    def run(self, jobs: Sequence[object], run: Run, timeout: float | None = None) -> Outcome:
        while len(self._chain) > len(jobs) + 1:
            self._pop()
        self.reach(jobs)
        timeout = timeout or self._launch.timeout
        # Forking and exiting on another core could move a count that depends on the machine.
        quietly = any(event.noisy for event in run.events)
        try:
            process = self._push(run, quietly)
            while isinstance(reply := process.receive(timeout), TimeLimit):
                timeout = min(timeout, reply.seconds * _SLOWDOWN)
        except NotCountedError:
            # It may have taken its servers with it.
            self.close()
            raise
        if isinstance(process, Fork) and process is not self._chain[-2].process and not quietly:
            process.discard()
        self._pop()
        if isinstance(reply, Refused):
            raise NotCountedError(reply.reason)
        assert isinstance(reply, Outcome)
        return reply

    def release_fixtures(self) -> None:
        if self._chain and isinstance(self._chain[-1].job, Share):
            self._pop()

    def close(self) -> None:
        if self._chain and self._chain[-1].ready is None:
            self._chain[-1].process.stop(interrupt=True)
        while self._chain:
            self._pop()

    def _push(self, job: object, quietly: bool = False) -> Process:
        last = self._chain[-1]
        assert last.ready
        process = (
            last.process if last.ready.thread else last.process.fork(self._launch.timeout, quietly)
        )
        self._chain.append(_Stage(job, process))
        process.send(job)
        return process

    def _pop(self) -> None:
        process = self._chain[-1].process
        while self._chain and self._chain[-1].process is process:
            self._chain.pop()
        process.stop(patience=self._launch.timeout)

    def _await_ready(self) -> None:
        stage = self._chain[-1]
        if stage.ready is None:
            reply = stage.process.receive(self._launch.timeout)
            if isinstance(reply, Refused):
                raise (SourceMissingError if reply.final else NotCountedError)(reply.reason)
            stage.ready = reply

    def _explain(self, error: NotCountedError) -> str:
        """Only a failed start-up leaves its cause in the log; later output is captured."""
        if len(self._chain) > 2:
            return str(error)
        lines = self._launch.log.read_text("utf-8", "replace").strip().splitlines()
        start = "a second pytest, which runs the conftest files' hooks too, could not be started"
        return ": ".join([start, str(error), *filter(None, [" ".join(lines[-3:])])])
