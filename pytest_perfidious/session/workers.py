"""pytest-xdist. Workers measure and judge; the controller alone reads and writes files."""

from __future__ import annotations

import os
import threading
from collections.abc import Generator
from functools import cached_property
from typing import Any

import pytest

from pytest_perfidious.counters.source import HARNESS_THREADS
from pytest_perfidious.gate.baselines import Baselines
from pytest_perfidious.session.gating import Gating
from pytest_perfidious.session.inventory import Inventory
from pytest_perfidious.session.usage import WORKER_ERROR, usage_errors


class Controller:
    def __init__(self, baselines: Baselines, commit: str | None, inventory: Inventory) -> None:
        self._baselines, self._commit, self._inventory = baselines, commit, inventory

    @cached_property
    def _orders(self) -> dict[str, Any]:
        return {
            "engine": self._baselines.environment.engine,
            "baselines": self._baselines.snapshot(),
            "commit": self._commit,
        }

    def pytest_configure_node(self, node: Any) -> None:
        with usage_errors(node.config):
            node.workerinput["perfidious"] = self._orders

    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})
        if WORKER_ERROR in output:
            raise pytest.UsageError(output[WORKER_ERROR])
        if "perfidious" in output:
            self._inventory.merge(output.pop("perfidious"))


class Worker:
    """Learns its tests a few at a time, and measures them between two of its native runs."""

    def __init__(self, config: pytest.Config, gating: Gating, inventory: Inventory) -> None:
        self._config, self._gating, self._inventory = config, gating, inventory
        # xdist's own threads, which a count in place must not take for the test's.
        HARNESS_THREADS.update(map(int, os.listdir("/proc/self/task")))
        HARNESS_THREADS.discard(threading.get_native_id())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        if self._gating.pending([item]):
            self._gating.measure([item, *([nextitem] if nextitem else []), *self._queued(item)])
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """A fixture may hold a lock or a port, so none may be standing while we measure."""
        if nextitem and self._gating.pending([nextitem]):
            item.session._setupstate.teardown_exact(None)

    def pytest_sessionfinish(self) -> None:
        self._config.workeroutput["perfidious"] = self._inventory.to_json()  # type: ignore[attr-defined]

    def _queued(self, item: pytest.Item) -> list[pytest.Item]:
        """The tests that this worker already knows it will run. Fewer would only be slower."""
        for plugin in self._config.pluginmanager.get_plugins():
            if type(plugin).__name__ == "WorkerInteractor" and hasattr(plugin.torun, "lock"):
                with plugin.torun.lock() as queue:
                    return [item.session.items[index] for index in queue if isinstance(index, int)]
        return []
