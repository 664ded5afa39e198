"""Finds the copies of a working tree's modules that an ordinary install has left elsewhere."""

from __future__ import annotations

import filecmp
import json
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

_SOURCE_FOLDERS = ("src", "lib", "python")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_DEEPEST_NAMESPACE = 3


def module_files(file: Path) -> list[Path]:
    """All the code of the module or package that this file opens."""
    if file.name != "__init__.py":
        return [file]
    return [path for path in file.parent.rglob("*") if path.suffix in (".py", ".so")]


def importable_names(sources: Collection[Path]) -> Iterator[tuple[str, Path]]:
    """Each outermost package and loose module, under every name that it might be installed as."""
    for file in sorted(sources):
        module = file.parent if file.name == "__init__.py" else file.with_suffix("")
        if file.suffix == ".py" and module.parent / "__init__.py" not in sources:
            for depth in range(1, _DEEPEST_NAMESPACE + 2):
                if all(part.isidentifier() for part in module.parts[-depth:]):
                    yield ".".join(module.parts[-depth:]), file


def installed_copies(
    top: Path, sources: Collection[Path], is_project: Callable[[Path], bool]
) -> Iterator[tuple[str, tuple[Path, Path]]]:
    """Each one's name, its file, and that file's place in the working tree."""
    homes = {top} | {file.parent for file in sources if file.name in _PROJECT_FILES}
    homes |= {home / name for home in homes for name in _SOURCE_FOLDERS}
    recorded = _files_installed_from(top)
    sites = {
        site: set(os.listdir(site))
        for site in (Path(entry).resolve() for entry in sys.path)
        if site.is_dir() and not is_project(site)
    }
    for name, source in importable_names(sources):
        parts = name.split(".")
        tail = Path(*source.parts[-len(parts) - (source.name == "__init__.py") :])
        for site, names in sites.items():
            used = site / tail
            if (
                parts[0] in sys.stdlib_module_names
                or tail.parts[0] not in names
                or not used.exists()
            ):
                continue
            # Anywhere else, a file may merely share its name with a dependency.
            at_home = source.parents[len(tail.parts) - 1] in homes
            if at_home or used in recorded or _same_code(source, used):
                yield name, (used, source)
    for file in recorded:
        if file.suffix == ".so" and file.parent in sites:
            yield file.name.partition(".")[0], (file, top / file.name)


def _same_code(source: Path, used: Path) -> bool:
    files = [file for file in module_files(source) if file.suffix == ".py" and file.stat().st_size]
    names = [str(file.relative_to(source.parent)) for file in files]
    same, _, _ = filecmp.cmpfiles(source.parent, used.parent, names, shallow=False)
    return bool(names) and len(same) == len(names)


def _files_installed_from(top: Path) -> set[Path]:
    files: set[Path] = set()
    for distribution in distributions():
        with suppress(ValueError, KeyError):
            origin = urlsplit(json.loads(distribution.read_text("direct_url.json") or "")["url"])
            if origin.scheme == "file" and Path(unquote(origin.path)).resolve().is_relative_to(top):
                files.update(Path(file.locate()).resolve() for file in distribution.files or ())
    return files
