"""Change `number % 4` to `number % 2`: the total is the same, but two cores' counts double."""

import zlib

import pytest

BLOCKS = [b"block %d " % number * 10_000 for number in range(16)]


@pytest.mark.counters("pool.bytes", *(f"pool.bytes.core{core}" for core in range(4)))
def test_blocks_are_shared_out(submit):
    futures = [submit(number % 4, block) for number, block in enumerate(BLOCKS)]
    assert [zlib.decompress(future.result()) for future in futures] == BLOCKS
