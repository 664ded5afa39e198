"""Turns each folder of native/ into one cffi extension, `pytest_perfidious._native.<folder>`.

A folder holds `api.h` (what Python may call; cffi reads it without its # lines), C files, an
optional `cflags` file, and optionally a subfolder of C files for each architecture.

`python native/build.py [FOLDER...]` rebuilds in place, with warnings as errors.
"""

import os
import platform
import sys
from pathlib import Path

from cffi import FFI
from setuptools import Distribution, Extension

NATIVE = Path("native")
GENERATED = Path("build/cffi")
FLAGS = ["-O2", "-std=gnu11", "-fvisibility=hidden", "-Wall", "-Wextra"]


def extension(folder: Path, machine: str) -> Extension | None:
    """Describe one extension, or None if it has no code for this architecture."""
    architectures = [path.name for path in folder.iterdir() if path.is_dir()]
    if architectures and machine not in architectures:
        return None
    name = f"pytest_perfidious._native.{folder.name}"
    ffi = FFI()
    api = (folder / "api.h").read_text(encoding="utf-8").splitlines()
    ffi.cdef("\n".join(line for line in api if not line.startswith("#")))
    ffi.set_source(name, '#include "api.h"', compiler_verbose=False)
    GENERATED.mkdir(parents=True, exist_ok=True)
    glue = GENERATED / f"{folder.name}.c"
    ffi.emit_c_code(str(glue))
    places = [folder, folder / machine]
    flags = [word for path in folder.glob("cflags") for word in path.read_text("utf-8").split()]
    return Extension(
        name,
        sources=[str(glue), *sorted(str(path) for place in places for path in place.glob("*.c"))],
        depends=sorted(str(path) for place in places for path in place.glob("*.h")),
        include_dirs=[str(place) for place in places],
        define_macros=[("_CFFI_NO_LIMITED_API", ""), ("_GNU_SOURCE", "1")],
        extra_compile_args=[*FLAGS, *flags],
    )


def extensions(machine: str = platform.machine(), only: list[str] | None = None) -> list[Extension]:
    folders = [api.parent for api in sorted(NATIVE.glob("*/api.h"))]
    wanted = (extension(folder, machine) for folder in folders if not only or folder.name in only)
    return [found for found in wanted if found]


if __name__ == "__main__":
    os.chdir(Path(__file__).resolve().parent.parent)
    modules = extensions(only=sys.argv[1:])
    for module in modules:
        module.extra_compile_args.append("-Werror")
    arguments = ["--quiet", "build_ext", "--inplace", "--force"]
    distribution = Distribution({"ext_modules": modules, "packages": [], "script_args": arguments})
    distribution.parse_command_line()
    distribution.run_commands()
