"""What tensors cost: each device's counts, and the limits of the host and of each GPU."""

import ctypes
import gc
import itertools
import mmap
import threading
import weakref
from typing import NamedTuple

from ringleader.core import cuda
from ringleader.core.dtypes import Array
from ringleader.core.errors import ResourceExhaustedError
from ringleader.core.text import mebibytes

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
    if cuda.is_in_use():
        # Freeing waits for the GPU's kernels, and the caller is the event loop.
        threading.Thread(
            target=cuda.return_freed_memory, name="ringleader-tidy", daemon=True
        ).start()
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


class Allocation:
    """Bytes that a tensor and its views share. They stay charged until the last is refunded."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self._holders = budget, 1

    @classmethod
    def of(cls, charged: "Budget | Allocation") -> "Allocation":
        """Return the allocation of a tensor, making one if it has been alone so far."""
        return charged if isinstance(charged, Allocation) else cls(charged)

    def charge(self, size: int) -> None:
        """Count another tensor of the same bytes."""
        if not self._holders:
            self.budget.charge(size)
        self._holders += 1

    def refund(self, size: int) -> None:
        """Count a tensor that was freed."""
        self._holders -= 1
        if not self._holders:
            self.budget.refund(size)


class SharedTensor:
    """A tensor that any number of names and clients hold.

    It takes over bytes that have been charged, and refunds them when the last holder drops it.
    """

    def __init__(self, array: Array, device: int, site: str, allocation: Allocation) -> None:
        self.array, self.device, self.site, self.key = array, device, site, next(_keys)
        self.allocation = allocation
        allocation.budget.shared_counter.add(array.nbytes)
        allocation.budget.shared.add(self)

    def __del__(self) -> None:
        self.allocation.budget.shared_counter.remove(self.array.nbytes)
        self.allocation.refund(self.array.nbytes)
