"""Adds up executed blocks by library and symbol, under names that outlast a rebuild."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from pytest_perfidious._native.profile import ffi, lib

#: The version and ABI tags of a library, and the hash that a wheel adds to one that it bundles.
_LIBRARY_TAGS = re.compile(r"(-[0-9a-f]{8})*(\..*|(?<=^libpython)\d.*)$")
#: The compiler's suffix for a part or a copy of a function, and Rust's hash.
_SYMBOL_TAGS = re.compile(r"(17h[0-9a-f]{16}E)?(\..*)?$")
#: Ours, and the interpreter's way into a function, which it takes far more often when hooked.
_DISTORTED = re.compile(
    r"(profile|steady|emulator):|ld-linux[^:]*:_*(dl_)?tls|(lib)?python:(<no symbol>|_?(PyEval|"
    r"Py_?Frame_|PyThreadState_|PyFunction_Vectorcall|PyObject_Vectorcall|Py_VectorCall|TAIL_CALL_|"
    r"Py_CheckFunctionResult|PyUnstable_InterpreterFrame|PyCode_GetCode|PyErr_[GS]etRaised|"
    r"initialize_locals|clear_thread_frame))"
)


def by_symbol(blocks: Sequence[Sequence[int]]) -> dict[str, int]:
    """From pairs of address and instructions."""
    found = ffi.new("size_t *")
    symbols = lib.add_up_by_symbol(ffi.new("struct block[]", list(blocks)), len(blocks), found)
    totals: Counter[str] = Counter()
    for symbol in (symbols[index] for index in range(found[0])):
        library, function = (
            tags.sub("", ffi.string(text).decode(errors="replace"), count=1)
            for tags, text in ((_LIBRARY_TAGS, symbol.library), (_SYMBOL_TAGS, symbol.name))
        )
        name = f"{library}:{function or '<no symbol>'}" if library else "<generated code>"
        if not _DISTORTED.match(name):
            totals[name] += symbol.instructions
    lib.free_symbols(symbols)
    return dict(totals)
