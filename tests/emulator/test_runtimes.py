"""Runtimes that switch stacks, unwind, generate code or handle faults behave as natively."""

import subprocess

import pytest

from tests.emulator.support import Library, compile_library, isolated, measure, need


def result_of(body, names=()):
    result, reading = measure(body, names=names)
    assert reading.values["instructions"] > 1000, reading.failures
    return result


@isolated
def test_numpy(names):
    numpy = pytest.importorskip("numpy")
    matrix = numpy.random.default_rng(1).random((40, 40))

    def body():
        solved = numpy.linalg.solve(matrix @ matrix.T, numpy.exp(matrix))
        return numpy.sort(abs(numpy.fft.fft(solved)), axis=None).tobytes()

    assert result_of(body, names) == body()


@isolated
def test_numba_compiles_and_runs():
    numba = pytest.importorskip("numba")

    def body():
        return [numba.njit(lambda n, k=k: n * k + 1)(7) for k in (2, 3)]

    assert result_of(body) == [15, 22]


@isolated
def test_greenlets(names):
    greenlet = pytest.importorskip("greenlet")

    def count(depth):
        return list(map(count, [depth - 1])) if depth else [main.switch(n) for n in range(50)]

    def body():
        others = [greenlet.greenlet(count) for _ in range(3)]
        return [other.switch(5) for _ in range(50) for other in others]

    main = greenlet.getcurrent()
    assert result_of(body, names) == body()


@isolated
def test_a_wasmtime_trap(names):
    wasmtime = pytest.importorskip("wasmtime")
    text = """(module (memory 1)
        (func (export "load") (param i32) (result i32) (i32.load (local.get 0)))
        (func (export "divide") (param i32) (result i32) (i32.div_u (i32.const 84) (local.get 0))))
    """

    def body():
        store = wasmtime.Store()
        exports = wasmtime.Instance(store, wasmtime.Module(store.engine, text), []).exports(store)
        with pytest.raises(wasmtime.Trap, match="out of bounds"):
            exports["load"](store, 1 << 20)
        with pytest.raises(wasmtime.Trap, match="divide by zero"):
            exports["divide"](store, 0)
        return exports["divide"](store, 2)

    assert result_of(body, names) == 42


CPP = """
struct Guard { long &count; ~Guard() { count++; } };
static void dive(long depth, long &count) {
    Guard guard{count};
    if (!depth) throw 36L;
    dive(depth - 1, count);
}
extern "C" long run() {
    long count = 0;
    try { dive(5, count); } catch (long thrown) { return thrown + count; }
    return 0;
}
"""
RUST = """
#[no_mangle]
pub extern "C" fn run() -> i64 {
    std::panic::set_hook(Box::new(|_| {}));
    let caught = std::thread::spawn(|| std::panic::panic_any(42i64)).join();
    caught.map_or_else(|payload| *payload.downcast::<i64>().unwrap(), |()| 0)
}
"""


@isolated
def test_a_cpp_exception(tmp_path):
    (tmp_path / "throw.cc").write_text(CPP)
    library = compile_library(tmp_path / "throw.so", tmp_path / "throw.cc", compiler="c++")
    assert result_of(Library(library).run) == 42


@isolated
def test_a_rust_panic(tmp_path):
    (tmp_path / "panic.rs").write_text(RUST)
    command = [need("rustc"), "--crate-type=cdylib", "-o", "panic.so", "panic.rs"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert result_of(Library(tmp_path / "panic.so").run) == 42
