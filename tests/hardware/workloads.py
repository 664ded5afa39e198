"""Work of a known size."""

import ctypes
import mmap
import os
import platform
import struct
import time
from functools import cache

#: Instructions in each turn of `spin`.
TURN = 2

_LOOPS = {
    # dec rdi; jnz back; ret
    "x86_64": bytes.fromhex("48ffcf 75fb c3"),
    # subs x0, x0, 1; b.ne back; ret
    "aarch64": struct.pack("<3I", 0xF1000400, 0x54FFFFE1, 0xD65F03C0),
}


@cache
def _loop():
    code = ctypes.CDLL(None).memfd_create(b"loop", 0)
    os.write(code, _LOOPS[platform.machine()])
    word = ctypes.c_long
    map_file = ctypes.CFUNCTYPE(*[word] * 7)(("mmap", ctypes.CDLL(None)))
    address = map_file(0, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE, code, 0)
    os.close(code)
    return ctypes.CFUNCTYPE(None, word)(address)


def spin(turns):
    _loop()(turns)


def fresh_pages(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def touch(pages):
    """One page fault for each page."""
    with fresh_pages(pages) as memory:
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1


def touch_in_kernel(pages):
    with fresh_pages(pages) as memory, open("/dev/zero", "rb", buffering=0) as zeros:
        zeros.readinto(memory)


def nap(times):
    """At least one context switch for each."""
    for _ in range(times):
        time.sleep(0.001)


def in_child(work, *arguments):
    """Do the work in a fork, and say whether it went through."""
    pid = os.fork()
    if pid == 0:
        try:
            work(*arguments)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0
