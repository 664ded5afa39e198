"""What is particular to aarch64: kept registers, exclusives, signed pointers, BTI and SVE."""

import ctypes
import mmap
import os
import signal
import threading

import pytest

from pytest_perfidious.counters.emulated import pinning
from tests.emulator.support import (
    MACHINE,
    PROGRAMS,
    Library,
    assert_refused,
    compile_library,
    growth,
    isolated,
    measure,
    pinned,
    python,
)

pytestmark = pytest.mark.skipif(MACHINE != "aarch64", reason="needs an aarch64 machine")


def need_flag(flag):
    if flag and flag not in pinning.cpu_flags():
        pytest.skip(f"needs a CPU with {flag}")


@pytest.mark.parametrize(
    ("function", "flag"),
    [
        ("keep_flags", None),
        ("keep_below_stack", None),
        ("use_kept_registers", None),
        ("load_literals", None),
        ("add_exclusively", None),
        ("branch_far", None),
        ("use_atomics", "atomics"),
        ("sign_pointers", "paca"),
        ("keep_long_vectors", "sve"),
    ],
)
@isolated
def test_odd_code_behaves_as_it_does_natively(native, names, function, flag):
    need_flag(flag)
    result, reading = measure(getattr(native, function), names=names)
    assert result == getattr(native, function)() == 42
    assert not reading.failures


@pytest.mark.parametrize(
    ("function", "flag"),
    [("keep_registers_while_leaving", None), ("keep_long_vectors_while_leaving", "sve")],
)
@isolated
def test_going_native_midway_keeps_every_register(native, names, function, flag):
    need_flag(flag)
    result, reading = measure(getattr(native, function), names=names)
    assert result == 42
    assert_refused(reading, "cannot be translated")


@pytest.fixture(scope="module")
def handlers(tmp_path_factory):
    target = tmp_path_factory.mktemp("handlers") / "handlers.so"
    return Library(compile_library(target, PROGRAMS / "aarch64_signals.c"))


@pytest.mark.parametrize(
    "function",
    [
        "fault_plainly",
        "fault_on_kept_registers",
        "fault_exclusively",
        "trap",
        "signal_in_system_call",
    ],
)
@isolated
def test_a_handler_sees_every_register_and_they_come_back(native, handlers, names, function):
    result, reading = measure(handlers.run_with_handler, native.address(function), names=names)
    assert result == handlers.run_with_handler(native.address(function)) == 42
    assert not reading.failures


@isolated
def test_a_store_exclusive_never_fails_for_the_translators_sake(native, names):
    total = ctypes.c_long()
    found = growth(lambda rounds: native.increment(ctypes.addressof(total), rounds), names)
    assert found["instructions"] == 6


@isolated
def test_exclusives_stay_atomic_between_threads(native, names):
    total, rounds = ctypes.c_long(), 1_000_000
    arguments = ctypes.addressof(total), rounds

    def race():
        threads = [threading.Thread(target=native.increment, args=arguments) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    assert not measure(race, names=names)[1].failures
    assert total.value == 4 * rounds


@isolated
def test_the_cache_model_sees_loads_of_long_vectors(native):
    need_flag("sve")
    memory, lines = mmap.mmap(-1, 8 << 20), 100_000
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    reading = measure(native.walk_by_long_vectors, start, lines, names=["cache-misses"])[1]
    assert reading.values["cache-misses"] == pytest.approx(lines, rel=0.05)


@isolated
def test_a_block_operation_counts_once_and_pays_for_its_bytes(native):
    need_flag("mops")
    half = 16 << 20
    memory = mmap.mmap(-1, 2 * half)
    start, names = ctypes.addressof(ctypes.c_char.from_buffer(memory)), ["instructions", "cycles"]
    result, reading = measure(native.fill_and_copy_blocks, start, 2 * half, names=names)
    assert result == 42
    assert reading.values["instructions"] < 100_000
    assert reading.values["cycles"] == pytest.approx(3 * half / 64 * (4 + 30 + 2), rel=0.03)


@isolated
def test_code_with_guarded_branch_targets_runs_and_can_be_left_for(native, names):
    """Translated code may go native at an instruction that is no landing pad."""
    need_flag("bti")
    landing_pad, pacm, result_is_7, ret = 0xD503245F, 0xD50324FF, 0xD28000E0, 0xD65F03C0
    code, guarded = native.map(0, mmap.PROT_READ | mmap.PROT_WRITE), 0x10
    (ctypes.c_uint32 * 4).from_address(code)[:] = landing_pad, pacm, result_is_7, ret
    assert native.protect(code, mmap.PROT_READ | mmap.PROT_EXEC | guarded) == 0
    assert measure(native.call, code, names=names)[0] == 7
    if not (child := os.fork()):
        ctypes.CDLL(None).signal(signal.SIGILL, None)
        native.call(code + 8)
        os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the page was not guarded"


@pytest.mark.parametrize("flag", ["atomics", "sve", "mops", "mte", "sha2"])
def test_a_feature_that_cannot_be_hidden_changes_the_level(monkeypatch, flag):
    levels, flags = set(), pinning.cpu_flags() | {"aes", "pmull", "sha1", "sha2"}
    for changed in (flags | {flag}, flags - {flag}):
        monkeypatch.setattr(pinning, "cpu_flags", lambda changed=changed: changed)
        levels.add(pinning.level())
    assert len(levels) == 2


def test_pinning_hides_numpys_optional_features_without_a_warning():
    need_flag("asimddp")
    pytest.importorskip("numpy")
    code = """from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__
print([name for name in __cpu_dispatch__ if __cpu_features__[name]])"""
    assert python(code, env=pinned()) == "[]\n"
