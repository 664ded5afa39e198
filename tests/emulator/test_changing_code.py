"""Old translations must never run after the code has changed."""

import _ctypes
import ctypes
import mmap
import os
import shutil

import pytest

from tests.emulator.support import (
    PAGE,
    Library,
    compile_library,
    isolated,
    measure,
    open_counter,
    run,
)

READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
READ_RUN = mmap.PROT_READ | mmap.PROT_EXEC


def address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def in_writable_memory(native):
    code = native.map(0, READ_WRITE | mmap.PROT_EXEC)
    return lambda number: native.write_returning(code, number)


def by_protection(native):
    code = native.map(0, READ_WRITE)

    def replace(number):
        native.protect(code, READ_WRITE)
        native.write_returning(code, number)
        native.protect(code, READ_RUN)
        return code

    return replace


def through_a_second_mapping(native):
    file = ctypes.CDLL(None).memfd_create(b"code", 0)
    os.ftruncate(file, PAGE)
    written = mmap.mmap(file, PAGE)
    code = ctypes.CDLL(None).mmap
    code.restype = ctypes.c_long
    address = code(None, PAGE, READ_RUN, mmap.MAP_SHARED, file, 0)
    return lambda number: native.write_returning(address_of(written), number) and address


def by_moving_a_mapping(native):
    code = native.map(0, READ_WRITE)
    spares = {number: by_protection(native)(number) for number in (1, 2, 3)}
    mremap = ctypes.CDLL(None).mremap
    mremap.restype = ctypes.c_long
    fixed = 3
    return lambda number: mremap(*map(ctypes.c_long, (spares[number], PAGE, PAGE, fixed, code)))


WAYS = [in_writable_memory, by_protection, through_a_second_mapping, by_moving_a_mapping]


@pytest.mark.parametrize("way", WAYS)
@isolated
def test_code_replaced_while_counting(native, names, way):
    replace = way(native)
    results, reading = measure(lambda: [native.call(replace(n)) for n in (1, 2, 3)], names=names)
    assert results == [1, 2, 3]
    assert not reading.failures


@pytest.mark.parametrize("way", WAYS)
@isolated
def test_code_replaced_between_two_periods(native, way):
    replace, counter = way(native), open_counter()
    assert [run(counter, native.call, replace(n))[0] for n in (1, 2, 3)] == [1, 2, 3]


@isolated
def test_code_rewritten_thousands_of_times(native):
    replace = in_writable_memory(native)
    results, _ = measure(lambda: [native.call(replace(n)) for n in range(2500)])
    assert results == list(range(2500))


@isolated
def test_code_replaced_under_a_thread_that_makes_no_system_call(native):
    assert measure(native.replace_under_thread)[0] == 12345


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    (folder / "version.c").write_text("long version(void) { return VERSION; }")
    source = folder / "version.c"
    return [compile_library(folder / f"{n}.so", source, f"-DVERSION={n}") for n in (1, 2)]


@pytest.mark.parametrize("while_counting", [True, False])
@isolated
def test_a_library_loaded_in_the_place_of_another(versions, tmp_path, while_counting):
    counter, addresses = open_counter(), set()

    def load_and_call(path):
        library = Library(shutil.copyfile(path, tmp_path / "same.so"))
        addresses.add(library.address("version"))
        result = library.version() if while_counting else run(counter, library.version)[0]
        _ctypes.dlclose(library.handle._handle)
        return result

    def both():
        return [load_and_call(path) for path in versions * 2]

    assert (run(counter, both)[0] if while_counting else both()) == [1, 2, 1, 2]
    assert len(addresses) < 4


@isolated
def test_a_library_patched_between_two_counters(native):
    function = native.address("returning_template")
    assert measure(native.call, function)[0] == 0
    page = function - function % PAGE
    native.protect(page, READ_WRITE | mmap.PROT_EXEC)
    native.write_returning(function, 5)
    native.protect(page, READ_RUN)
    assert measure(native.call, function)[0] == 5
