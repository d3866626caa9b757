"""Views any library's CUDA array as CuPy's, and finds the stream on which its owner is using it."""

import functools
from typing import Any, NamedTuple

from ringleader.core import cuda
from ringleader.core.arrays import array_likes, dlpack, torch_tensors
from ringleader.core.cuda import GpuArray
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError


class _ForeignStream(NamedTuple):
    """Older versions of torch lack CUDA's stream protocol."""

    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


class _Producer:
    """Notes whether an export is read-only, which CuPy ignores."""

    def __init__(self, value: Any, may_copy: bool) -> None:
        self._value, self._copy = value, None if may_copy else False
        self.__dlpack_device__ = value.__dlpack_device__
        self.was_read_only = False

    def __dlpack__(self, *, stream: int, **options: Any) -> Any:
        if torch_tensors.is_tensor(self._value):
            export = functools.partial(torch_tensors.export_from_gpu, self._value)
        else:
            export = functools.partial(self._value.__dlpack__, stream=stream)
        try:
            capsule = export(**options | {"copy": self._copy})
        except TypeError:  # Before version 1.0 there were no other options, and never a copy.
            capsule = export()
        self.was_read_only = dlpack.is_read_only(capsule)
        return capsule


def is_cuda(value: Any) -> bool:
    """Like `cuda.is_on_gpu`, and quicker for torch's tensors and CuPy's arrays."""
    if torch_tensors.is_tensor(value):
        return bool(value.is_cuda)
    return cuda.is_cupy(value) or cuda.is_on_gpu(value)


def current_stream(value: Any) -> tuple[int, Any]:
    """Return a CUDA array's GPU, and the current stream there: torch's for a tensor, or CuPy's."""
    gpu = int(value.device.id if cuda.is_cupy(value) else value.__dlpack_device__()[1])
    streams = cuda.cupy().cuda
    if not torch_tensors.is_tensor(value):
        return gpu, streams.get_current_stream(gpu)
    if not (pointer := torch_tensors.current_stream(gpu)):
        return gpu, streams.Stream.null
    return gpu, streams.Stream.from_external(_ForeignStream(pointer))


def view(value: Any, *, writable: bool = False) -> GpuArray:
    """Return a CuPy array that may be used on `current_stream(value)`.

    If `writable`, it is sure to share the array's memory.
    """
    array, is_read_only = import_from(value, may_copy=not writable)
    if writable and is_read_only:
        raise InvalidArgumentError("out is read-only")
    return array


def import_from(value: Any, *, may_copy: bool) -> tuple[GpuArray, bool]:
    """Return what `view` does, and whether the producer forbids writing to it."""
    cupy, name = cuda.cupy(), type(value).__name__
    if type(value) is cupy.ndarray:
        return value, False
    gpu, stream = current_stream(value)
    if torch_tensors.is_tensor(value):
        value = torch_tensors.in_memory(value, may_copy=may_copy)
    else:
        array_likes.check(value)
    producer = _Producer(value, may_copy)
    try:
        # CuPy passes its current stream to the producer, which makes that wait for its own work.
        with cuda.device(gpu), cuda.on_stream(stream):
            array = cupy.from_dlpack(producer)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InvalidTypeError(f"cannot read a {name} through DLPack: {error}") from None
    if array.size and not array.data.ptr:
        raise InvalidTypeError(f"this {name} has no memory of its own: pass a plain array")
    return array, producer.was_read_only


def to_host(value: Any) -> Array:
    """Return a copy of a CUDA array, after the work on its current stream."""
    gpu, stream = current_stream(value)
    with cuda.device(gpu), cuda.on_stream(stream):
        return cuda.to_host(view(value))
