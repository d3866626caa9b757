import concurrent.futures
import threading

import pytest

from ringleader.errors import InternalError, OutOfRangeError
from ringleader.storage.filesystems import block_cache
from ringleader.storage.filesystems.block_cache import BlockCache
from tests.harness.waiting import PATIENCE, eventually


class File:
    def __init__(self, size):
        self.data, self.fetches = bytes(range(size)), []

    def __call__(self, offset, length):
        self.fetches.append((offset, length))
        return self.data[offset : offset + length]

    @property
    def offsets(self):
        return [offset for offset, _ in self.fetches]


@pytest.mark.parametrize(("block", "capacity"), [(0, 99), (16, 0), (4, 9)])
def test_what_cannot_be_cached_is_one_exact_fetch(block, capacity):
    cache, file = BlockCache(block, capacity), File(64)
    assert cache.read("f", 3, 0, file) == b""
    assert cache.read("f", 3, 10, file) == file.data[3:13]
    assert (file.fetches, cache.size) == ([(3, 10)], 0)


def test_every_read_of_a_file_with_a_short_last_block():
    cache, file = BlockCache(16, 99), File(24)
    for offset in range(24):
        for length in range(1, 40):
            assert cache.read("f", offset, length, file) == file.data[offset : offset + length]
    for offset in (24, 28):
        with pytest.raises(OutOfRangeError):
            cache.read("f", offset, 4, file)
    assert (file.fetches, cache.size, cache.misses) == ([(0, 16), (16, 16)], 24, 2)


def test_a_short_block_before_a_cached_one_is_an_error():
    cache, file = BlockCache(16, 99), File(24)
    with pytest.raises(OutOfRangeError):
        cache.read("f", 50, 1, file)
    with pytest.raises(InternalError, match="changed"):
        cache.read("f", 16, 1, file)


def test_the_least_recently_used_block_goes():
    cache, file = BlockCache(16, 32), File(64)
    for offset in (0, 0, 16, 16, 32, 32, 0, 32, 16, 0):
        cache.read("f", offset, 1, file)
    assert file.offsets == [0, 16, 32, 0, 16, 0] and cache.size == 32


def test_a_stale_block_takes_its_file_with_it():
    now, file = [0], File(64)
    cache = BlockCache(16, 99, 2, lambda: now[0])
    for now[0] in range(7):
        cache.read("f", 0, 1, file)
    assert len(file.fetches) == 3
    now[0] = 8
    cache.read("f", 16, 1, file), cache.read("g", 0, 1, file)
    now[0] = 9
    eventually(lambda: cache.size == 16, "pruning")
    assert cache.holds("g", 0, 1) and not cache.holds("f", 16, 1)
    cache.close()


def test_signatures_outlast_removing_and_flushing():
    cache, file, answers = BlockCache(16, 99), File(64), []
    for signature in (123, 123, 321):
        answers.append(cache.validate("f", signature))
        cache.read("f", 0, 1, file)
    assert (answers, len(file.fetches)) == ([True, True, False], 2)
    cache.read("g", 0, 1, file), cache.remove("f")
    assert cache.size == 16
    cache.flush()
    assert cache.size == 0 and not cache.validate("f", 123)


def test_a_forgotten_file_is_never_served_stale(monkeypatch):
    monkeypatch.setattr(block_cache, "MAX_FILES", 2)
    cache, file = BlockCache(16, 99), File(64)
    for name in "fgfh":
        cache.validate(name, 1), cache.read(name, 0, 1, file)
    assert [cache.holds(name, 0, 1) for name in "fgh"] == [True, False, True]
    assert len(cache._signatures) == 2
    cache.read("g", 0, 1, file), cache.validate("g", 2)
    assert not cache.holds("g", 0, 1)


def test_readers_of_one_block_share_a_fetch_and_other_blocks_do_not_wait():
    cache, file, both = BlockCache(16, 99), File(64), threading.Barrier(2, timeout=PATIENCE)

    def fetch(offset, length):
        both.wait()
        return file(offset, length)

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        reads = list(threads.map(lambda at: cache.read("f", at, 1, fetch), [0, 1, 2, 3, 16, 17]))
    assert b"".join(reads) == bytes([0, 1, 2, 3, 16, 17]) and sorted(file.offsets) == [0, 16]


def test_a_failed_fetch_and_a_removed_block_are_not_kept():
    cache, file = BlockCache(16, 99), File(64)
    with pytest.raises(ZeroDivisionError):
        cache.read("f", 0, 1, lambda *_: 1 / 0)
    assert not cache.holds("f", 0, 1)
    assert cache.read("f", 0, 1, lambda *span: cache.remove("f") or file(*span)) == b"\0"
    assert cache.size == 0
