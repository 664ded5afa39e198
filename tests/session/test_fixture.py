"""The `perf` fixture, and the peers' `benchmark`."""

import json

import pytest

from tests.projects import SPIN

REGIONS = """
import json

def test_regions(perf, tmp_path):
    spin(50_000)
    with perf.measure("empty") as empty:
        pass
    with perf.measure("outer") as outer:
        spin(10_000)
        with perf.measure("inner") as inner:
            spin(20_000)
    assert outer["instructions"] > inner["instructions"] > 100 * empty["instructions"]
    for _ in range(3):
        with perf.measure("loop") as once:
            spin(20_000)
    with open("seen.json", "w") as file:
        json.dump({"outer": outer["instructions"], "once": once["instructions"]}, file)
"""


def test_regions_nest_repeat_and_show_the_test_its_gated_counts(project):
    project.write("test_a.py", SPIN, REGIONS)
    run = project.run("--perf")
    counts = {name.partition("#")[2]: count for name, count in run.counts().items()}
    seen = json.loads((project.root / "seen.json").read_text())
    assert set(counts) == {"empty", "outer", "inner", "loop"}
    assert counts["empty"] < 100
    assert seen["outer"] == counts["outer"] == pytest.approx(1.5 * counts["inner"], rel=0.05)
    assert counts["loop"] == pytest.approx(3 * seen["once"], rel=0.01)


def test_plain_run_counts_in_process_and_keeps_coverage_afterwards(project):
    project.write("test_a.py", SPIN, REGIONS)
    run = project.run("--cov=test_a", "--cov-report=json", plugins=["pytest_cov"])
    assert run.status == 0 and not project.baselines()
    covered = (project.root / "coverage.json").read_text()
    last_line = len((project.root / "test_a.py").read_text().splitlines())
    executed = json.loads(covered)["files"]["test_a.py"]["executed_lines"]
    assert last_line in executed


def test_test_may_read_events_that_other_passes_count(project):
    body = """
    def test_a(perf, tmp_path):
        with perf.measure("first") as first:
            (tmp_path / "file").write_bytes(b"x" * 5000)
        assert first["instructions"] > 0 and first["io-write-bytes"] == 5000
        assert first.io.total.write.calls == 1
        with perf.measure("second") as second:
            spin(10)
        assert second["instructions"] > 0 and second["io-write-bytes"] == 0
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf-events=page-faults,io-write-bytes")
    assert run.status == 0, run
    assert run.counts("io-write-bytes") == {"test_a#first": 5000, "test_a#second": 0}
    assert run.counts("instructions") == {}


def test_reading_too_early_or_an_uncounted_event_says_what_to_do(project):
    body = """
    def test_early(perf):
        with perf.measure() as counts:
            counts["instructions"]

    def test_other(perf):
        with perf.measure() as counts:
            pass
        counts["cycles"]
    """
    project.write("test_a.py", SPIN, body)
    run = project.run()
    assert "2 failed" in run and "only after its `with` block" in run
    assert '@pytest.mark.counters("cycles")' in run


def test_tests_that_cannot_bear_a_warm_up_or_that_raise_are_still_counted(project):
    body = """
    def test_called_once(perf):
        calls = []
        perf(calls.append, 1, warmup=1)
        assert calls == [1]

    def test_expected_error(perf):
        with pytest.raises(ZeroDivisionError), perf.measure():
            spin(1000) / 0

    def test_cannot_repeat(perf):
        perf([1].pop)

    def test_uses_its_input_up(perf):
        assert perf(sum, map(spin, [1000] * 10)) == 15_000

    @pytest.mark.counters
    def test_unused_fixture(perf):
        spin(1000)
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf")
    counts = run.counts()
    assert len(counts) == 5 and counts["test_uses_its_input_up"] > 8 * counts["test_unused_fixture"]


def test_each_block_has_its_own_io_however_blocks_nest_and_alternate(project):
    body = """
    @pytest.mark.counters("io-writes")
    def test_a(perf, tmp_path):
        def write(region, name, size):
            with perf.measure(region) as counts:
                (tmp_path / name).write_bytes(bytes(size))
            [file] = counts.io.values()
            assert (file.write.calls, file.write.bytes, file.opens) == (1, size, 1)
            assert sum(file.write.histogram) == len(file.descriptors) == 1

        with perf.measure("outer"):
            (tmp_path / "shared").write_bytes(b"x")
            write("inner", "own", 2)
            write("inner", "shared", 3)
        for region in "aabab":
            write(region, "shared", 5)
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf")
    assert run.status == 0, run
    written = {
        name.partition("#")[2]: [file["write"]["bytes"] for file in row["io"].values()]
        for name, row in run.tests.items()
    }
    assert written == {"outer": [2, 4], "inner": [2, 3], "a": [15], "b": [10]}


LAZY = """
import asyncio, itertools

def rows():
    while True:
        yield spin(1000)

async def slow_rows():
    yield spin(1000)

async def fetch():
    return rows()

def test_generator(perf): assert next(perf(rows)) == 1500
def test_unconsumed(perf): assert perf(slow_rows).ag_code is slow_rows.__code__
def test_iterator(perf): assert next(perf(lambda: itertools.chain(rows()))) == 1500
def test_awaited(perf): assert next(asyncio.run(perf(fetch))) == 1500

@pytest.mark.counters(isolation="none")
def test_in_place(perf): assert perf(rows).gi_code is rows.__code__

def test_used_up(perf): assert perf(lambda: next(rows())) == 1500
def test_peer(benchmark): assert next(benchmark(rows)) == 1500
def test_pedantic(benchmark): benchmark.pedantic(fetch).close()
"""


def test_a_lazy_result_is_refused_or_for_the_peers_named(project):
    project.write("test_a.py", SPIN, LAZY)
    run = project.run("--perf-save")
    assert run.status == 1 and "8 passed" in run and "The save left out 5 tests" in run
    assert set(project.entries()) == {"test_used_up", "test_peer", "test_pedantic"}
    assert "`lambda: list(rows())`" in run.tests["test_generator"]["reason"]
    assert "lazy `generator`" in run.tests["test_peer"]["advice"][0]
    assert "lazy `coroutine`" in run.tests["test_pedantic"]["advice"][0]

    project.edit("test_a.py", "perf(lambda: next(rows()))", "next(perf(rows))")
    run = project.run("--perf", "-k", "used_up or peer")
    assert "1 failed, 1 passed" in run and "has a baseline, but was not measured" in run


def test_save_names_tests_whose_warmth_hides_their_work(project):
    body = """
    import functools, re

    memoised = functools.cache(spin)

    def test_memoised(perf): perf(memoised, 10_000)
    def test_memoised_cold(perf): perf(memoised, 10_000, warmup=0)
    def test_plain_call(perf): perf(spin, 10_000)

    @pytest.mark.counters
    def test_compiles(): re.match(r"(a|b)+[c-x]{2,9}", "abcd")

    @pytest.mark.counters(warmup=1)
    def test_compiles_warm(): re.match(r"(a|b)+[c-x]{2,9}", "abcd")

    @pytest.mark.counters
    def test_plain_body(): spin(10_000)
    """
    project.write("test_a.py", SPIN, body)
    run = project.run("--perf-save")
    advice = {name: row["advice"][0] for name, row in run.tests.items() if "advice" in row}
    assert set(advice) == {"test_memoised", "test_compiles"}
    assert "counters(warmup=0)" in advice["test_memoised"]
    assert "counters(warmup=1)" in advice["test_compiles"]
    counts = run.counts()
    assert counts["test_memoised_cold"] > 100 * counts["test_memoised"]
    assert counts["test_compiles"] > 10 * counts["test_compiles_warm"]
    warm = project.run("--perf", "--perf-warmup=1").counts()
    assert warm["test_compiles"] < 2 * counts["test_compiles_warm"]
    assert warm["test_memoised_cold"] == pytest.approx(counts["test_memoised_cold"], rel=0.01)


PEER_TESTS = """
def test_call(benchmark):
    benchmark.extra_info["size"] = benchmark.group = benchmark.name
    assert benchmark(spin, rounds=10_000) == 15_000

def test_decorator(benchmark):
    @benchmark
    def _run():
        spin(10_000)

def test_pedantic(benchmark):
    def setup():
        spin(50_000)
        return (10_000,), {}
    benchmark.pedantic(spin, setup=setup, teardown=lambda n: spin(50_000), rounds=5)

def test_setup_takes_arguments(benchmark):
    benchmark.pedantic(spin, args=(10_000,), setup=lambda rounds: None)

@pytest.mark.benchmark(group="alone")
def test_marker():
    spin(10_000)

def test_ordinary():
    pass
"""


@pytest.mark.parametrize("peers", [[], ["benchmark"], ["codspeed"], ["benchmark", "codspeed"]])
def test_peers_tests_are_measured_unchanged(project, peers):
    project.write("test_a.py", SPIN, PEER_TESTS)
    run = project.run("--perf", "--strict-markers", "-Werror", plugins=peers)
    counts = run.counts()
    assert run.status == 0 and len(counts) == 5, run
    assert max(counts.values()) < 1.3 * min(counts.values())


def test_peers_are_left_alone_outside_a_measuring_run(project):
    body = "def test_a(benchmark): assert type(benchmark).__module__ == 'pytest_benchmark.fixture'"
    project.write("test_a.py", body)
    assert project.run(plugins=["benchmark"]).status == 0
    assert "fixture 'benchmark' not found" in project.run()
