"""Page-locked host memory, which a GPU can copy to and from while the host goes on.

Allocating and freeing it is slow and may wait for the GPU, so it is reused. CuPy's own pool would
round up to a power of two, and keep everything for good.
"""

import threading
import weakref
from typing import Any

import numpy as np

from ringleader.core import cuda
from ringleader.core.dtypes import Array

MAX_IDLE_BYTES = 2 << 30
_PAGE_BYTES = 4096
_PORTABLE = 1  # cudaHostAllocPortable: every GPU may use it.


class Pool:
    """Keeps up to `max_idle_bytes` for reuse, in the sizes that were used last."""

    def __init__(self, max_idle_bytes: int = MAX_IDLE_BYTES) -> None:
        self.idle_bytes, self._max_idle_bytes = 0, max_idle_bytes
        self._idle: dict[int, list[Any]] = {}
        # A block may come back in any garbage collection, even one that starts under the lock.
        self._lock = threading.RLock()

    def allocate(self, size: int) -> Array:
        """Return bytes that come back to the pool once nothing views them."""
        # Eight sizes for each power of two waste an eighth at most.
        step = max(1 << size.bit_length() >> 4, _PAGE_BYTES)
        capacity = max(size + -size % step, step)
        block = self._take(capacity)
        if block is None:
            block = self._pin(capacity)
        array = np.frombuffer(block, np.uint8, size)
        weakref.finalize(array, self._give_back, block, capacity).atexit = False
        return array

    def _pin(self, capacity: int) -> Any:
        api = cuda.cupy().cuda
        while True:
            try:
                return api.PinnedMemoryPointer(api.PinnedMemory(capacity, _PORTABLE), 0)
            except api.runtime.CUDARuntimeError as error:
                if error.status != api.runtime.errorMemoryAllocation:
                    raise
                if not self.idle_bytes:
                    raise MemoryError(f"cannot pin {capacity:,} bytes of host memory") from None
            self._shrink_to(0)

    def _take(self, capacity: int) -> Any:
        with self._lock:
            if not (blocks := self._idle.get(capacity)):
                return None
            self.idle_bytes -= capacity
            return blocks.pop()

    def _give_back(self, block: Any, capacity: int) -> None:
        if capacity > self._max_idle_bytes:
            return
        with self._lock:
            blocks = self._idle[capacity] = self._idle.pop(capacity, [])
            blocks.append(block)
            self.idle_bytes += capacity
        if self.idle_bytes > self._max_idle_bytes:
            self._shrink_to(self._max_idle_bytes)

    def _shrink_to(self, limit: int) -> None:
        for capacity in self._idle.copy():
            while self.idle_bytes > limit and self._take(capacity) is not None:
                pass


pool = Pool()
