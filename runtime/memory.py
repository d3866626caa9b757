"""The tensors that one client holds in this process, and what they cost."""

import contextlib
import ctypes
import gc
import itertools
import mmap
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ringleader.core import cuda
from ringleader.core.device_name import FIRST_GPU, device_name, device_numbers, gpu_numbered
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    RingleaderError,
)
from ringleader.core.references import is_private
from ringleader.core.text import mebibytes

# A handle is an op's id, followed by this many bits for the index of one of its outputs.
OUTPUT_BITS = 20

_keys = itertools.count(1)


class MemoryUsage(NamedTuple):
    """Bytes now, the most bytes ever, and the number of tensors now, on one device."""

    current: int
    peak: int
    tensors: int


def resident_bytes() -> int:
    """Return how much memory this whole process occupies, or 0 where the system does not say."""
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def return_freed_memory() -> None:
    """Return freed memory to the system, which the allocators would otherwise keep."""
    gc.collect()
    cuda.return_freed_memory()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class MemoryCounter:
    """Counts one device's tensors. It takes no lock, because finalizers use it."""

    def __init__(self) -> None:
        self._current = self._peak = self._tensors = 0

    @property
    def usage(self) -> MemoryUsage:
        """The counts."""
        return MemoryUsage(self._current, self._peak, self._tensors)

    def add(self, size: int) -> None:
        """Count a new tensor."""
        self._tensors += 1
        self._current += size
        if self._current > self._peak:
            self._peak = self._current

    def remove(self, size: int) -> None:
        """Count a tensor that was freed."""
        self._tensors -= 1
        self._current -= size


class Budget:
    """The bytes that all of a worker's clients together may hold, on the host or on one GPU.

    It too takes no lock. `holder` and `cause` word its error.
    """

    def __init__(
        self, limit: int, holder: str = "the worker", cause: str = "RINGLEADER_MEMORY_LIMIT allows"
    ) -> None:
        self.limit, self._holder, self._cause = limit, holder, cause
        self.used = 0
        self.shared: weakref.WeakSet[SharedTensor] = weakref.WeakSet()
        self.shared_counter = MemoryCounter()

    def charge(self, size: int) -> None:
        """Count bytes that are about to be used, or refuse them."""
        self.used += size
        if self.used > self.limit:
            self.used -= size
            raise ResourceExhaustedError(
                f"there is no room for {mebibytes(size)}: {self._holder} holds "
                f"{mebibytes(self.used)} of the {mebibytes(self.limit)} that {self._cause}"
            )

    @property
    def room(self) -> int:
        """How many more bytes may be held."""
        return self.limit - self.used

    def check_room(self, size: int) -> None:
        """Raise unless there is room for `size` more bytes."""
        self.charge(size)
        self.refund(size)

    def refund(self, size: int) -> None:
        """Count bytes that were freed."""
        self.used -= size


class SharedTensor:
    """A tensor that any number of names and clients hold.

    It takes over bytes that have been charged, and refunds them when the last holder drops it.
    """

    def __init__(self, array: Array, device: int, site: str, budget: Budget) -> None:
        self.array, self.device, self.site, self.key = array, device, site, next(_keys)
        self._budget = budget
        budget.shared_counter.add(array.nbytes)
        budget.shared.add(self)

    def __del__(self) -> None:
        self._budget.shared_counter.remove(self.array.nbytes)
        self._budget.refund(self.array.nbytes)


# A tensor, the counter and the budget that have its bytes, the line that made it, and its owner if
# it is shared.
_Entry: TypeAlias = tuple[Array, MemoryCounter | None, Budget, str, SharedTensor | None]


class TensorStore:
    """Tensors by handle. The output of a failed op is stored as its error."""

    def __init__(self, cpu_count: int, host: Budget, gpus: Sequence[Budget] = ()) -> None:
        self._counters = {n: MemoryCounter() for n in device_numbers(cpu_count, len(gpus))}
        self._host, self._gpus = host, gpus
        # Until a tensor has been on a GPU, no op need ask where its inputs are.
        self.uses_gpus = False
        # A function is stored like a tensor, but is on no device.
        self.functions = MemoryCounter()
        # Those of the devices' tensors that are shared, and so may be in other stores too.
        self.shared_counter = MemoryCounter()
        self._tensors: dict[int, _Entry] = {}
        # Held to change an entry, since `share` comes from another thread than the tensor's ops.
        self._lock = threading.Lock()
        self._has_shared = False
        self._reserved: dict[int, tuple[Budget, int]] = {}
        self._errors: dict[int, RingleaderError] = {}
        self._closed = False

    @property
    def usages(self) -> list[MemoryUsage]:
        """Each device's counts."""
        return [counter.usage for counter in self._counters.values()]

    def budget(self, gpu: int | None = None) -> Budget:
        """Return a GPU's budget, or the host's."""
        if gpu is None:
            return self._host
        if gpu >= len(self._gpus):
            raise InvalidArgumentError(f"this worker has no device GPU:{gpu}")
        self.uses_gpus = True
        return self._gpus[gpu]

    def counter(self, device: int) -> MemoryCounter:
        """Return a device's counts."""
        if device not in self._counters:
            name = device_name("", device).removeprefix("/device:")
            raise InvalidArgumentError(f"this worker has no device {name}")
        return self._counters[device]

    def reserve(self, handle: int, size: int, device: int) -> None:
        """Make room for a tensor before it is allocated, until it is stored or released."""
        self._cancel_reservation(handle)
        (budget := self.budget(gpu_numbered(device))).charge(size)
        self._reserved[handle] = budget, size
        if self._closed:
            self.release(handle)

    @contextlib.contextmanager
    def borrowed(self, size: int, gpu: int | None, *, reserved: int = 0) -> Iterator[None]:
        """Count a function's working memory for a block. `reserved` bytes are charged already."""
        device = 0 if gpu is None else FIRST_GPU + gpu
        (budget := self.budget(gpu)).charge(more := max(0, size - reserved))
        self.counter(device).add(size)
        try:
            yield
        finally:
            self.counter(device).remove(size)
            budget.refund(more)

    def put(self, handle: int, array: Array, device: int, site: str) -> int:
        """Store a tensor, which nobody may change afterwards, and return its size."""
        counter = self.counter(device) if hasattr(array, "dtype") else self.functions
        if handle in self._tensors:
            raise InvalidArgumentError(f"handle {handle} is in use")
        budget, size = (
            self._host if device < FIRST_GPU else self._budget_of(array, device),
            array.nbytes,
        )
        if (reserved := self._reserved.pop(handle, None)) != (budget, size):
            if reserved:
                reserved[0].refund(reserved[1])
            budget.charge(size)
        counter.add(size)
        self._tensors[handle] = array, counter, budget, site, None
        if self._closed:
            self.release(handle)
        return size

    def share(self, handle: int, device: int) -> SharedTensor:
        """Let others hold a tensor too, at no cost in memory."""
        with self._lock:
            self._has_shared = True
            if not (entry := self._tensors.get(handle)) or not hasattr(entry[0], "dtype"):
                raise NotFoundError(f"there is no tensor with handle {handle}")
            array, counter, budget, site, shared = entry
            if shared is None:
                if counter:
                    self.shared_counter.add(array.nbytes)
                else:
                    budget.charge(array.nbytes)  # Its bytes went with `hand_over`.
                shared = SharedTensor(array, device, site, budget)
                self._tensors[handle] = array, counter, budget, site, shared
            return shared

    def put_shared(self, handle: int, shared: SharedTensor) -> None:
        """Hold a tensor that another store has shared."""
        counter = self.counter(shared.device)
        if handle in self._tensors:
            raise InvalidArgumentError(f"handle {handle} is in use")
        counter.add(shared.array.nbytes)
        self.shared_counter.add(shared.array.nbytes)
        budget = self._budget_of(shared.array, shared.device)
        self._tensors[handle] = shared.array, counter, budget, shared.site, shared

    def unshared(self) -> Iterator[tuple[Array, int, str]]:
        """Give each tensor that only this store holds, with its device and its line."""
        devices = {counter: device for device, counter in self._counters.items()}
        for array, counter, _, site, shared in self._tensors.copy().values():
            if counter in devices and not shared:
                yield array, devices[counter], site

    def is_private(self, handle: int) -> bool:
        """Whether a tensor exists, and no other tensor and no transfer uses its memory."""
        return is_array(self.find(handle)) and is_private(lambda: self.get(handle))

    def hand_over(self, old: int, new: int) -> None:
        """Give a tensor a second handle. Its bytes count once, under the new one."""
        self.release(new)
        with self._lock:
            array, _, budget, site, shared = self._tensors[new] = self._tensors[old]
            self._tensors[old] = array, None, budget, site, shared

    def poison(self, handle: int, error: RingleaderError) -> None:
        """Store the error of the op that should have made a tensor."""
        self.release(handle)
        self._errors[handle] = error

    def error(self, handle: int) -> RingleaderError | None:
        """Return the reason that a tensor will never exist, if there is one."""
        return self._errors.get(handle)

    def find(self, handle: int) -> Array | None:
        """Return a tensor if it exists."""
        entry = self._tensors.get(handle)
        return entry and entry[0]

    def get(self, handle: int) -> Array:
        """Return a tensor that must exist."""
        try:
            return self._tensors[handle][0]
        except KeyError:
            raise NotFoundError(f"there is no tensor with handle {handle}") from None

    def release(self, handle: int) -> None:
        """Forget a handle, whatever became of its op."""
        entry = self._tensors.pop(handle, None)
        if self._has_shared:
            # `share` may be putting the entry back. Other stores skip the lock, which is slow.
            with self._lock:
                entry = self._tensors.pop(handle, entry)
        if entry:
            array, counter, budget, _, shared = entry
            if counter:
                size = array.nbytes
                if shared:
                    self.shared_counter.remove(size)
                else:
                    budget.refund(size)
                counter.remove(size)
        else:
            self._cancel_reservation(handle)
            self._errors.pop(handle, None)

    def close(self) -> None:
        """Forget every handle, and whatever an op that is still running goes on to store."""
        self._closed = True
        for handle in [*self._tensors, *self._reserved]:
            self.release(handle)
        self._errors.clear()

    def _budget_of(self, array: Array, device: int) -> Budget:
        """A GPU's tensor is in the host's memory if CuPy lacks its dtype."""
        on_gpu = hasattr(array, "dtype") and cuda.holds(array.dtype)
        return self.budget(gpu_numbered(device) if on_gpu else None)

    def _cancel_reservation(self, handle: int) -> None:
        if reserved := self._reserved.pop(handle, None):
            reserved[0].refund(reserved[1])


def is_array(stored: object) -> bool:
    """Whether what a store holds is a tensor, rather than a variable or a function."""
    return isinstance(stored, np.ndarray) or cuda.is_cupy(stored)
