"""Why a count changed: plain data in, plain data out, on any system.

Everything here takes the `details` of a measurement, or the smaller form of them that `summarise`
makes for saving. The two have one shape:

    {"profile": {"functions": [[caller, name, calls, own, code], ...],
                 "symbols": {"libz.so.1:deflate": instructions, ...}},
     "allocations": {function: {"blocks": 2, "bytes": 96}, ...},
     "io": {file: {"read": {"calls": 3, "bytes": 4096}, "write": {...},
                   "other": {"calls": 2}, "errors": {"calls": 0}}}}

`functions` is a call tree. `caller` is the index of an earlier row, or -1; `own` is the
instructions of the function and of the C that it calls; `code` is a digest of its bytecode. A
summary has one row for each function, and records the largest cost that it left out in
`function_cut` and `symbol_cut`, and among allocations under the name `<smaller>`.
`files.FileStatistics` has the full form of a file.
"""

from pytest_perfidious.causes.explanation import explain
from pytest_perfidious.causes.files import BUCKETS, FileStatistics, IoStatistics
from pytest_perfidious.causes.flame import FlameFrame, flame
from pytest_perfidious.causes.saved import check, summarise

__all__ = [
    "BUCKETS",
    "FileStatistics",
    "FlameFrame",
    "IoStatistics",
    "check",
    "explain",
    "flame",
    "summarise",
]
