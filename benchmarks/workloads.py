"""Workloads for benchmarks/engine.py. Each function prepares its data and returns the work.

`size` is 1 for some tens of milliseconds. The engine is tuned on TUNING alone: do not profile
HELD_OUT, which shows whether the gains carry over.
"""

import ast
import asyncio
import bz2
import csv
import decimal
import difflib
import fractions
import hashlib
import heapq
import io
import json
import lzma
import pickle
import random
import re
import sqlite3
import textwrap
import tokenize
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy

Work = Callable[[], object]
SOURCE = Path(textwrap.__file__).read_text(encoding="utf-8")


def _times(count: float, work: Work) -> Work:
    return lambda: [work() and None for _ in range(max(1, round(count)))]


def _words(count: int) -> list[str]:
    return random.Random(1).choices(re.findall(r"[a-z]+", SOURCE), k=count)


def _records(count: int) -> list[dict[str, object]]:
    return [{"id": n, "name": w, "tags": [w, n / 7, None]} for n, w in enumerate(_words(count))]


def arithmetic(size: float) -> Work:
    def work() -> int:
        total = 0
        for n in range(20_000):
            total += n * n % 7 if n & 1 else n >> 2
        return total

    return _times(10 * size, work)


def calls(size: float) -> Work:
    def fibonacci(n: int) -> int:
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    return _times(10 * size, lambda: fibonacci(20))


def objects(size: float) -> Work:
    @dataclass
    class Point:
        x: float
        y: float

        def __add__(self, other: "Point") -> "Point":
            return Point(self.x + other.x, self.y + other.y)

    return _times(10 * size, lambda: sum((Point(n, -n) for n in range(3000)), Point(0, 0)))


def dictionaries(size: float) -> Work:
    words = _words(10_000)
    return _times(8 * size, lambda: {f"{w}{n % 99}": w.upper() for n, w in enumerate(words)})


def sorting(size: float) -> Work:
    words = _words(20_000)
    return _times(6 * size, lambda: sorted(words))


def json_(size: float) -> Work:
    records = _records(1000)
    return _times(8 * size, lambda: json.loads(json.dumps(records)))


def re_(size: float) -> Work:
    pattern = re.compile(r"(\w+)\s*=\s*(\w+)|\b[a-z]+ing\b")
    return _times(10 * size, lambda: pattern.findall(SOURCE))


def sqlite3_(size: float) -> Work:
    rows = list(enumerate(_words(3000)))

    def work() -> None:
        database = sqlite3.connect(":memory:")
        database.execute("create table t (n integer primary key, word text)")
        database.executemany("insert into t values (?, ?)", rows)
        database.execute("select word, sum(n) from t group by word order by 2").fetchall()
        database.close()

    return _times(5 * size, work)


def zlib_(size: float) -> Work:
    data = " ".join(_words(15_000)).encode()
    return _times(4 * size, lambda: zlib.decompress(zlib.compress(data)))


def asyncio_(size: float) -> Work:
    async def step() -> None:
        for _ in range(10):
            await asyncio.sleep(0)

    async def main() -> None:
        await asyncio.gather(*(step() for _ in range(100)))

    return _times(5 * size, lambda: asyncio.run(main()))


def numpy_(size: float) -> Work:
    values = numpy.random.default_rng(1).random(50_000)
    return _times(
        20 * size, lambda: (numpy.sort(values) * values + numpy.sqrt(values)).cumsum()[-1]
    )


def compiling(size: float) -> Work:
    return _times(6 * size, lambda: compile(SOURCE, "source", "exec"))


def pickling(size: float) -> Work:
    records = _records(1000)
    return _times(20 * size, lambda: pickle.loads(pickle.dumps(records)))


def decimals(size: float) -> Work:
    return _times(8 * size, lambda: sum(decimal.Decimal(n).sqrt() for n in range(500)))


def rationals(size: float) -> Work:
    return _times(10 * size, lambda: sum(fractions.Fraction(1, n) for n in range(1, 800)))


def diffing(size: float) -> Work:
    words = _words(1500)
    return _times(6 * size, lambda: difflib.SequenceMatcher(None, words, words[::-1]).ratio())


def xml(size: float) -> Work:
    text = "<a>" + "".join(f'<b c="{word}">{word}</b>' for word in _words(2000)) + "</a>"
    return _times(4 * size, lambda: ElementTree.tostring(ElementTree.fromstring(text)))


def tables(size: float) -> Work:
    text = "".join(f'{n},"{word}",{n / 3}\n' for n, word in enumerate(_words(3000)))
    return _times(
        6 * size, lambda: csv.writer(io.StringIO()).writerows(csv.reader(io.StringIO(text)))
    )


def compressing(size: float) -> Work:
    data = SOURCE.encode()
    return _times(3 * size, lambda: (bz2.compress(data), lzma.compress(data, preset=1)))


def hashing(size: float) -> Work:
    words = [word.encode() * 20 for word in _words(2000)]
    return _times(6 * size, lambda: [hashlib.sha512(word).digest() for word in words])


def heaps(size: float) -> Work:
    pairs = [(word, n) for n, word in enumerate(_words(5000))]
    return _times(4 * size, lambda: heapq.nsmallest(2000, pairs))


def syntax(size: float) -> Work:
    def work() -> None:
        list(tokenize.generate_tokens(io.StringIO(SOURCE).readline))
        ast.unparse(ast.parse(SOURCE))

    return _times(2 * size, work)


def matrices(size: float) -> Work:
    matrix = numpy.random.default_rng(1).random((100, 100))
    return _times(50 * size, lambda: numpy.linalg.solve(matrix @ matrix.T, matrix)[0, 0])


TUNING = (
    *(arithmetic, calls, objects, dictionaries, sorting, json_),
    *(re_, sqlite3_, zlib_, asyncio_, numpy_, compiling),
)
HELD_OUT = (
    *(pickling, decimals, rationals, diffing, xml, tables),
    *(compressing, hashing, heaps, syntax, matrices),
)
