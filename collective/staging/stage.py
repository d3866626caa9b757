"""One call's CUDA arrays: their mirrors, and when each is copied."""

import bisect
import collections
import contextlib
import operator
import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ringleader.collective.engine import dtype_names
from ringleader.collective.engine.header import Layout
from ringleader.collective.engine.plan import FROM_ROOT, Part
from ringleader.collective.staging.copy_stream import CopyStream
from ringleader.collective.staging.mirror import Mirror
from ringleader.core import cuda
from ringleader.core.arrays import cuda_arrays
from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import Array, DType, Shape

# A GPU, and the caller's stream there.
_Place: TypeAlias = tuple[int, Any]

_PER_THREAD_STREAM = 2  # cudaStreamPerThread.
_SPAN = struct.Struct("NN")
_address_of = operator.attrgetter("address")


class Stage:
    """Gives the checks host arrays, and then serves the lane as a `plan.Staging`."""

    def __init__(self) -> None:
        self.is_waiting = False
        self._streams: dict[int, CopyStream] = {}
        # CuPy's current stream on each of those GPUs, when the call was made.
        self._cupy_streams: dict[int, Any] = {}
        # By the `id` of their memory, which is the `base` of every view of it.
        self._mirrors: dict[int, Mirror] = {}
        self._inputs: dict[tuple[Any, ...], Mirror] = {}
        # Where the first input is, and so where a result with no `out` goes.
        self._home: _Place | None = None
        # The mirrors that are copied a chunk at a time, by address.
        self._pipelined: list[Mirror] = []
        # The events that have yet to happen, oldest first, and how many have.
        self._events: collections.deque[tuple[CopyStream, Any]] = collections.deque()
        self._happened = 0
        # How many must have happened for the call to begin, and for each chunk to have come.
        self._begins_after = 0
        self._comes_after: dict[tuple[int, int], int] = {}
        self._is_uploaded = False

    # For the checks.

    def read(self, x: Any) -> Array:
        """Return a host array that will hold a CUDA array's elements."""
        array, place = cuda_arrays.view(x), _place_of(x)
        self._home = self._home or place
        if (mirror := self._inputs.get(key := _identity(array, place))) is None:
            mirror = self._inputs[key] = self._add(place, array.shape, array.dtype)
            mirror.read_from(array)
        return mirror.host

    def write(self, out: Any, array: GpuArray, in_place: bool) -> Array:
        """Return a host array whose elements will go to `array`, a view of the CUDA array `out`.

        With `in_place`, an `out` that is an input too has the same one.
        """
        place = _place_of(out)
        mirror = self._inputs.get(_identity(array, place)) if in_place else None
        mirror = mirror or self._add(place, array.shape, array.dtype)
        mirror.write_to(array)
        return mirror.host

    def deliver_beside(self, x: Any) -> None:
        """Put a result that has no `out` on the GPU of a CUDA array that the call does not read."""
        self._home = _place_of(x)
        self._stream_for(self._home)

    def result_like(self, host: Array) -> Array:
        """Return the host array of a new result that is like an input, and in the same place."""
        if (like := self._mirrors.get(id(host.base))) is None:
            return np.empty(host.shape, host.dtype)
        return self._add_result((like.copies.gpu, like.caller), host.shape, host.dtype).host

    def result(self, host: Any) -> Any:
        """Return the CuPy array that a host array is uploaded to, or else the same object."""
        mirror = self._mirrors.get(id(getattr(host, "base", None)))
        return host if mirror is None else mirror.target

    def _add(self, place: _Place, shape: Shape, dtype: DType) -> Mirror:
        mirror = Mirror(self._stream_for(place), place[1], shape, dtype)
        self._mirrors[id(mirror.memory)] = mirror
        return mirror

    def _add_result(self, place: _Place, shape: Shape, dtype: DType) -> Mirror:
        mirror = self._add(place, shape, dtype)
        mirror.write_to(None)
        # The memory may have been an earlier result's. Even if that call was on torch's stream, it
        # gave a CuPy array, which kernels on CuPy's stream may still be reading.
        mirror.copies.callers.add(self._cupy_streams[mirror.copies.gpu])
        return mirror

    def _stream_for(self, place: _Place) -> CopyStream:
        gpu, caller = place
        if gpu not in self._streams:
            self._streams[gpu] = CopyStream(gpu)
            self._cupy_streams[gpu] = _for_any_thread(cuda.cupy().cuda.get_current_stream(gpu))
        self._streams[gpu].callers.add(caller)
        return self._streams[gpu]

    # For the lane's owner.

    def start(self, parts: Sequence[Part]) -> None:
        """See `plan.Staging`."""
        # The engine copies pieces and small inputs whole, and neither asks nor tells.
        pieces = {id(each.base) for p in parts for each in (*(p.packed or ()), *(p.unpacked or ()))}
        inline_bytes = max((part.plan.inline_bytes for part in parts), default=0)
        is_from_root = any(part.plan.flags & FROM_ROOT for part in parts)
        for copies in self._streams.values():
            copies.follow_callers()
        for key, mirror in self._mirrors.items():
            if key not in pieces and len(mirror.memory) > max(mirror.chunk_bytes, inline_bytes):
                bisect.insort(self._pipelined, mirror, key=_address_of)
            elif mirror.source is not None and mirror.chunks:
                mirror.download(mirror.chunks)
            mirror.is_current = is_from_root and mirror.source is not None
        self._record(*self._streams.values())
        self._begins_after = len(self._events)
        shares = {
            source: part.plan.shares
            for part in parts
            if part.source is not None and (source := self._pipelined_at(part.source.ctypes.data))
        }
        for mirror, count in shares.items():
            self._download_in_chunks(mirror, count)

    def give_back(self) -> None:
        """See `plan.Staging`."""
        with contextlib.suppress(RuntimeError):  # A GPU that has faulted runs no more copies.
            for copies in self._streams.values():
                copies.precede_callers()

    def _download_in_chunks(self, mirror: Mirror, shares: int) -> None:
        """Go through all the shares side by side, as the schedule will."""
        size, step = len(mirror.memory), mirror.chunk_bytes

        def turn(chunk: int) -> int:
            start, end = chunk * step, min((chunk + 1) * step, size) - 1
            has_start_of_share = start * shares // size != end * shares // size
            return 0 if has_start_of_share else start * shares % size

        for chunk in sorted(mirror.chunks, key=turn):
            mirror.download(range(chunk, chunk + 1))
            self._record(mirror.copies)
            self._comes_after[mirror.address, chunk] = len(self._events)

    def _record(self, *streams: CopyStream) -> None:
        self._events.extend((copies, copies.record()) for copies in streams)

    # For the lane.

    def can_begin(self) -> bool:
        """See `plan.Staging`."""
        return self._has_reached(self._begins_after)

    def is_filled(self) -> bool:
        """See `plan.Staging`."""
        return self._has_reached(self._happened + len(self._events))

    def filled(self, address: int, size: int) -> int:
        """See `plan.Staging`."""
        if mirror := self._pipelined_at(address):
            start, step = address - mirror.address, mirror.chunk_bytes
            for chunk in range(start // step, -(-(start + size) // step)):
                if not self._has_reached(self._comes_after.get((mirror.address, chunk), 0)):
                    return max(chunk * step - start, 0)
        self.is_waiting = False
        return size

    def allocate(self, layout: bytes, rows: int) -> Array | None:
        """See `plan.Staging`."""
        described = Layout.parse(layout)
        dtype = dtype_names.decode(described.dtype_name)
        if not self._home or not cuda.holds(dtype) or dtype.itemsize != described.itemsize:
            return None
        mirror = self._add_result(self._home, described.shape(rows), dtype)
        if len(mirror.chunks) > 1:
            bisect.insort(self._pipelined, mirror, key=_address_of)
        # Kernels that the caller has queued since may still be using the memory that CuPy gave.
        mirror.copies.follow_callers()
        self._record(mirror.copies)
        return mirror.host

    def wrote(self, spans: bytes) -> None:
        """See `plan.Staging`."""
        for address, size in _SPAN.iter_unpack(spans):
            if (mirror := self._pipelined_at(address)) and mirror.target is not None:
                mirror.note_written(address - mirror.address, size)
        # An upload that waited behind the caller's kernels could land long after a failure.
        if self.is_filled():
            for mirror in self._pipelined:
                mirror.upload_written()
        self.is_waiting = False

    def finish(self, size: int | None) -> bool:
        """See `plan.Staging`."""
        if self.is_filled() and not self._is_uploaded:
            self._is_uploaded = True
            for mirror in self._mirrors.values():
                if mirror.target is not None and not mirror.is_current:
                    mirror.upload_rest(size)
            self._record(*self._streams.values())
        return self._is_uploaded and self.is_filled()

    def _has_reached(self, count: int) -> bool:
        while self._happened < count and CopyStream.has_happened(*self._events[0]):
            self._events.popleft()
            self._happened += 1
        self.is_waiting = self._happened < count
        return not self.is_waiting

    def _pipelined_at(self, address: int) -> Mirror | None:
        if not (after := bisect.bisect_right(self._pipelined, address, key=_address_of)):
            return None
        mirror = self._pipelined[after - 1]
        return mirror if address < mirror.address + len(mirror.memory) else None


def _identity(array: GpuArray, place: _Place) -> tuple[Any, ...]:
    return place, array.data.ptr, array.shape, array.strides, array.dtype


def _place_of(value: Any) -> _Place:
    gpu, stream = cuda_arrays.current_stream(value)
    return gpu, _for_any_thread(stream)


def _for_any_thread(stream: Any) -> Any:
    """Replace CUDA's per-thread stream, which on a lane's thread would mean another one.

    The legacy default stream is ordered with that of every thread.
    """
    return cuda.cupy().cuda.Stream.null if stream.ptr == _PER_THREAD_STREAM else stream
