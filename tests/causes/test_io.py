import contextlib
import ctypes
import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from pathlib import Path

import pytest

from pytest_perfidious.causes import BUCKETS, IoStatistics, check
from pytest_perfidious.counters.io import IoSource
from pytest_perfidious.errors import CounterIOError

NOT_ONLY_OURS = ("<pipe>", "<unattributed>")

needs_kernel_totals = pytest.mark.skipif(
    not os.path.exists("/proc/self/io"), reason="this kernel has no /proc/self/io"
)


@pytest.fixture
def source(tmp_path, monkeypatch):
    (tmp_path / "root").mkdir()
    monkeypatch.chdir(tmp_path / "root")
    source = IoSource()
    source.name_folders(root=tmp_path / "root", temporary=tmp_path)
    source.prepare(source.events())
    return source


@pytest.fixture
def counter(source):
    with contextlib.closing(source.open(source.events())) as counter:
        yield counter


@contextlib.contextmanager
def enabled(counter):
    counter.enable()
    yield
    counter.disable()


def files(counter):
    """Under xdist, another thread reads a pipe, and its first read is older than the hooks."""
    found = counter.read().details["io"]
    return IoStatistics({name: found[name] for name in found if name not in NOT_ONLY_OURS})


def unattributed(counter):
    return IoStatistics(counter.read().details["io"])["<unattributed>"]


def test_nothing_is_counted_for_nothing(counter):
    with enabled(counter):
        pass
    Path("while-disabled").write_bytes(b"x")
    assert not files(counter)


def test_sizes_fall_in_buckets_with_inclusive_bounds(counter):
    with enabled(counter), open("f", "wb", buffering=0) as file:
        for size in (0, 2, 1024, 1025, 8192, 8193, 2**20, 2**20 + 1):
            file.write(bytes(size))
    write = files(counter)["f"].write
    buckets = {label: n for label, n in zip(BUCKETS, write.histogram, strict=True) if n}
    assert buckets == {"1 KiB": 3, "8 KiB": 2, "32 KiB": 1, "1 MiB": 1, "10 MiB": 1}
    assert (write.calls, write.smallest, write.largest) == (8, 2, 2**20 + 1)
    assert 0 < write.slowest_nanoseconds < write.nanoseconds


def test_events_are_the_totals_of_the_files(counter):
    with enabled(counter):
        Path("a").write_bytes(b"123")
        Path("a").read_bytes()
        os.path.exists("absent")
    reading = counter.read()
    check(json.loads(json.dumps(reading.details)), "details")
    total = IoStatistics(reading.details["io"]).total
    assert reading.values == {
        "io-reads": total.read.calls,
        "io-writes": total.write.calls,
        "io-read-bytes": total.read.bytes,
        "io-write-bytes": total.write.bytes,
        "io-other": total.other.calls,
        "io-errors": total.errors.calls,
    }
    assert files(counter).total.read.bytes == files(counter).total.write.bytes == 3


def test_a_reused_number_is_a_new_descriptor(counter):
    with enabled(counter):
        for name, size in (("a", 1), ("b", 2), ("a", 3)):
            number = os.open(name, os.O_WRONLY | os.O_CREAT)
            os.write(number, bytes(size))
            os.close(number)
    a, b = files(counter)["a"], files(counter)["b"]
    assert [(d.number, d.write.bytes, d.other.calls) for d in a.descriptors] == [
        (number, 1, 2),
        (number, 3, 2),
    ]
    assert (a.opens, a.write.bytes, b.write.bytes) == (2, 4, 2)


def test_a_number_reused_while_disabled_or_by_dup2_gets_its_new_name(counter):
    with open("a", "wb", buffering=0) as file, enabled(counter):
        file.write(b"1")
    with open("b", "wb", buffering=0) as file, open("c", "wb") as other, enabled(counter):
        file.write(b"22")
        os.dup2(other.fileno(), file.fileno())
        file.write(b"333")
    assert {name: file.write.bytes for name, file in files(counter).items()} == {
        "a": 1,
        "b": 2,
        "c": 3,
    }


def test_many_opens_are_all_counted_but_not_all_listed(counter):
    with enabled(counter):
        for _ in range(250):
            Path("a").write_bytes(b"x")
    file = files(counter)["a"]
    assert (file.opens, file.write.calls, len(file.descriptors)) == (250, 250, 100)


def test_failures_count_under_their_file_and_keep_their_errno(counter):
    number = os.open("a", os.O_WRONLY | os.O_CREAT)
    with enabled(counter):
        with pytest.raises(FileNotFoundError):
            os.open("folder/../absent", os.O_RDONLY)
        with pytest.raises(OSError) as failure:
            os.read(number, 1)
    os.close(number)
    assert failure.value.errno == errno.EBADF
    assert {n: (f.errors.calls, f.read.calls) for n, f in files(counter).items()} == {
        "absent": (1, 0),
        "a": (1, 0),
    }


def test_the_file_system_is_named(counter):
    with enabled(counter):
        Path("/proc/self/status").read_bytes()
    assert files(counter)["/proc/*/status"].filesystem == "proc"


def test_temporary_names_are_stable(counter, tmp_path):
    with enabled(counter):
        for _ in range(2):
            folder = tempfile.mkdtemp(prefix="job_", suffix="x", dir=tmp_path)
            Path(folder, f"{uuid.uuid4()}.json").write_bytes(b"x")
            with tempfile.NamedTemporaryFile(dir=".", prefix="report") as file:
                file.write(b"x")
    assert list(files(counter)) == ["<tmp>/job_*x", "<tmp>/job_*x/*.json", "report*"]


def test_a_name_that_is_not_text_survives(counter):
    name = os.fsdecode(b"caf\xe9 <b>\n")
    with enabled(counter):
        Path(name).write_bytes(b"x")
    assert files(counter)[name].write.calls == 1


def test_captured_output_is_named_for_its_stream(counter, capfd):
    with enabled(counter):
        sys.stdout.write("12")
        os.write(2, b"345")
    written = {name: file.write.bytes for name, file in files(counter).items()}
    assert written == {"<stdout>": 2, "<stderr>": 3}


def test_a_thread_that_was_already_waiting_is_counted(counter):
    os.mkfifo("fifo")
    number = os.open("fifo", os.O_RDWR)
    reader = threading.Thread(target=os.read, args=(number, 10))
    reader.start()
    with enabled(counter):
        os.write(number, b"1234")
        reader.join()
    os.close(number)
    assert files(counter)["fifo"].read.bytes == 4


def test_a_write_from_a_signal_handler_is_counted(counter):
    os.mkfifo("fifo")
    number = os.open("fifo", os.O_RDWR | os.O_NONBLOCK)
    handler, wakeup = signal.signal(signal.SIGUSR1, lambda *_: None), signal.set_wakeup_fd(number)
    with enabled(counter):
        signal.raise_signal(signal.SIGUSR1)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGUSR1, handler)
    os.close(number)
    assert files(counter)["fifo"].write.calls == 1


@needs_kernel_totals
def test_what_goes_past_the_hooks_is_shown_as_unattributed(counter):
    write = ctypes.CDLL(None).write
    with open("a", "wb", buffering=0) as file, enabled(counter):
        file.write(b"seen")
        for _ in range(3):
            write(file.fileno(), b"unseen", 6)
    missed = unattributed(counter)
    assert (missed.write.calls, missed.write.bytes) == (3, 18)


@needs_kernel_totals
def test_a_child_process_is_shown_as_unattributed(counter):
    with enabled(counter):
        subprocess.run(["sh", "-c", "printf 12345 > out"], check=True)
    assert unattributed(counter).write.bytes == 5


def test_counters_are_independent_and_can_be_read_while_enabled(source, counter):
    with contextlib.closing(source.open(source.events())) as inner, enabled(counter):
        Path("outer").write_bytes(b"x")
        with enabled(inner):
            Path("both").write_bytes(b"x")
            assert list(files(inner)) == list(files(inner)) == ["both"]
        inner.reset()
        assert not files(inner)
    assert list(files(counter)) == ["both", "outer"]


def test_misuse_is_refused(source):
    with contextlib.ExitStack() as stack, pytest.raises(CounterIOError, match="eight"):
        for _ in range(9):
            counter = stack.enter_context(contextlib.closing(source.open(source.events())))
    counter.close()
    with pytest.raises(CounterIOError, match="closed"):
        counter.enable()
