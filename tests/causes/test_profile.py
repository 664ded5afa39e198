"""Each test runs in a fork, since a process that has prepared an engine stays changed."""

import asyncio
import cProfile
import json
import pstats
import re
import sys
import threading
import zlib
from collections import Counter
from contextlib import closing
from itertools import repeat

import pytest

from pytest_perfidious.causes import check
from pytest_perfidious.causes.tree import CallTree
from pytest_perfidious.counters.catalogue import ENGINES, get_engine
from pytest_perfidious.counters.profile import ProfileSource
from tests.emulator.support import isolated


@pytest.fixture(params=ENGINES)
def engine(request):
    engine = get_engine(request.param)
    if obstacle := engine.unavailable():
        pytest.skip(obstacle)
    return engine


def run(counter, work):
    """Warms up first, and keeps a coverage tracer out."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        for _ in range(2):
            counter.reset()
            counter.enable()
            work()
            counter.disable()
        return counter.read()
    finally:
        counter.close()
        sys.settrace(tracer)


def profile(engine, work):
    source = ProfileSource(engine)
    source.prepare(())
    details = run(source.open(()), work).details
    check(json.loads(json.dumps(details)), "profile")
    return details


def functions(engine, work):
    found = CallTree(profile(engine, work)).functions
    return {name.partition(":")[2].rpartition(".")[2]: each for name, each in found.items()}


def instructions(engine, work):
    return run(engine.open([engine.find("instructions")]), work).values["instructions"]


def spin():
    """Allocates nothing, so its cost does not depend on the state of the heap."""
    total = 0
    for _ in repeat(None, 5000):
        total = (total + 3) % 7
    return total


def add(left, right):
    return left + right


def many_calls():
    for number in range(2000):
        add(number, 1)


def generators():
    sum(number for number in (number + 1 for number in range(2000)))


def callbacks():
    sorted(range(2000), key=lambda number: -number)


def fibonacci(n=14):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


class Point:
    def __init__(self, x):
        self.x = x

    def __getitem__(self, index):
        return self.x + index

    @property
    def double(self):
        return self.x * 2


def objects():
    for number in range(1000):
        point = Point(number)
        add(point[1], point.double)


def encode():
    list(json.JSONEncoder(indent=1).iterencode([{"a": [1, 2.5, None]}] * 100))


@pytest.mark.parametrize(
    "work", [spin, many_calls, generators, callbacks, fibonacci, objects, encode]
)
@isolated
def test_own_costs_add_up_to_the_count_without_a_profiler(engine, work):
    expected = instructions(engine, work)
    found = functions(engine, work).values()
    # Following a call costs 150 to 650 instructions, and a little more with each argument.
    residue = 40 * sum(function.calls for function in found) + 0.01 * expected
    assert sum(function.own for function in found) == pytest.approx(expected, abs=residue)


@isolated
def test_each_function_costs_what_it_does_alone(engine):
    alone = instructions(engine, spin)
    found = functions(engine, lambda: (many_calls(), spin(), fibonacci()))
    assert found["spin"].own == pytest.approx(alone, rel=0.02)


@isolated
def test_calls_are_cprofiles(engine):
    def work():
        many_calls(), fibonacci(), callbacks()

    reference = cProfile.Profile()
    reference.runcall(work)
    stats = pstats.Stats(reference).stats
    expected = Counter({name: s[1] for (file, _, name), s in stats.items() if file == __file__})
    found = functions(engine, work)
    assert Counter({name: function.calls for name, function in found.items()}) == expected


@isolated
def test_only_the_code_under_test_is_shown(engine):
    rows = profile(engine, many_calls)["profile"]["functions"]
    shown = [(caller, name, calls) for caller, name, calls, _, _ in rows if calls]
    assert [name for _, name, _ in shown] == [f"{__name__}:many_calls", f"{__name__}:add"]
    assert rows[shown[1][0]][1] == f"{__name__}:many_calls"
    assert not [row for row in rows if row[1].startswith("pytest_perfidious")]


@isolated
def test_comprehensions_are_part_of_their_function(engine):
    def work():
        return sum(n for n in [add(n, 1) for n in {n: n for n in range(9)}])

    found = functions(engine, work)
    assert {name: each.calls for name, each in found.items() if each.calls} == {"work": 1, "add": 9}


@isolated
def test_coroutines_and_threads_are_followed(engine):
    async def task():
        await asyncio.sleep(0)
        spin()

    def work():
        thread = threading.Thread(target=many_calls)
        thread.start()
        thread.join()
        asyncio.run(task())

    found = functions(engine, work)
    assert found["add"].calls == 2000
    assert found["add"].own + found["many_calls"].own > 100_000
    assert found["spin"].own == pytest.approx(instructions(engine, spin), rel=0.02)


@isolated
def test_deep_recursion_still_works_and_stays_small(engine):
    def descend(depth):
        return descend(depth - 1) if depth else spin()

    def work():
        descend(5000 if sys.version_info < (3, 11) else 100_000)
        many_calls()

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200_000)
    try:
        found = functions(engine, work)
    finally:
        sys.setrecursionlimit(limit)
    assert found["add"].calls == 2000
    assert max(found, key=lambda name: found[name].own) == "descend"


@isolated
def test_exceptions_pass_through(engine):
    def catcher():
        try:
            yield
        except KeyError:
            yield spin()

    def work():
        generator = catcher()
        next(generator)
        assert generator.throw(KeyError()) == spin()
        with pytest.raises(TypeError):
            add(1, "")

    assert functions(engine, work)["spin"].calls == 2


@isolated
def test_names_and_digests_ignore_lines_and_paths_but_not_edits(engine, tmp_path):
    def identity(folder, text):
        path = tmp_path / folder / "package" / "module.py"
        path.parent.mkdir(parents=True)
        path.with_name("__init__.py").touch()
        namespace = {}
        exec(compile(text, path, "exec"), namespace)
        found = CallTree(profile(engine, namespace["f"])).functions
        return {name: each.code for name, each in found.items() if each.calls}

    text = "def f():\n    class C: pass\n    return [n in {'a', 'b', 2} for n in range(3)]\n"
    original = identity("a", text)
    assert identity("elsewhere", "\n\n# moved\n" + text) == original
    assert identity("b", text.replace("3", "4"))["package.module:f"] != original["package.module:f"]


@isolated
def test_a_pause_leaves_its_work_out(engine):
    source = ProfileSource(engine)
    source.prepare(())

    def load():
        counter.disable()
        spin()
        counter.enable()
        add(1, 2)

    with closing(source.open(())) as counter:
        rows = run(counter, load).details["profile"]["functions"]
    assert [row[1].rpartition(":")[2].rpartition(".")[2] for row in rows if row[2]] == [
        "load",
        "add",
    ]


@pytest.mark.parametrize("engine", ["emulated"], indirect=True)
@isolated
def test_native_work_is_named_by_library_and_symbol(engine):
    data = bytes(range(256)) * 2000

    def work():
        zlib.adler32(data)

    symbols = profile(engine, work)["profile"]["symbols"]
    dearest = max(symbols, key=symbols.get)
    assert re.fullmatch(r"(libz|zlib|(lib)?python):(\w*adler32\w*|<no symbol>)", dearest)
    assert symbols[dearest] == pytest.approx(instructions(engine, work), rel=0.05)
