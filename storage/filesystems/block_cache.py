"""An in-memory LRU cache of remote files' blocks."""

import collections
import dataclasses
import threading
import time
from collections.abc import Callable, Hashable
from typing import TypeAlias

from ringleader.core.errors import InternalError, OutOfRangeError

# Given an offset and a length, returns those bytes, or fewer at the end of the file.
Fetch: TypeAlias = Callable[[int, int], bytes]

MAX_FILES = 1 << 16
_PRUNING_SECONDS = 1.0


@dataclasses.dataclass(eq=False)
class _CacheBlock:
    # Held during the fetch, so that other readers wait instead of fetching too.
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    data: bytes | None = None
    fetched_at: float = 0.0


class BlockCache:
    """Holds up to `capacity` bytes of up to MAX_FILES files, and drops the least recently used.

    A file is dropped once any of its blocks is `staleness` seconds old. 0 means never.
    """

    def __init__(
        self,
        block_size: int,
        capacity: int,
        staleness: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.block_size, self.capacity, self.staleness = block_size, capacity, staleness
        self.size = self.hits = self.misses = 0
        self._clock = clock
        self._lock = threading.Lock()
        self._files: dict[Hashable, dict[int, _CacheBlock]] = {}
        # The size of each block that has come, least recently used first.
        self._recent = collections.OrderedDict[tuple[Hashable, int], int]()
        self._signatures = collections.OrderedDict[Hashable, Hashable]()
        self._pruner: threading.Thread | None = None
        self._closed = threading.Event()

    def takes(self, length: int) -> bool:
        """Whether a read of this length goes through the cache."""
        return 0 < length <= self.capacity and self.block_size > 0

    def holds(self, file: Hashable, offset: int, length: int) -> bool:
        """Whether every block of a read is here."""
        blocks = self._files.get(file, {})
        return self.takes(length) and all(
            blocks.get(start, _CacheBlock()).data is not None
            for start in self._starts(offset, length)
        )

    def read(self, file: Hashable, offset: int, length: int, fetch: Fetch) -> bytes:
        """Return bytes, or fewer at the end of the file. Starting past it is OutOfRangeError."""
        if not self.takes(length):
            return fetch(offset, length) if length else b""
        parts = []
        for start in self._starts(offset, length):
            data = self._block(file, start, fetch)
            if offset >= start + len(data):
                raise OutOfRangeError(f"byte {offset:,} is past the end of the file")
            parts.append(data[max(offset - start, 0) : offset + length - start])
            if len(data) < self.block_size:
                break
        return b"".join(parts)

    def validate(self, file: Hashable, signature: Hashable) -> bool:
        """Return whether a file is as it was last seen. If not, its blocks are dropped."""
        with self._lock:
            is_known = file in self._signatures
            unchanged = self._signatures.pop(file, signature) == signature
            self._signatures[file] = signature
            # A read may have cached blocks just after their signature was forgotten.
            if not (is_known and unchanged):
                self._drop(file)
            if len(self._signatures) > MAX_FILES:
                self._drop(self._signatures.popitem(last=False)[0])
            return unchanged

    def remove(self, file: Hashable) -> None:
        """Drop one file's blocks."""
        with self._lock:
            self._drop(file)

    def flush(self) -> None:
        """Drop every block."""
        with self._lock:
            for file in list(self._files):
                self._drop(file)

    def close(self) -> None:
        """Drop everything, and end the thread that prunes."""
        self._closed.set()
        if pruner := self._pruner:
            pruner.join()
        self.flush()

    def _starts(self, offset: int, length: int) -> range:
        return range(offset - offset % self.block_size, offset + length, self.block_size)

    def _block(self, file: Hashable, start: int, fetch: Fetch) -> bytes:
        with self._lock:
            if (known := self._files.get(file, {}).get(start)) and self._is_stale(known):
                self._drop(file)
            block = self._files.setdefault(file, {}).setdefault(start, _CacheBlock())
        with block.lock:
            missed = block.data is None
            data = fetch(start, self.block_size) if block.data is None else block.data
            with self._lock:
                self.hits, self.misses = self.hits + (not missed), self.misses + missed
                if missed:
                    block.data, block.fetched_at = data, self._clock()
                # A block that was dropped during its fetch must not be put back.
                if self._files.get(file, {}).get(start) is block:
                    self._keep(file, start, len(data))
        return data

    def _keep(self, file: Hashable, start: int, size: int) -> None:
        self.size += size - self._recent.pop((file, start), 0)
        self._recent[file, start] = size
        ends_early = size < self.block_size and any(
            later > start and block.data is not None for later, block in self._files[file].items()
        )
        while self.size > self.capacity:
            self._evict(*next(iter(self._recent)))
        if self.staleness and self._pruner is None:
            self._pruner = threading.Thread(
                target=self._keep_pruning, name="ringleader-cache", daemon=True
            )
            self._pruner.start()
        if ends_early:
            raise InternalError("a file ends before one of its cached blocks: it has changed")

    def _keep_pruning(self) -> None:
        while not self._closed.wait(_PRUNING_SECONDS):
            with self._lock:
                for file, blocks in list(self._files.items()):
                    if any(map(self._is_stale, blocks.values())):
                        self._drop(file)
                if not self._recent:
                    self._pruner = None
                    return

    def _is_stale(self, block: _CacheBlock) -> bool:
        age = self._clock() - block.fetched_at
        return block.data is not None and 0 < self.staleness < age

    def _evict(self, file: Hashable, start: int) -> None:
        del self._files[file][start]
        self.size -= self._recent.pop((file, start), 0)
        if not self._files[file]:
            del self._files[file]

    def _drop(self, file: Hashable) -> None:
        for start in list(self._files.get(file, ())):
            self._evict(file, start)
