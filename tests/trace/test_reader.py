import errno
import os
import random
import shutil
from collections import defaultdict
from itertools import islice
from pathlib import Path

import pytest

from pytest_perfidious.errors import FileFormatError, SettingError
from pytest_perfidious.trace import STOP, Reader, files
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.writer import write_otf
from tests.trace.making import calls, read_all


@pytest.fixture(params=["t.otf", "t.otf.z"])
def trace(request, tmp_path):
    return tmp_path / request.param


def test_handlers_get_their_kinds_and_can_stop_the_reading(trace):
    written = calls(trace)
    seen = []
    with Reader(trace) as reader:
        events = reader.events()
        count = events.read({r.Leave: seen.append, r.CounterValue: lambda _: STOP})
        assert count == [type(event) for event in written].index(r.CounterValue) + 1
        assert next(events) == written[count]
        assert events.read({r.Leave: seen.append}) == len(written) - count - 1
        assert events.read({}) == 0
        assert next(events, None) is None
    del written[count]
    assert seen == [event for event in written if isinstance(event, r.Leave)]


def test_progress_runs_from_start_to_end(trace):
    written = calls(trace, 3000)
    with Reader(trace, buffer_size=100, zbuffer_size=100) as reader:
        events = reader.events()
        by_bytes = [events.byte_progress().fraction]
        assert events.time_progress().fraction == 0
        done = 0
        while count := events.read({}, limit=500):
            done += count
            by_bytes.append(events.byte_progress().fraction)
            progress = events.time_progress()
            assert progress.current == written[done - 1].time
            assert (progress.minimum, progress.maximum) == (written[0].time, written[-1].time)
        sizes = [path.stat().st_size for path in trace.parent.glob("*.events*")]
        assert events.byte_progress().current == sum(sizes)
    assert by_bytes == sorted(by_bytes)
    assert by_bytes[0] == 0
    assert by_bytes[3] == pytest.approx(0.5, abs=0.1)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="there is no /proc")
def test_no_more_files_are_open_than_allowed(trace):
    def open_now():
        links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        return sum(link.startswith(str(trace.parent)) for link in links)

    written = calls(trace, 400, processes=20)
    with Reader(trace, max_open_files=3, buffer_size=16, zbuffer_size=16) as reader:
        seen = [(event, open_now()) for event in islice(reader.events(), 200)]
    assert [event for event, _ in seen] == written[:200]
    assert max(count for _, count in seen) == 3
    assert open_now() == 0


@pytest.mark.parametrize("buffer_size", [1, 9, 200, 100_000])
def test_a_snapshot_and_the_events_after_it_give_the_whole_state(trace, buffer_size):
    written = calls(trace)
    end = written[-1].time
    for asked, moment in [(0, 0), (end // 2 + 1, end // 2), (end * 2, end * 9 // 10)]:
        stacks, levels = defaultdict(list), {}
        for event in (event for event in written if event.time < moment):
            place = moment, event.process
            if isinstance(event, r.Enter):
                stacks[event.process].append(r.EnterSnapshot(*place, event.function, event.time))
            elif isinstance(event, r.Leave):
                stacks[event.process].pop()
            else:
                levels[event.process] = [r.CounterSnapshot(*place, event.time, 1, event.value)]
        with Reader(trace, buffer_size=buffer_size) as reader:
            state, events = reader.from_snapshot(asked)
            assert state == [s for p in (1, 2, 3) for s in stacks[p] + levels.get(p, [])]
            assert list(events) == [event for event in written if event.time >= moment]


def test_statistics_count_recursion_once(tmp_path):
    events = [r.Enter(0, 1, 1), r.Enter(2, 1, 1), r.Enter(3, 1, 2)]
    events += [r.Leave(7, 1, 0), r.Leave(8, 1, 0), r.Leave(10, 1, 0)]
    write_otf(tmp_path / "t.otf", [r.Function(0, 1, 9, "a"), r.Function(0, 2, 9, "b")], events)
    assert read_all(tmp_path / "t")["statistics"] == [
        r.FunctionSummary(10, 1, 1, calls=2, exclusive=6, inclusive=10),
        r.FunctionSummary(10, 1, 2, calls=1, exclusive=4, inclusive=4),
        r.FunctionGroupSummary(10, 1, 9, calls=3, exclusive=10, inclusive=10),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_damage_is_our_error_and_names_the_file(trace, seed):
    calls(trace, 60, processes=2)
    whole = read_all(trace)
    rng = random.Random(seed)
    paths = sorted(trace.parent.iterdir())
    noticed = 0
    for _ in range(120):
        path = rng.choice(paths)
        data = path.read_bytes()
        at = rng.randrange(len(data))
        line = data.rfind(b"\n", 0, at) + 1
        damaged = rng.choice(
            [
                data[:at],
                data[:line],
                data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
                data[:at] + rng.randbytes(rng.randint(1, 9)) + data[at:],
                data[:at] + data[at + rng.randint(1, 30) :],
                data + data[line:],
            ]
        )
        path.write_bytes(damaged)
        try:
            # Padding in a compressed file can change and mean the same.
            assert read_all(trace, buffer_size=rng.choice([5, 64, 9999])) == whole
            assert path.suffix == ".z"
        except FileFormatError as error:
            assert str(error).startswith(f"{path}, byte ")
            noticed += 1
        path.write_bytes(data)
    assert noticed > 110


def test_the_place_of_damage_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 1000)
    calls(tmp_path / "t.otf", 1000, processes=1)
    path = tmp_path / "t.1.events"
    data = path.read_bytes()
    at = data.index(b"\nE", 2100) + 1
    path.write_bytes(data[:at] + b"E9" + data[at + 2 :])
    with pytest.raises(FileFormatError, match="byte 2000: damaged between here and byte 3000"):
        read_all(tmp_path / "t")
    path.write_bytes(data[:at] + b"E?" + data[at + 2 :])
    with Reader(tmp_path / "t") as reader:
        events = reader.events()
        for _ in range(2):
            with pytest.raises(FileFormatError, match=rf"byte {at}: a malformed Enter .*'E\?'"):
                list(events)


def test_missing_files_are_named(trace):
    with pytest.raises(FileNotFoundError) as raised:
        Reader(trace)
    assert raised.value.errno == errno.ENOENT
    calls(trace)
    next(trace.parent.glob("t.2.events*")).unlink()
    with pytest.raises(FileFormatError, match=r"t\.2\.events is missing"):
        read_all(trace)


def test_an_endless_line_is_refused(tmp_path):
    (tmp_path / "t.otf").write_text("1:1\n")
    (tmp_path / "t.0.def").write_bytes(b"D" * (files.MAX_LINE + 1))
    with pytest.raises(FileFormatError, match="longer than 16 MiB"):
        Reader(tmp_path / "t")


@pytest.mark.parametrize("option", ["buffer_size", "zbuffer_size", "max_open_files"])
def test_sizes_must_be_positive(tmp_path, option):
    with pytest.raises(SettingError):
        Reader(tmp_path / "t", **{option: 0})


def test_a_trace_can_be_renamed(tmp_path):
    written = calls(tmp_path / "t.otf")
    for path in list(tmp_path.iterdir()):
        shutil.move(path, tmp_path / f"v1.2{path.name[1:]}")
    assert read_all(tmp_path / "v1.2.otf")["events"] == written


def test_a_new_trace_replaces_the_old_one_only_when_it_is_whole(tmp_path):
    def interrupted():
        yield r.Enter(0, 1, 1)
        raise KeyboardInterrupt

    (tmp_path / "t.1.notes").touch()
    written = calls(tmp_path / "t.otf", processes=4)
    with pytest.raises(KeyboardInterrupt):
        write_otf(tmp_path / "t.otf", [], interrupted())
    assert read_all(tmp_path / "t")["events"] == written
    calls(tmp_path / "t.otf.z", processes=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        *("t.0.def.z", "t.1.events.z", "t.1.notes", "t.1.snaps.z", "t.1.stats.z", "t.otf")
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_typed_trace_may_mix_the_formats_and_have_empty_lines(tmp_path, newline):
    lines = ["5", "*1", "COUNTER 1 VALUE a", "", "CNT1Vb", "COUNTER 1 VALUE c", "ENTER 2 ", ""]
    for part, text in [("otf", "1:1\n"), ("0.def", "DTR1\n"), ("1.events", "\n".join(lines))]:
        (tmp_path / f"t.{part}").write_text(text, newline=newline)
    values = [r.CounterValue(5, 1, 1, value) for value in (10, 11, 12)]
    assert read_all(tmp_path / "t")["events"] == [*values, r.Enter(5, 1, 2)]
