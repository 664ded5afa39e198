"""A trace's files as bytes: their names, compression, checksums, and a cap on open files."""

from __future__ import annotations

import math
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pytest_perfidious.errors import FileFormatError

MASTER = "otf"
#: Bytes to a checksum, before compression.
BLOCK = 256 * 1024
MAX_LINE = 16 * 1024 * 1024
#: libotf never finishes a zlib stream: it ends on the empty block that a flush writes.
_FLUSHED = b"\x00\x00\xff\xff"
_SEAL = re.compile(r"checksums of (\S+): (\d{1,20}) bytes,((?: [0-9a-f]{8})*)")


def stub_of(path: str | os.PathLike[str]) -> str:
    """What the names of a trace's files start with."""
    return re.sub(r"\.otf(\.z)?$", "", os.fspath(path))


def part_name(stream: int, file: str) -> str:
    return f"{stream:x}.{file}"


@dataclass
class Seal:
    """A file's size and checksums. OTF has none, so ours are comments in the definitions."""

    size: int
    checksums: list[int]

    def add(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            if not (used := self.size % BLOCK):
                self.checksums.append(0)
            piece, view = view[: BLOCK - used], view[BLOCK - used :]
            self.checksums[-1] = zlib.crc32(piece, self.checksums[-1])
            self.size += len(piece)

    def comment(self, part: str) -> str:
        checksums = "".join(f" {checksum:08x}" for checksum in self.checksums)
        return f"checksums of {part}: {self.size} bytes,{checksums}"

    @staticmethod
    def from_comment(text: str) -> tuple[str, Seal] | None:
        if not (found := _SEAL.fullmatch(text)):
            return None
        seal = Seal(int(found[2]), [int(word, 16) for word in found[3].split()])
        return (found[1], seal) if len(seal.checksums) == math.ceil(seal.size / BLOCK) else None


class FilePool:
    """Keeps at most `limit` files open, closing the one that was read longest ago."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: dict[Path, BinaryIO] = {}

    def read(self, path: Path, offset: int, size: int) -> bytes:
        file = self._open.pop(path, None)
        if file is None and len(self._open) >= self._limit:
            self._open.pop(next(iter(self._open))).close()
        file = self._open[path] = file or path.open("rb")
        file.seek(offset)
        data = file.read(size)
        if not data:
            self._open.pop(path).close()
        return data

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class Input:
    """One pass over one file."""

    def __init__(
        self, path: Path, pool: FilePool, buffer_size: int, zbuffer_size: int, seal: Seal | None
    ) -> None:
        self.path = path
        self.size = path.stat().st_size
        #: Bytes taken from the disk.
        self.consumed = 0
        self._compressed = path.suffix == ".z"
        self._pool = pool
        self._buffer_size = buffer_size
        self._zbuffer_size = zbuffer_size
        self._seal = seal

    def error(self, offset: int, problem: str) -> FileFormatError:
        after = " after decompression" if self._compressed else ""
        return FileFormatError(f"{self.path}, byte {offset}{after}: {problem}")

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """Runs of whole lines, each with its offset."""
        offset, partial = 0, bytearray()
        pieces = self._inflated() if self._compressed else self._raw(self._buffer_size)
        for piece in self._verified(pieces, self._seal) if self._seal else pieces:
            if end := piece.rfind(b"\n") + 1:
                chunk = bytes(partial) + piece[:end]
                yield offset, chunk
                offset += len(chunk)
                partial.clear()
            partial += piece[end:]
            if len(partial) > MAX_LINE:
                raise self.error(offset, f"a line is longer than {MAX_LINE >> 20} MiB")
        if partial:
            raise self.error(offset, "truncated in the middle of a line")

    def _raw(self, size: int) -> Iterator[bytes]:
        while data := self._pool.read(self.path, self.consumed, size):
            self.consumed += len(data)
            yield data

    def _inflated(self) -> Iterator[bytes]:
        inflater = zlib.decompressobj()
        offset, ending = 0, b""
        for data in self._raw(self._zbuffer_size):
            ending = (ending + data[-len(_FLUSHED) :])[-len(_FLUSHED) :]
            while True:
                try:
                    piece = inflater.decompress(data, self._buffer_size)
                except zlib.error as error:
                    raise self.error(offset, f"cannot be decompressed ({error})") from None
                if inflater.unused_data:
                    raise self.error(offset, "data follows the end of the compressed stream")
                data = inflater.unconsumed_tail
                if not piece and not data:
                    break
                offset += len(piece)
                yield piece
        if not inflater.eof and ending != _FLUSHED:
            raise self.error(offset, "the compressed stream is truncated")

    def _verified(self, pieces: Iterator[bytes], expected: Seal) -> Iterator[bytes]:
        seen = Seal(0, [])
        for piece in pieces:
            checked = seen.size // BLOCK
            seen.add(piece)
            if seen.size > expected.size:
                raise self.error(expected.size, "the file is longer than when it was written")
            whole = len(seen.checksums) if seen.size == expected.size else seen.size // BLOCK
            # The lines come first, since a malformed one tells the exact place.
            yield piece
            for block in range(checked, whole):
                if seen.checksums[block] != expected.checksums[block]:
                    last = min((block + 1) * BLOCK, seen.size)
                    raise self.error(block * BLOCK, f"damaged between here and byte {last}")
        if seen.size < expected.size:
            raise self.error(seen.size, f"truncated: {expected.size} bytes were written")


class Output:
    """Appends to one file, holding it open only while it writes."""

    #: libotf finds a compressed file's last time by inflating from a flush point near its end.
    _FLUSH_EVERY = 64 * 1024

    def __init__(self, path: Path, compress: bool) -> None:
        self._path = path.with_name(f"{path.name}.z") if compress else path
        self._deflater = zlib.compressobj() if compress else None
        self._pending: list[str] = []
        self._pending_size = 0
        self.seal = Seal(0, [])

    def write(self, text: str) -> None:
        self._pending.append(text)
        self._pending_size += len(text)
        if self._pending_size >= self._FLUSH_EVERY:
            self.flush()

    def flush(self) -> None:
        data = "".join(self._pending).encode()
        self._pending, self._pending_size = [], 0
        self.seal.add(data)
        if self._deflater:
            data = self._deflater.compress(data) + self._deflater.flush(zlib.Z_FULL_FLUSH)
        with self._path.open("ab") as file:
            file.write(data)
