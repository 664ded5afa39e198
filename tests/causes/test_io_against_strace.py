import json
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from tests.causes import io_workloads

READS = {"read", "readv", "pread64", "preadv", "preadv2", "recvfrom", "recvmsg"}
WRITES = {"write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg"}
#: The direction of each of the two descriptors.
COPIES = {"sendfile": ("write", "read"), "copy_file_range": ("read", "write")}


def whole_calls(log):
    """strace splits a call in two when another thread's comes between."""
    unfinished = {}
    for line in log.splitlines():
        thread, text = line.split(maxsplit=1)
        if text.endswith("<unfinished ...>"):
            unfinished[thread] = text
        else:
            yield unfinished.pop(thread, "") + text


def transfers_by_workload(log, folder):
    workloads = defaultdict(Counter)
    workload = None
    for text in whole_calls(log):
        call = text.partition("(")[0]
        if mark := re.search(r'"/mark/(\w+)"', text):
            workload = mark[1]
        elif size := re.search(r"\) += (\d+)$", text):
            kinds = COPIES.get(call) or ["read"] * (call in READS) + ["write"] * (call in WRITES)
            for kind, path in zip(kinds, re.findall(r"\d+<([^>]*)>", text), strict=False):
                name = "<socket>" if path.startswith("socket:") else path.removeprefix(f"{folder}/")
                workloads[workload][name, kind, "calls"] += 1
                workloads[workload][name, kind, "bytes"] += int(size[1])
    return workloads


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    if subprocess.run(["strace", "true"], capture_output=True).returncode:
        pytest.skip("ptrace is not allowed here")
    folder = tmp_path_factory.mktemp("strace").resolve()
    command = ["strace", "-f", "-y", "-s0", "-o", "log", sys.executable, io_workloads.__file__]
    output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output), transfers_by_workload((folder / "log").read_text(), folder)


@pytest.mark.parametrize("workload", [workload.__name__ for workload in io_workloads.WORKLOADS])
def test_calls_and_bytes_of_each_file_equal_straces(both, workload):
    ours, theirs = both[0][workload], both[1][workload]

    def is_the_workloads(name):
        return name == "<socket>" or not name.startswith(("/", "<", "~"))

    counted = Counter(
        {
            (name, kind, figure): file[kind][figure]
            for name, file in ours.items()
            for kind in ("read", "write")
            for figure in ("calls", "bytes")
            if is_the_workloads(name)
        }
    )
    expected = Counter({key: n for key, n in theirs.items() if is_the_workloads(key[0])})
    assert expected
    assert counted == expected
    if workload != "database":  # The loader's reads of SQLite's library have no hook.
        assert "<unattributed>" not in ours
