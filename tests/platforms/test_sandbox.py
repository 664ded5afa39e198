"""The main job under a seccomp filter like a container's."""

import platform

from tests.projects import SPIN

# perf_event_open and personality, in each architecture's numbering.
REFUSED = {"x86_64": (298, 135), "aarch64": (241, 92)}

SANDBOX = """
import ctypes, errno, os, struct, sys

LOAD_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x00050000 | errno.EPERM
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2

rules = [(LOAD_NUMBER, 0, 0, 0)]
for number in NUMBERS:
    rules += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, FAIL)]
rules.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = struct.pack("HP", len(rules), ctypes.addressof(code))
libc = ctypes.CDLL(None, use_errno=True)
one, zero = ctypes.c_ulong(1), ctypes.c_ulong(0)
assert libc.prctl(NO_NEW_PRIVILEGES, one, zero, zero, zero) == 0
assert libc.prctl(SET_SECCOMP, ctypes.c_ulong(FILTER), program) == 0
assert libc.personality(0xFFFFFFFF) == -1 and ctypes.get_errno() == errno.EPERM
os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])
"""


def test_main_job_works_without_perf_event_open_or_personality(project):
    def run(*options):
        return project.run("--perf-events=instructions,cycles", *options, program=["sandbox.py"])

    project.write("sandbox.py", SANDBOX.replace("NUMBERS", repr(REFUSED[platform.machine()])))
    project.write("test_a.py", SPIN, "def test_a(perf): perf(spin, 50_000)\n")
    refused = run("--perf-engine=hardware")
    assert refused.status == 4 and "seccomp" in refused
    assert run("--perf-save").report["environment"]["engine"] == "emulated"
    assert run().statuses == {"test_a": "ok"}
    project.edit("test_a.py", "50_000", "51_000")
    assert run().statuses == {"test_a": "regressed"}
