"""A CUDA array's stand-in in pinned memory, and the copies between the two."""

import math
from typing import Any

from ringleader.collective.staging import pinned
from ringleader.collective.staging.copy_stream import CopyStream
from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import Array, DType, Shape

# A copy of this much takes several times as long as queueing it does.
CHUNK_BYTES = 1 << 20
# CUDA blocks a thread that queues too much behind a running kernel.
_MAX_CHUNKS = 64


class Mirror:
    """`host` is downloaded from a `source`, or uploaded to a `target`, or both.

    What it allocates on the GPU comes from the caller's stream, whose cache CuPy returns it to.
    """

    def __init__(self, copies: CopyStream, caller: Any, shape: Shape, dtype: DType) -> None:
        self.copies, self.caller = copies, caller
        # Pinning memory starts a context on the current GPU, which on a new thread is GPU 0.
        with copies.on_gpu():
            self.memory = pinned.pool.allocate(math.prod(shape) * dtype.itemsize)
        self.host: Array = self.memory.view(dtype).reshape(shape)
        self.address: int = self.memory.ctypes.data
        self.source: GpuArray = None
        self.target: GpuArray = None
        # The target holds the result already, as at the root of a broadcast in place.
        self.is_current = False
        # The target, or a contiguous copy of it.
        self._packed: GpuArray = None
        self.chunk_bytes = CHUNK_BYTES * max(-(-len(self.memory) // CHUNK_BYTES // _MAX_CHUNKS), 1)
        self.chunks = range(-(-len(self.memory) // self.chunk_bytes))
        # How many bytes of each chunk have been written since it was last uploaded.
        self._written: dict[int, int] = {}
        self._uploaded: set[int] = set()
        copies.kept.append(self.memory)

    def read_from(self, array: GpuArray) -> None:
        """Set the source."""
        self.source = self._contiguous(array)

    def write_to(self, array: GpuArray | None) -> None:
        """Set the target, or with None make one."""
        if array is None:
            with self.copies.current(self.caller):
                array = cuda.cupy().empty(self.host.shape, self.host.dtype)
        self.target, self._packed = array, self._contiguous(array)

    def download(self, chunks: range) -> None:
        """Queue the copy of some chunks from the source."""
        start, size = self._span(chunks)
        with self.copies.current():
            (self.source.data + start).copy_to_host_async(self.address + start, size)

    def note_written(self, start: int, size: int) -> None:
        """Count bytes that the engine has written."""
        end, step = start + size, self.chunk_bytes
        for chunk in range(start // step, -(-end // step)):
            inside = min(end, (chunk + 1) * step) - max(start, chunk * step)
            self._written[chunk] = self._written.get(chunk, 0) + inside
            self._uploaded.discard(chunk)

    def upload_written(self) -> None:
        """Queue the copy of each chunk that looks complete.

        An algorithm that keeps partial sums in its output writes it again, and it then goes again.
        """
        for chunk, count in [*self._written.items()]:
            start, size = self._span(range(chunk, chunk + 1))
            if count >= size:
                self._upload(start, size)
                del self._written[chunk]
                self._uploaded.add(chunk)

    def upload_rest(self, limit: int | None) -> None:
        """Queue the copies that complete the target, or its first `limit` bytes."""
        end, first = len(self.memory) if limit is None else limit, 0
        for gap in [*sorted(self._uploaded), len(self.chunks)]:
            start, size = self._span(range(first, gap))
            if (size := min(size, end - start)) > 0:
                self._upload(start, size)
            first = gap + 1
        if self._packed is not self.target:
            with self.copies.current():
                cuda.cupy().copyto(self.target, self._packed)

    def _upload(self, start: int, size: int) -> None:
        with self.copies.current():
            (self._packed.data + start).copy_from_host_async(self.address + start, size)

    def _span(self, chunks: range) -> tuple[int, int]:
        start = chunks.start * self.chunk_bytes
        return start, min(chunks.stop * self.chunk_bytes, len(self.memory)) - start

    def _contiguous(self, array: GpuArray) -> GpuArray:
        self.copies.kept.append(array)
        if not array.flags.c_contiguous:
            with self.copies.current(self.caller):
                self.copies.kept.append(array := array.copy(order="C"))
        return array
