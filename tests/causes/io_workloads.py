"""Run as a program, under strace: does each workload between two marks and prints its I/O."""

import ctypes
import json
import os
import shutil
import socket
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

from pytest_perfidious.counters.io import IoSource


def plain_files():
    descriptor = os.open("plain", os.O_RDWR | os.O_CREAT)
    for size in (1, 1024, 1025, 70_000):
        os.write(descriptor, bytes(size))
    os.writev(descriptor, [b"ab", b"cde"])
    os.pwrite(descriptor, b"xyz", 9)
    os.pread(descriptor, 100, 0)
    os.preadv(descriptor, [bytearray(7), bytearray(9)], 3)
    os.lseek(descriptor, 0, os.SEEK_SET)
    while os.read(descriptor, 30_000):
        pass
    os.close(descriptor)


def buffered_text():
    with open("text", "w", encoding="utf-8") as file:
        file.writelines(f"line {number} é\n" for number in range(30_000))
    with open("text", encoding="utf-8") as file:
        sum(1 for _ in file)


def database():
    import sqlite3  # Its library is loaded only now, with the counter enabled.

    for _ in range(2):
        with closing(sqlite3.connect("a.db")) as connection, connection:
            connection.execute("create table if not exists t (x)")
            connection.executemany("insert into t values (?)", [("x" * 99,)] * 500)
            connection.execute("select count(*) from t").fetchall()


def copyfile():
    Path("original").write_bytes(bytes(3_000_000))
    shutil.copyfile("original", "copy")


def socket_pair():
    left, right = socket.socketpair()
    with left, right:
        for size in (1, 500, 9000):
            left.sendall(bytes(size))
            right.recv(10_000)
        right.sendmsg([b"ab", b"c"])
        left.recvmsg(10)


def threads():
    def write(name):
        with open(name, "wb", buffering=0) as file:
            for _ in range(200):
                file.write(b"xy")

    workers = [threading.Thread(target=write, args=(f"t{n % 2}",)) for n in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def stdio():
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fopen(b"stream", b"w+"))
    for _ in range(3000):
        libc.fputs(b"hello\n", stream)
    libc.rewind(stream)
    libc.fread(ctypes.create_string_buffer(20_000), 1, 20_000, stream)
    libc.fclose(stream)


WORKLOADS = [plain_files, buffered_text, database, copyfile, socket_pair, threads, stdio]


def mark(name):
    with suppress(OSError):
        os.readlink(f"/mark/{name}")


if __name__ == "__main__":
    source = IoSource()
    counter = source.open(source.events())
    results = {}
    for workload in WORKLOADS:
        counter.reset()
        mark(workload.__name__)
        counter.enable()
        workload()
        counter.disable()
        results[workload.__name__] = counter.read().details["io"]
    mark("end")
    json.dump(results, sys.stdout)
