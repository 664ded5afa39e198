"""Against libotf and its tools, in both directions."""

import contextlib
import random
import re

import pytest

from pytest_perfidious.cli import main
from pytest_perfidious.errors import FileFormatError
from pytest_perfidious.trace import Reader
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.export import write_trace
from tests.trace import libotf
from tests.trace.making import (
    AWKWARD,
    KINDS,
    calls,
    counts_by_otfprint,
    counts_by_otfprofile,
    needs_otf_tools,
    read_all,
    report,
    result,
    timeline,
    tool,
)

pytestmark = pytest.mark.skipif(not libotf.lib, reason=libotf.MISSING)
NULL = libotf.ffi.NULL


def write_with_libotf(stub, rounds=40, **options):
    """Every kind of record that we model, among others. Returns how many other events."""
    rng = random.Random(1)
    with libotf.Writer(stub, 2, **options) as w:
        w.DefCreator(0, b"another tool")
        w.DefinitionComment(0, "100%41 é \\n".encode())
        w.DefTimerResolution(0, 1000)
        w.DefTimeRange(0, 0, rounds * 10, NULL)
        w.DefProcess(0, 1, b"first", 0)
        w.DefProcess(0, 2, b"second", 1)
        w.DefProcess(0, 3, NULL, 0)
        w.DefProcessGroup(0, 9, b"all", 3, libotf.ffi.new("uint32_t[]", [1, 2, 3]))
        w.DefSclFile(0, 1, b"main.c")
        w.DefScl(0, 4, 1, 20)
        w.DefFile(0, 1, b"data", 0)
        w.DefCollectiveOperation(0, 1, b"barrier", 1)
        w.DefKeyValue(0, 1, 8, b"key", b"")
        w.DefFunctionGroup(0, 1, b"group")
        w.DefFunction(0, 0xE, b"main", 1, 4)
        w.DefFunction(1, 0xF, b"", 0, 0)
        w.DefCounterGroup(0, 1, b"counters")
        w.DefCounter(0, 1, b"flops", r.ABSOLUTE | r.DOUBLE, 1, b"#")
        for now in range(0, rounds * 10, 10):
            p = now // 10 % 3 + 1
            pairs = libotf.lib.OTF_KeyValueList_new()
            libotf.lib.OTF_KeyValueList_appendUint64(pairs, 1, now)
            w.BeginProcess(now, p)
            w.EnterKV(now, 0xE, p, rng.choice([0, 4]), pairs)
            libotf.lib.OTF_KeyValueList_close(pairs)
            w.Counter(now + 1, p, 1, rng.getrandbits(64))
            w.SendMsg(now + 1, p, 2, 9, 1, 64, 0)
            w.RecvMsg(now + 2, p, 2, 9, 1, 64, 0)
            w.CollectiveOperation(now + 2, p, 1, 9, 1, 2, 3, 1, 0)
            w.EndCollectiveOperation(now + 3, p, 7)
            w.FileOperation(now + 3, 1, p, 1, 2, 3, 1, 0)
            w.RMAPut(now + 3, p, 1, 2, 9, 1, 8, 0)
            w.EventComment(now + 4, p, b"E1 *2")
            w.Leave(now + 5, rng.choice([0, 0xE]), p, rng.choice([0, 4]))
            w.EndProcess(now + 5, p)
            w.SnapshotComment(now + 2, p, b"state")
            w.EnterSnapshot(now + 2, now, 0xE, p, rng.choice([0, 4]))
            w.CounterSnapshot(now + 2, now + 1, p, 1, 5, NULL)
            w.SendSnapshot(now + 2, now + 1, p, 2, 9, 1, 64, 0)
            w.CollopCountSnapshot(now + 2, p, 9, 1, NULL)
            w.SummaryComment(now, p, b"so far")
            w.FunctionSummary(now, 0xE, p, 1, 2**40, 2**63)
            w.FunctionGroupSummary(now, 1, p, 1, 2, 3)
            w.CollopSummary(now, p, 9, 1, 1, 2, 3, 4)
            w.FileOperationSummary(now, 1, p, 1, 2, 3, 4, 5, 6, 7)
    return rounds * 6


def in_order(records):
    """The order of different processes' records at one time is left open."""
    return sorted(records, key=lambda x: (x.time, x.process) if isinstance(x, r.Timed) else ())


@pytest.mark.parametrize("long", [False, True], ids=["short", "long"])
@pytest.mark.parametrize("compress", [False, True], ids=["plain", "zlib"])
def test_we_read_what_libotf_reads(tmp_path, long, compress):
    others = write_with_libotf(tmp_path / "t", long=long, compress=compress)
    ours = read_all(tmp_path / "t.otf", buffer_size=50)
    assert ours == {kind: libotf.read(tmp_path / "t", kind) for kind in KINDS}
    assert len({type(record) for kind in KINDS for record in ours[kind]}) == len(libotf.HANDLERS)
    with Reader(tmp_path / "t") as reader:
        events = reader.events()
        events.read({})
        assert events.passed_over == others
        assert list(reader.events(start=205)) == [e for e in ours["events"] if e.time >= 205]


def test_we_read_large_compressed_traces_of_libotf(tmp_path):
    write_with_libotf(tmp_path / "plain", 1500)
    write_with_libotf(tmp_path / "packed", 1500, compress=True)
    assert read_all(tmp_path / "packed")["events"] == libotf.read(tmp_path / "plain", "events")


def test_libotf_reads_what_we_write(tmp_path):
    calls(tmp_path / "t.otf")
    for kind, ours in read_all(tmp_path / "t").items():
        assert ours
        assert in_order(libotf.read(tmp_path / "t", kind)) == in_order(ours)


@pytest.mark.parametrize("compress", [False, True], ids=["plain", "zlib"])
def test_any_truncation_of_libotfs_events_is_noticed(tmp_path, compress):
    write_with_libotf(tmp_path / "t", 3, compress=compress)
    path = next(tmp_path.glob("t.1.events*"))
    data = path.read_bytes()
    # libotf repeats the time 0, so a cut just there looks like the end of a whole file.
    for size in (size for size in range(len(data)) if data[:size] != b"0\n*1\nPB\n0\n*1\n"):
        path.write_bytes(data[:size])
        with pytest.raises(FileFormatError, match=re.escape(f"{path}, byte")):
            read_all(tmp_path / "t")


@pytest.mark.parametrize("seed", range(3))
def test_damage_to_libotfs_traces_raises_nothing_but_our_error(tmp_path, seed, capsys):
    write_with_libotf(tmp_path / "t", 4, long=seed == 1, compress=seed == 2)
    rng = random.Random(seed)
    paths = sorted(tmp_path.iterdir())
    statuses = set()
    for _ in range(60):
        path = rng.choice(paths)
        data = path.read_bytes()
        at = rng.randrange(len(data))
        noise = rng.choice([rng.randbytes(2), b"\n", b"f" * 20, b'"', b"*", b"0", b""])
        path.write_bytes(data[:at] + noise + data[at + rng.randrange(5) :])
        with contextlib.suppress(FileFormatError), Reader(tmp_path / "t") as reader:
            list(reader.from_snapshot(25)[1])
        trace = str(tmp_path / "t")
        action = rng.choice(
            [["print", trace], ["summary", trace]]
            + [["convert", trace, str(tmp_path / "out" / name)] for name in ("c.json", "c.otf")]
        )
        statuses.add(main(["trace", *action]))
        path.write_bytes(data)
    assert statuses == {0, 2}


@needs_otf_tools
@pytest.mark.parametrize("name", ["t.otf", "t.otf.z"])
def test_otf_tools_show_the_tests_and_values_of_the_report(tmp_path, name):
    query = [(1, None, "SELECT 1", 10, 400), (2, None, "overlaps", 300, 500)]
    results = [
        result(
            node_id,
            timeline(1000 * n, 1000 * n + 700, query, instructions=[[300, 4], [700, 6]]),
            {"instructions": 123_456 + n, "cycles": 77, "peak": 5, "task-clock": 0.1},
            worker=f"gw{n % 2}",
        )
        for n, node_id in enumerate(AWKWARD)
    ]
    results += [
        result("t.py::nested", timeline(9000, 9900), {"instructions": 500}, "outer"),
        result("t.py::nested", timeline(9100, 9300), {"instructions": 120}, "inner"),
        result("t.py::no_timeline", None, {"instructions": 9}),
    ]
    write_trace(tmp_path / name, report(*results))
    if name.endswith(".z"):
        tool("otfdecompress", *(path.name for path in tmp_path.glob("*.z")), cwd=tmp_path)
    counts = {x.key: {f.event.name: f.value for f in x.figures} for x in results}
    assert counts_by_otfprint(tmp_path / "t.otf") == counts
    profiled = counts_by_otfprofile(tmp_path / "t.otf", "instructions")
    assert {key: profiled[key] for key in counts} == {
        k: c["instructions"] for k, c in counts.items()
    }
    assert counts_by_otfprofile(tmp_path / "t.otf", "cycles (modelled)")[AWKWARD[0]] == 77
    assert len(read_all(tmp_path / "t")["events"]) > 100


@needs_otf_tools
def test_our_statistics_are_what_otfprofile_finds_in_the_events(tmp_path):
    def functions(*options):
        tool("otfprofile", "-i", "t.otf", "--csv", "--notex", *options, cwd=tmp_path)
        rows = [line.split(";") for line in (tmp_path / "result.csv").read_text().splitlines()]
        # It counts a recursive call's inclusive time again, so that column differs.
        return [row[:5] for row in rows if row[0] == "FUNCTION"]

    calls(tmp_path / "t.otf")
    assert len(functions()) == 16
    assert functions("--stat") == functions()
