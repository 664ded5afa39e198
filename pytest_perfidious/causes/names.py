"""Names functions in a way that does not depend on where the checkout is."""

from __future__ import annotations

import os
from functools import cache

OUR_FUNCTIONS = "pytest_perfidious."


def function_name(filename: str, qualified_name: str) -> str:
    return f"{module_name(filename)}:{qualified_name.replace('.<locals>', '')}"


@cache
def module_name(filename: str) -> str:
    if filename.startswith("<frozen "):
        return filename.removeprefix("<frozen ").removesuffix(">")
    if filename.startswith("<"):  # Generated code, which its maker has labelled.
        return filename
    folder, name = os.path.split(os.path.splitext(filename)[0])
    parts = [] if name == "__init__" else [name]
    while os.path.basename(folder) and os.path.exists(os.path.join(folder, "__init__.py")):
        folder, name = os.path.split(folder)
        parts.insert(0, name)
    return ".".join(parts)
