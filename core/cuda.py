"""GPUs, through CuPy: finding them, running work on them, and copying to and from them.

CuPy takes longer to import than ringleader does, so it is imported only when a GPU is asked for.
A `gpu` argument is CUDA's number for a device, or None for the host.
"""

import collections
import contextlib
import functools
import importlib
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ringleader.core.dtypes import Array, DType, is_bfloat16
from ringleader.core.errors import FailedPreconditionError

# A `cupy.ndarray`, or where a function says so, a NumPy array.
GpuArray: TypeAlias = Any

# DLPack's codes for CUDA's ordinary and managed memory.
_DLPACK_CUDA = (2, 13)
_DTYPES = frozenset(map(np.dtype, "?bhilBHILefdFD"))
# How CUDA and its libraries say that there is no memory. cuBLAS has a second way, when it starts.
_NO_MEMORY = (
    "cudaErrorMemoryAllocation",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUBLAS_STATUS_NOT_INITIALIZED",
    "CUFFT_ALLOC_FAILED",
)

_log = logging.getLogger(__name__)
# CuPy caches freed memory for each stream, so streams are reused rather than made for each thread.
_idle_streams: collections.defaultdict[int, list[Any]] = collections.defaultdict(list)
# The first asynchronous error on each GPU. CUDA refuses all of a process's later work there.
_faults: dict[int, str] = {}


class Properties(NamedTuple):
    """What a GPU is."""

    model: str
    total_bytes: int


class OutsidePoolError(MemoryError):
    """CUDA had no room for a context, a kernel or a library's state. A second try may succeed.

    CuPy empties its pool only for its own allocations, so the pool may have had all of the GPU.
    """


class _Running(threading.local):
    gpu: int | None = None


_running = _Running()


@functools.cache
def cupy() -> Any:
    """Import CuPy, or raise how to install it."""
    if not is_in_use() and "CUPY_CACHE_DIR" not in os.environ and not _can_cache_on_disk():
        # As in a container with a read-only root. CuPy needs the folder to exist even so.
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=os.sep)
    try:
        # Unlike a look in `sys.modules`, this waits for another thread's import to end.
        return importlib.import_module("cupy")
    except ImportError as error:
        raise FailedPreconditionError(
            f"GPUs need CuPy, which the `cuda` extra installs: {error}"
        ) from None
    except OSError as error:
        raise FailedPreconditionError(f"CuPy cannot be imported: {error}") from None


def _can_cache_on_disk() -> bool:
    """Whether CuPy can write to its default folder for kernels, which its import would make."""
    folder = os.path.expanduser("~/.cupy/kernel_cache")
    while not os.path.exists(folder) and folder:
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


@functools.cache
def count() -> int:
    """Return how many GPUs this process can use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not importlib.util.find_spec("cupy"):
        return 0
    try:
        return int(cupy().cuda.runtime.getDeviceCount())
    except FailedPreconditionError as error:
        _log.warning("this process will use no GPU: %s", error)
    except RuntimeError as error:
        _log.info("CuPy is installed, but finds no GPU: %s", error)
    return 0


def properties(at_most: int | None = None) -> list[Properties]:
    """Describe each GPU. This takes none of their memory."""
    gpus = range(count())[:at_most] if at_most != 0 else ()
    found = (cupy().cuda.runtime.getDeviceProperties(gpu) for gpu in gpus)
    return [Properties(each["name"].decode(), each["totalGlobalMem"]) for each in found]


def fault_of(gpu: int) -> str:
    """Return the asynchronous error that has left a GPU unusable, or else an empty string."""
    return _faults.get(gpu, "")


def is_in_use() -> bool:
    """Whether any array could be CuPy's. It is far cheaper than asking of each."""
    return "cupy" in sys.modules


def holds(dtype: DType) -> bool:
    """Whether CuPy has arrays of a dtype. It has no strings and no long doubles."""
    return dtype in _DTYPES or is_bfloat16(dtype)


def is_cupy(value: Any) -> bool:
    """Whether `value` is a CuPy array."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_array(value: Any) -> bool:
    """Whether `value` is a NumPy or a CuPy array."""
    return isinstance(value, np.ndarray) or is_cupy(value)


def is_on_gpu(value: Any) -> bool:
    """Whether `value` is any library's array in CUDA memory."""
    try:
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return False


def gpu_of(array: Any) -> int | None:
    """Return the GPU of a CuPy array, and None for anything else."""
    return int(array.device.id) if is_cupy(array) else None


def on_own_thread() -> bool:
    """Whether this thread is ringleader's, so that the program makes no CUDA calls on it."""
    return threading.current_thread().name.startswith("ringleader")


def device(gpu: int, *, is_own_thread: bool = False) -> Any:
    """Return a context manager that makes a GPU current.

    A thread of ours that has no GPU yet keeps this one. Going back to the default would make a
    context on GPU 0, which takes hundreds of MiB there. A thread that C started has no name, so
    the caller must say that it `is_own_thread`.
    """
    cuda = cupy().cuda
    if not cuda.driver.ctxGetCurrent() and (is_own_thread or on_own_thread()):
        cuda.Device(gpu).use()
    return cuda.Device(gpu)


@contextlib.contextmanager
def on_stream(stream: Any) -> Iterator[None]:
    """Make a stream of the current GPU current for a block.

    CuPy's own `with` goes back to the stream of an outer `with`, and so undoes a program's `use()`.
    """
    previous = cupy().cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        previous.use()


@contextlib.contextmanager
def running_on(gpu: int) -> Iterator[None]:
    """Send a block's CuPy calls to a stream of our own on `gpu`, and wait for them at its end.

    So CUDA's asynchronous errors are raised from the block that caused them, and the arrays that
    it made are complete, and may be read on any stream. Every lack of memory is a MemoryError.
    """
    try:
        with _own_stream(gpu):
            yield
    except RuntimeError as error:
        if not str(error).startswith(_NO_MEMORY):
            raise
        return_freed_memory()
        raise OutsidePoolError(f"GPU {gpu} is out of memory: {error}") from None


def _check_usable(gpu: int) -> None:
    if fault := fault_of(gpu):
        raise FailedPreconditionError(
            f"an earlier error has left GPU {gpu} unusable until its process restarts: {fault}"
        )


@contextlib.contextmanager
def _own_stream(gpu: int) -> Iterator[None]:
    cuda = cupy().cuda
    _check_usable(gpu)
    if (outer := _running.gpu) == gpu:
        yield
        cuda.get_current_stream().synchronize()
        return
    with device(gpu):
        try:
            stream = _idle_streams[gpu].pop()
        except IndexError:
            stream = cuda.Stream(non_blocking=True)
        try:
            _running.gpu = gpu
            with on_stream(stream):
                yield
        finally:
            _running.gpu = outer
            try:
                stream.synchronize()
            except RuntimeError as error:
                _faults.setdefault(gpu, str(error))
                raise
            _idle_streams[gpu].append(stream)


def complete(array: GpuArray) -> GpuArray:
    """Wait for the work on the current stream that makes an array, if it is CuPy's."""
    if is_cupy(array):
        with device(array.device.id):
            cupy().cuda.get_current_stream().synchronize()
    return array


def return_freed_memory() -> None:
    """Give CUDA back the memory that CuPy keeps for reuse. It waits for the GPUs' kernels."""
    for gpu in _idle_streams.keys() - _faults.keys():
        with device(gpu):
            cupy().get_default_memory_pool().free_all_blocks()


def to_host(array: GpuArray) -> Array:
    """Return a NumPy array as it is, or a copy of a CuPy one, after the current stream's work."""
    if not is_cupy(array):
        return array  # type: ignore[no-any-return]
    _check_usable(gpu := array.device.id)
    # `get` enters the stream itself, if it has to make the array contiguous.
    with device(gpu), on_stream(cupy().cuda.get_current_stream()):
        copy: Array = array.get()
    return copy


def move(array: GpuArray, gpu: int | None) -> GpuArray:
    """Return a complete array on `gpu`, copying it if need be.

    One of a dtype that CuPy lacks stays on the host.
    """
    if gpu is None or not holds(array.dtype):
        return to_host(array)
    if (source := gpu_of(array)) == gpu:
        return array
    if source is not None:
        with running_on(source):
            array = cupy().asarray(array, order="C")
    with running_on(gpu):
        copy = cupy().empty(array.shape, array.dtype)
        if source is None:
            # The copy is asynchronous, so its source must outlive the block.
            copy.set(array := np.asarray(array, order="C"))
        else:
            copy.data.copy_from_device_async(array.data, array.nbytes)
    return copy
