"""Pins the libraries that choose their code by CPU to one instruction-set level."""

from __future__ import annotations

import mmap
import os
import re
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path


@dataclass(frozen=True)
class Level:
    name: str
    #: The flags of /proc/cpuinfo that it needs.
    flags: str
    #: On x86, glibc's names for features to hide and, without a minus, for preferences to assume.
    #: On Arm, the CPU that it is to tune for.
    glibc: str
    openblas: str
    #: The feature bits that OpenSSL is to see, which name no vendor.
    openssl: str
    #: A pattern for NumPy's names of the features above this level.
    above_in_numpy: str


_V2_FLAGS = "cx16 popcnt pni ssse3 sse4_1 sse4_2"
_NO_AVX = "-AVX,-AVX2,-FMA,-BMI1,-BMI2,-LZCNT,-MOVBE,-AVX_Fast_Unaligned_Load"
_X86_LEVELS = (
    Level(
        "x86-64-v3",
        f"{_V2_FLAGS} avx avx2 bmi1 bmi2 f16c fma abm movbe aes pclmulqdq",
        "AVX_Fast_Unaligned_Load",
        "Haswell",
        "0x3ed83203078bfbff:0x128",
        "AVX512.*|X86_V4",
    ),
    Level(
        "x86-64-v2",
        _V2_FLAGS,
        _NO_AVX,
        "Nehalem",
        "0x00982201078bfbff:0",
        "AVX.*|F16C|FMA3|X86_V[34]",
    ),
    Level(
        "x86-64",
        "",
        f"{_NO_AVX},-SSSE3,-SSE4_1,-SSE4_2,-POPCNT",
        "Prescott",
        "0x078bfbff:0",
        ".*",
    ),
)

_ARM_LEVELS = (
    Level("armv8-crypto", "aes pmull sha1 sha2", "generic", "ARMV8", "0x3d", "ASIMD.+|SVE.*"),
    Level("armv8", "", "generic", "ARMV8", "0x1", "ASIMD.+|SVE.*"),
)
# glibc and the compilers' own libraries choose code by these flags, and no variable hides them.
_ARM_UNPINNED_FLAGS = ("atomics", "mops", "mte", "sve")
_PR_SVE_GET_VL = 51

# glibc ignores the names that it does not know. Those with _Usable are from before 2.33.
_GLIBC_HWCAPS = (
    "-AVX512F,-AVX512CD,-AVX512BW,-AVX512DQ,-AVX512VL,-AVX512F_Usable,-AVX512VL_Usable,"
    "-AVX512BW_Usable,-AVX512DQ_Usable,-FMA4,-FMA4_Usable,-RTM,-ERMS,-FSRM,-Prefer_ERMS,"
    "-Prefer_FSRM,-Prefer_No_VZEROUPPER,-Slow_BSF,-Slow_SSE4_2,-Prefer_PMINUB_for_stringop,"
    "-Fast_Copy_Backward,-Avoid_Non_Temporal_Memset,-Avoid_STOSB,Fast_Unaligned_Load,"
    "Fast_Unaligned_Copy,Fast_Rep_String"
)
# Copies never become one `rep` instruction, and bypass the caches at a size that is not the CPU's.
_GLIBC_SIZES = {
    "x86_data_cache_size": 32 << 10,
    "x86_shared_cache_size": 8 << 20,
    "x86_non_temporal_threshold": 6 << 20,
    "x86_memset_non_temporal_threshold": 6 << 20,
    "x86_rep_movsb_threshold": 1 << 40,
    "x86_rep_stosb_threshold": 1 << 40,
}

# A flag that a CPU has if NumPy finds this feature in it, where the two names differ.
_NUMPY_FLAGS = {
    "SSE41": "sse4_1",
    "SSE42": "sse4_2",
    "FMA3": "fma",
    "X86_V3": "avx2",
    "X86_V4": "avx512vl",
    "AVX512_KNL": "avx512er",
    "AVX512_KNM": "avx512_4fmaps",
    "AVX512_SKX": "avx512vl",
    "AVX512_CLX": "avx512_vnni",
    "AVX512_CNL": "avx512ifma",
    "AVX512_ICL": "avx512_vbmi2",
    "AVX512_SPR": "avx512_fp16",
}


@cache
def cpu_flags() -> frozenset[str]:
    with open("/proc/cpuinfo", encoding="utf-8") as lines:
        flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return frozenset(flags.partition(":")[2].split())


def _level() -> Level:
    levels = _X86_LEVELS if os.uname().machine == "x86_64" else _ARM_LEVELS
    return next(level for level in levels if cpu_flags() >= set(level.flags.split()))


def _sve_bits() -> int:
    import ctypes

    return 8 * (int(ctypes.CDLL(None).prctl(_PR_SVE_GET_VL, 0, 0, 0, 0)) & 0xFFFF)


def level() -> str:
    """The pinned level, and then whatever cannot be pinned and yet changes counts."""
    parts = [_level().name]
    if _level() in _ARM_LEVELS:
        flags = [flag for flag in _ARM_UNPINNED_FLAGS if flag in cpu_flags()]
        parts += [f"sve{_sve_bits()}" if flag == "sve" else flag for flag in flags]
        if mmap.PAGESIZE != 4096:
            parts.append(f"{mmap.PAGESIZE // 1024}k-pages")
    return "+".join(parts)


def numpy_dispatch(member: bytes) -> list[str]:
    """The optional features of the installed NumPy, read from its library without importing it.

    They differ from release to release, and NumPy warns about any other name.
    """
    spec = PathFinder.find_spec("numpy")
    folders = spec.submodule_search_locations if spec else None
    for folder in folders or ():
        for library in Path(folder).glob("*core/_multiarray_umath*.so"):
            with (
                library.open("rb") as file,
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
            ):
                for found in re.finditer(rb" %b[A-Z0-9_ ]*(?=[\0)])" % member, data):
                    text = data[max(found.start() - 200, 0) : found.end()]
                    return re.split(rb"[^A-Z0-9_ ]", text)[-1].decode().split()
    return []


def _numpy_features_above(level: Level) -> str | None:
    """Only those that the CPU has, since older releases warn about the others."""
    if level is _X86_LEVELS[0] and "avx512f" not in cpu_flags():
        return None
    return " ".join(
        name
        for name in numpy_dispatch(b"AVX512" if level in _X86_LEVELS else b"ASIMDFHM")
        if re.fullmatch(level.above_in_numpy, name)
        and _NUMPY_FLAGS.get(name, name.lower()) in cpu_flags()
    )


def variables() -> dict[str, str | None]:
    level = _level()
    if level in _X86_LEVELS:
        tunables = {"hwcaps": f"{_GLIBC_HWCAPS},{level.glibc}"}
        tunables |= {name: hex(size) for name, size in _GLIBC_SIZES.items()}
    else:
        tunables = {"name": level.glibc}
    return {
        "GLIBC_TUNABLES": ":".join(f"glibc.cpu.{name}={value}" for name, value in tunables.items()),
        "NPY_DISABLE_CPU_FEATURES": _numpy_features_above(level) or None,
        "NPY_ENABLE_CPU_FEATURES": None,
        "OPENBLAS_CORETYPE": level.openblas,
        "OPENSSL_ia32cap" if level in _X86_LEVELS else "OPENSSL_armcap": level.openssl,
    }
