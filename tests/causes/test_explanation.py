import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_perfidious.causes import IoStatistics, check, explain, flame, summarise
from pytest_perfidious.causes.blame import suspects
from pytest_perfidious.causes.tree import CallTree
from pytest_perfidious.errors import FileFormatError

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def profile(*lines, **more):
    """From lines such as "test/load* 2 500": callers, then calls and own cost. `*` is an edit."""
    rows, indexes = [], {"": -1}
    for line in lines:
        path, calls, own = line.split()
        above, _, name = path.replace("*", "").rpartition("/")
        indexes[path.replace("*", "")] = len(rows)
        rows.append([indexes[above], name, int(calls), int(own), "ab"[path.endswith("*")]])
    return {"profile": {"functions": rows, **more}}


def io(**writes):
    idle = {"read": {"calls": 0, "bytes": 0}, "other": {"calls": 2}, "errors": {"calls": 0}}
    return {"io": {n: {"write": {"calls": c, "bytes": 50}, **idle} for n, c in writes.items()}}


def why(before, after, event="instructions"):
    return explain(summarise(before), after, [event])


@st.composite
def profiles(draw):
    names = st.sampled_from("abcdef")
    rows = [
        [draw(st.integers(-1, i - 1)), draw(names), draw(st.integers(0, 9))]
        for i in range(draw(st.integers(1, 12)))
    ]
    edited = draw(st.sets(names))
    costs = st.integers(0, 10**6)
    return {"profile": {"functions": [[*r, draw(costs), "ab"[r[1] in edited]] for r in rows]}}


def total(details):
    return sum(row[3] for row in details["profile"]["functions"])


def test_a_new_call_is_laid_on_the_function_that_was_edited_to_make_it():
    before = profile("test 1 10", "test/store 1 100")
    after = profile("test 1 10", "test/store* 1 120", "test/store/deepcopy 50 9000")
    assert why(before, after) == [
        "instructions by function:",
        "  +9,020  store  (code changed, calls 1 -> 1)",
        "  +9,000    of that, in deepcopy  (calls 0 -> 50)",
    ]


def test_a_shared_helper_is_laid_on_its_edited_caller_and_not_its_busiest():
    old = ["test 1 0", "test/busy 1 10", "test/busy/helper 900 9000"]
    after = profile(*old, "test/quiet* 1 10", "test/quiet/helper 50 500")
    assert why(profile(*old, "test/quiet 1 10"), after)[1:] == [
        "  +500  quiet  (code changed, calls 1 -> 1)",
        "  +500    of that, in helper  (calls 900 -> 950)",
    ]


def test_a_lost_cache_is_laid_where_the_extra_calls_start():
    before = profile("test 1 10", "test/rate 4 40", "test/rate/add 40 400")
    after = profile("test 1 10", "test/rate 100 1000", "test/rate/add 1000 10000")
    assert why(before, after)[1] == "  +10,560  rate  (calls 4 -> 100, from test)"


def test_an_edited_coroutine_comes_before_the_event_loop_that_it_keeps_busy():
    before = profile("loop 10 1000", "loop/fetch 10 100")
    after = profile("loop 20 2000", "loop/fetch* 20 200")
    assert [line.split()[1] for line in why(before, after)[1:]] == ["fetch", "loop"]


def test_a_renamed_helper_is_not_a_regression():
    before = profile("a 1 10", "a/old 1 9000", "b 1 100")
    after = profile("a* 1 10", "a/new 1 9000", "b 1 600")
    assert why(before, after)[1:] == ["  +500  b  (calls 1 -> 1)"]


def test_functions_that_were_too_small_to_save_are_not_taken_for_new():
    small = [f"f{n} 1 {1000 + n}" for n in range(1, 500)]
    before, after = profile("f0 1 5", *small), profile("f0 1 9000", *small)
    assert len(summarise(before)["profile"]["functions"]) <= 80
    [line] = why(before, after)[1:]
    assert line.endswith("f0  (calls ? -> 1)")


def test_allocators_that_were_too_small_to_save_are_not_taken_for_new():
    before = {f"f{n}": {"blocks": 100 + n, "bytes": 800 + n} for n in range(100)}
    after = {"allocations": before | {"f0": {"blocks": 184 + 50, "bytes": 800}}}
    lines = why({"allocations": before}, after, "allocations")
    assert lines == ["blocks allocated by function:", "  +50  f0  (blocks ? -> 234)"]


def test_native_symbols_are_named():
    before = profile("f 1 100", symbols={"libz:deflate": 50, "libc:memcpy": 9})
    after = profile("f 1 900", symbols={"libz:deflate": 60, "libc:memcpy": 9, "libz:slow": 790})
    assert why(before, after)[2:] == ["instructions by native symbol:", "  +790  libz:slow"]


def test_with_nothing_to_compare_the_dearest_are_named():
    lines = explain(None, profile("a 1 10", "a/b 7 5000"), ["instructions"])
    assert lines == ["most instructions:", "  5,000  b  (calls 7)"]
    assert explain(None, io(log=9), ["io-writes"]) == ["most io-writes:", "  9  log"]
    allocated = {"allocations": {"f": {"blocks": 3, "bytes": 8}}}
    assert explain(None, allocated, ["allocations"]) == ["most blocks allocated:", "  3  f"]
    assert explain(None, {}, ["instructions", "io-writes"]) == []


def test_files_are_named_for_the_event_that_regressed():
    before, after = io(log=1, db=7), io(log=10_000, db=7)
    assert why(before, after, "io-writes")[1:] == ["  +9,999  log  (calls 1 -> 10,000)"]
    assert why(before, after, "io-write-bytes") == []


@quick
@given(profiles(), profiles())
def test_the_blame_adds_up_to_the_change(before, after):
    found = suspects(CallTree(summarise(before)), CallTree(after))
    assert sum(suspect.change for suspect in found) == total(after) - total(before)


@quick
@given(profiles())
def test_a_summary_reads_back_and_explains_no_change(details):
    saved = json.loads(json.dumps(summarise(details)))
    check(saved, "saved")
    assert summarise(saved) == saved
    assert explain(saved, details, ["instructions"]) == []


def test_flame_boxes_nest_and_carry_their_change():
    before = profile("t 1 100", "t/b 1 200", "t/a 1 300")
    after = profile("t 1 100", "t/b 2 400", "t/b/c 1 50", "t/a 1 300")
    boxes = [(f.name, f.depth, f.start, f.total, f.total_before) for f in flame(before, after)]
    assert boxes == [
        ("t", 0, 0, 850, 600),
        ("a", 1, 0, 300, 300),
        ("b", 1, 300, 450, 200),
        ("c", 2, 300, 50, 0),
    ]
    assert {frame.total_before for frame in flame(None, after)} == {None}


def places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*path, key))


@pytest.mark.parametrize("junk", [None, -2, 1.5, "7", True, [], {}, [[]], 10**400, ...])
def test_damage_anywhere_is_refused_or_harmless(junk):
    good = profile("a 1 10", "a/b 2 30", symbols={"s": 1}, symbol_cut=0, function_cut=1) | io(f=1)
    good["allocations"] = {"a": {"blocks": 1, "bytes": 8}}
    refused = 0
    for *above, last in filter(None, places(good)):
        holder = damaged = copy.deepcopy(good)
        for key in above:
            holder = holder[key]
        if junk is ...:
            del holder[last]
        else:
            holder[last] = junk
        try:
            check(damaged, "baselines/a.json")
        except FileFormatError as error:
            assert str(error).startswith("baselines/a.json: ")
            refused += 1
            continue
        for pair in ((damaged, good), (good, damaged)):
            explain(*pair, ["instructions", "io-writes", "allocations", "peak-bytes"])
            flame(*pair)
        dict(IoStatistics(damaged.get("io", {})))
    assert refused
