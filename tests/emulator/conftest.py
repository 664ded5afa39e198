import pytest

from tests.emulator.support import ENGINE, MACHINE, PROGRAMS, Library, compile_library


@pytest.fixture(autouse=True)
def _engine_runs_here():
    if MACHINE not in ("x86_64", "aarch64"):
        pytest.skip("needs an x86-64 or aarch64 machine")
    assert ENGINE.unavailable() is None


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    """The programs that the engine is tried on."""
    sources = [PROGRAMS / name for name in ("hazards.c", "stepper.c", f"{MACHINE}.S")]
    return Library(compile_library(tmp_path_factory.mktemp("programs") / "native.so", *sources))


@pytest.fixture(params=[(), ("instructions", "cycles", "branch-misses")], ids=["plain", "modelled"])
def names(request):
    """Events for each kind of translation."""
    return request.param
