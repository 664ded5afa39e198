"""The counter's contract, odd instructions, and machines short of resources."""

import ctypes
import mmap
import resource
import threading

import pytest

from pytest_perfidious.errors import CounterIOError
from tests.emulator.support import (
    ENGINE,
    MACHINE,
    ROUNDS,
    Library,
    assert_refused,
    assert_whole,
    compile_library,
    isolated,
    measure,
    only_x86,
    open_counter,
    python,
    run,
)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("CPU-Cycles", "cycles"),
        ("branch-instructions", "branches"),
        ("INSTRUCTIONS", "instructions"),
    ],
)
def test_perfs_spellings_are_understood(spelling, name):
    assert ENGINE.find(spelling).name == name


def test_kernel_counts_are_not_offered_and_models_are_labelled():
    assert ENGINE.find("instructions:k") is None
    exact = {event.name for event in ENGINE.events() if not event.modelled}
    assert exact == {"instructions", "branches", "L1-dcache-loads", "L1-dcache-stores"}


@isolated
def test_periods_add_up_and_switching_twice_does_nothing(native):
    counter = open_counter()
    for _ in range(2):
        counter.enable(), counter.enable()
        native.spin(ROUNDS)
        counter.disable(), counter.disable()
        native.spin(ROUNDS)
    assert_whole(counter.read(), spins=2)


@isolated
def test_counters_nest_with_different_events(native):
    (_, inner), outer = measure(
        lambda: (native.spin(ROUNDS), measure(native.spin, ROUNDS, names=["branches", "cycles"]))[1]
    )
    assert_whole(outer, spins=2)
    assert ROUNDS < inner.values["branches"] < 1.01 * ROUNDS
    assert 2 * ROUNDS < inner.values["cycles"] < 2.02 * ROUNDS


@isolated
def test_a_closed_counter_keeps_its_reading_and_cannot_be_enabled(native):
    counter = open_counter()
    counter.enable()
    native.spin(ROUNDS)
    counter.close(), counter.close(), counter.disable()
    native.spin(ROUNDS)
    assert_whole(counter.read())
    with pytest.raises(CounterIOError, match="closed"):
        counter.enable()


@isolated
def test_another_thread_may_close_an_enabled_counter(native):
    counter = open_counter()
    counter.enable()
    thread = threading.Thread(target=counter.close)
    thread.start(), thread.join()
    before = counter.read().values
    assert_whole(measure(native.spin, ROUNDS)[1])
    assert counter.read().values == before


def test_the_interpreter_can_exit_with_a_counter_enabled():
    code = "from tests.emulator.support import *; c = open_counter(); c.enable(); print('done')"
    assert python(code) == "done\n"


@only_x86
@pytest.mark.parametrize(
    "function",
    [
        "return_and_pop",
        "keep_flags",
        "keep_red_zone",
        "use_borrowed_registers",
        "join_with_kept_registers",
        "keep_vectors",
        "use_gs",
    ],
)
@isolated
def test_odd_code_behaves_as_it_does_natively(native, names, function):
    if function == "use_gs" and not ctypes.CDLL(None).getauxval(26) & 2:
        pytest.skip("needs FSGSBASE")
    result, reading = measure(getattr(native, function), names=names)
    assert result == getattr(native, function)() == 42
    assert not reading.failures


@isolated
def test_an_untranslatable_instruction_runs_and_gives_no_count(native, names):
    counter = open_counter(*names)
    result, reading = run(counter, native.untranslatable)
    assert result == 7
    assert_refused(reading, "cannot be translated")
    assert_whole(run(counter, native.spin, ROUNDS)[1])


@isolated
def test_code_that_ends_at_an_unreadable_page(native):
    size = native.address("returning_template_end") - native.address("returning_template")
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE, prot=7)
    end = ctypes.addressof(ctypes.c_char.from_buffer(memory, mmap.PAGESIZE))
    code = native.write_returning(end - size, 9)
    native.protect(end, 0)
    assert measure(native.call, code)[0] == 9


@isolated
def test_a_library_with_restartable_sequences_gives_no_count(tmp_path):
    source = tmp_path / "rseq.c"
    source.write_text(
        'long table __attribute__((section("__rseq_cs"))); long f(void) { return 3; }'
    )
    result, reading = measure(Library(compile_library(tmp_path / "rseq.so", source)).f)
    assert result == 3
    assert_refused(reading, "restartable sequences")


@isolated
def test_more_code_than_the_cache_holds(tmp_path):
    clear, branch = {
        "x86_64": ("xor %eax, %eax", ".byte 0x70, 0"),  # jo to the next instruction
        "aarch64": ("cmp x0, x0", "b.vs .+4"),
    }[MACHINE]
    (tmp_path / "long.S").write_text(
        f".globl f; f: {clear}; .rept 700000; {branch}; .endr; ret\n"
        '.section .note.GNU-stack, "", %progbits\n'
    )
    function = Library(compile_library(tmp_path / "long.so", tmp_path / "long.S")).f
    reading = measure(lambda: (function(), function()))[1]
    assert 1_400_000 < reading.values["instructions"] < 1_500_000


@isolated
def test_no_file_descriptor_to_spare(native):
    counter = open_counter()
    code = native.write_returning(native.map(0, 7), 5)

    def body():
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        return native.call(code), native.spin(ROUNDS)

    (result, _), reading = run(counter, body)
    assert result == 5
    assert_whole(reading)


LIMITS = {
    "address space": "pages = int(open('/proc/self/statm').read().split()[0])\n"
    "size = pages * os.sysconf('SC_PAGE_SIZE') + (60 << 20)\n"
    "resource.setrlimit(resource.RLIMIT_AS, (size, size))",
    "no writable code": "PR_SET_MDWE = 65\n"
    "if ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0): sys.exit(print('unsupported'))",
}


@pytest.mark.parametrize("limit", LIMITS)
def test_without_memory_for_code_the_engine_is_unavailable_and_nothing_crashes(limit):
    output = python(
        "import ctypes, os, resource, sys\n"
        "from pytest_perfidious.counters.emulated import EmulatedEngine\n"
        f"{LIMITS[limit]}\n"
        "engine = EmulatedEngine(); print(engine.unavailable())\n"
        "counter = engine.open(engine.events()[:1]); counter.enable(); counter.disable()\n"
        "print(counter.read().failures)"
    )
    if output == "unsupported\n":
        pytest.skip("needs PR_SET_MDWE")
    assert output.count("no writable, executable memory") == 2


@isolated
def test_a_thread_with_no_memory_for_its_code_runs_and_gives_no_count(native):
    def body():
        with open("/proc/self/statm") as status:
            size = int(status.read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (size + (100 << 20),) * 2)
        return native.start_many_threads()

    started, reading = measure(body)
    assert started == 100
    assert_refused(reading, "no writable, executable memory")


def test_the_self_test_is_invisible_to_the_application():
    output = python(
        "import signal\n"
        "from pytest_perfidious.counters.emulated import EmulatedEngine\n"
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
        "print(EmulatedEngine().unavailable())"
    )
    assert output == "None\n"
