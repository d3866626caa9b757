"""Device memory, which is host memory that is counted. Each device has 1 GiB."""

import collections
import ctypes
import os
import threading
import weakref

import numpy as np

from cupy.cuda import driver, runtime
from cupy.cuda.stream import get_current_stream

CAPACITY = 1 << 30
_LIMIT = int(os.environ.get("CUPY_GPU_MEMORY_LIMIT", CAPACITY))
# The largest pinned allocation.
PINNED_CAPACITY = 1 << 30
# What new memory holds, so that reading it too soon gives a wrong number.
GARBAGE = 0x5A

used = collections.Counter()
_lock = threading.RLock()


class OutOfMemoryError(MemoryError):
    pass


def _add(device, size):
    with _lock:
        used[device] += size


class Memory:
    """One allocation, on the current device. Arrays that are views of each other share it."""

    def __init__(self, size):
        self.device_id, self.size = runtime.getDevice(), size
        runtime.check(self.device_id)
        driver.bind(self.device_id)
        with _lock:
            if (before := used[self.device_id]) + size > _LIMIT:
                raise OutOfMemoryError(
                    f"Out of memory allocating {size:,} bytes (allocated so far: {before:,} bytes)."
                )
            _add(self.device_id, size)
        weakref.finalize(self, _add, self.device_id, -size)


PooledMemory = Memory


class UnownedMemory:
    """Memory that came through DLPack."""

    def __init__(self, device_id):
        self.device_id, self.size = device_id, 0


class MemoryPointer:
    def __init__(self, mem, elements):
        self.mem, self.device_id, self.ptr = mem, mem.device_id, elements.ctypes.data
        self._elements = elements

    def __add__(self, offset):
        moved = MemoryPointer(self.mem, self._elements)
        moved.ptr = self.ptr + offset
        return moved

    def copy_from_device_async(self, src, size, stream=None):
        self._copy(self.ptr, src.ptr, size, stream, src._elements)

    def copy_from_host_async(self, mem, size, stream=None):
        self._copy(self.ptr, mem, size, stream)

    def copy_to_host_async(self, mem, size, stream=None):
        self._copy(mem, self.ptr, size, stream)

    def _copy(self, target, source, size, stream, other=None):
        # Freed device memory stays mapped. As in CUDA, nothing keeps the host's alive.
        mapped = self._elements, other
        runtime.check(self.device_id)
        queue = (stream or get_current_stream()).queue
        queue.put(lambda: mapped and ctypes.memmove(target, source, size))


class MemoryPool:
    def used_bytes(self):
        return used[runtime.getDevice()]

    total_bytes = used_bytes

    def free_all_blocks(self):
        """Nothing is cached."""


_pool = MemoryPool()


def get_default_memory_pool():
    return _pool


class PinnedMemory:
    def __init__(self, size, flags=0):
        driver.bind(runtime.getDevice())
        if size > PINNED_CAPACITY:
            raise runtime.CUDARuntimeError(
                "cudaErrorMemoryAllocation: out of memory", runtime.errorMemoryAllocation
            )
        self.size = size


class PinnedMemoryPointer(bytearray):
    """It has the memory itself, so there can be only one for each `PinnedMemory`."""

    def __init__(self, mem, offset):
        super().__init__(bytes([GARBAGE]) * (mem.size - offset))
        self.mem = mem

    @property
    def ptr(self):
        return np.frombuffer(self, np.uint8).ctypes.data


def alloc_pinned_memory(size):
    return PinnedMemoryPointer(PinnedMemory(size), 0)
