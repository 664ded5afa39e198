"""One count on different CPUs, which user-mode QEMU stands in for."""

import json
import os

import pytest

from pytest_perfidious.counters.emulated import pinning
from tests.emulator.support import ENGINE, STEADY, need, only_x86, pinned, python

pytestmark = only_x86

PROGRAM = """
import hashlib, json, math, numpy
from pytest_perfidious.counters.emulated import EmulatedEngine
engine = EmulatedEngine()
counter = engine.open([engine.find("instructions")])
data, matrix = bytes(1 << 20), numpy.ones((64, 64))
bodies = {
    "glibc": lambda: [(data[:9000], data[1:], data.find(b"x"), math.exp(0.3)) for _ in range(3)],
    "numpy": lambda: numpy.exp(matrix).sum(),
    "openblas": lambda: matrix @ matrix,
    "openssl": lambda: hashlib.sha256(data[:99_000]).digest(),
}
counts = {}
for name, body in bodies.items():
    body()
    counter.reset(); counter.enable(); body(); counter.disable()
    counts[name] = counter.read().values["instructions"]
print(json.dumps(counts))
"""


def counts(environment, cpu=None):
    prefix = [need("qemu-x86_64"), "-cpu", cpu] if cpu else []
    return json.loads(python(PROGRAM, prefix=prefix, env=environment))


# Lookups are translated differently for each maker's CPUs.
@pytest.mark.parametrize("cpu", ["Haswell", "EPYC"])
def test_this_cpu_and_an_emulated_one_give_one_count(cpu):
    if pinning.level() != "x86-64-v3":
        pytest.skip("needs an x86-64-v3 CPU")
    assert counts(pinned(), cpu) == pytest.approx(counts(pinned()), rel=0.005)


def test_the_callers_own_settings_are_overridden(monkeypatch):
    if pinning.level() != "x86-64-v3":
        pytest.skip("needs an x86-64-v3 CPU")
    expected = counts(pinned())
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.cpu.hwcaps=-AVX2,-AVX_Fast_Unaligned_Load")
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    monkeypatch.setenv("OPENSSL_ia32cap", "0:0")
    found = pytest.importorskip("numpy").show_config("dicts")["SIMD Extensions"]["found"]
    monkeypatch.setenv("NPY_DISABLE_CPU_FEATURES", " ".join(found))
    assert counts(pinned()) == pytest.approx(expected, rel=0.005)
    unpinned = counts(os.environ | STEADY)
    assert all(unpinned[name] > 1.1 * expected[name] for name in expected)


def test_numpys_features_are_read_without_importing_it():
    features = pytest.importorskip("numpy._core._multiarray_umath").__cpu_dispatch__
    assert pinning.numpy_dispatch(b"AVX512") == features


@pytest.mark.parametrize(
    ("added", "removed", "level"),
    [({"avx512f", "avx512vl"}, set(), "x86-64-v3"), (set(), {"avx2"}, "x86-64-v2")],
)
def test_the_level_follows_the_cpu_and_hides_what_is_above(monkeypatch, added, removed, level):
    if pinning.level() != "x86-64-v3":
        pytest.skip("needs an x86-64-v3 CPU")
    flags = (pinning.cpu_flags() | added) - removed
    monkeypatch.setattr(pinning, "cpu_flags", lambda: flags)
    assert ENGINE.identity()["level"] == level
    if added:
        hidden = ENGINE.pinned_variables()["NPY_DISABLE_CPU_FEATURES"].split()
        assert {"X86_V4", "AVX512_SKX"} & set(hidden)
        assert not {"X86_V3", "AVX2"} & set(hidden)
    else:
        assert counts(pinned())["openblas"] > 0
