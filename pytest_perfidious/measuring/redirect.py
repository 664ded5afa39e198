"""In the measuring process of another revision: imports its code, and checks that it did."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path

from pytest_perfidious.measuring.protocol import Redirect

# Our own code measures both revisions, even if it is installed from the working tree.
_OURS = f"{Path(__file__).parent.parent}{os.sep}"


class Redirector:
    """An import hook that goes before those of editable installs."""

    def __init__(self, redirect: Redirect) -> None:
        self._modules = redirect.modules
        self._prefixes = tuple(f"{name}." for name in redirect.modules)
        self._revision = tuple(f"{folder}{os.sep}" for folder in redirect.revision)
        self._working_tree = f"{redirect.working_tree}{os.sep}"
        self._shared = tuple(f"{folder}{os.sep}" for folder in redirect.shared)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        if file := self._modules[name]:
            return importlib.util.spec_from_file_location(name, file)
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def find_leak(self) -> str | None:
        """A file in use that is the project's, but not this revision's."""
        for name, file in self._loaded_files():
            if file.startswith(self._revision):
                continue
            if f"{name}.".startswith(self._prefixes) or (
                file.startswith(self._working_tree) and not file.startswith(self._shared)
            ):
                return file
        return None

    def _loaded_files(self) -> Iterator[tuple[str, str]]:
        for name, module in list(sys.modules.items()):
            # Plain attribute access would make a lazy module load.
            namespace = object.__getattribute__(module, "__dict__") if _is_module(module) else {}
            if isinstance(file := namespace.get("__file__"), str) and not file.startswith(_OURS):
                yield name, file
        # Libraries that were loaded through ctypes or by another library.
        for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
            _, permissions, *_, file = line.split(maxsplit=5)
            if "x" in permissions and not file.startswith(_OURS):
                yield "", file


def _is_module(value: object) -> bool:
    return issubclass(type(value), type(sys))
