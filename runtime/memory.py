"""The tensors that one client holds in this process, and what they cost."""

import mmap
from typing import NamedTuple

from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, NotFoundError, RingleaderError

# A handle is an op's id, followed by this many bits for the index of one of its outputs.
OUTPUT_BITS = 20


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


class Ledger:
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


class TensorStore:
    """Tensors by handle. The output of a failed op is stored as its error."""

    def __init__(self, cpu_count: int) -> None:
        self._ledgers = [Ledger() for _ in range(cpu_count)]
        self._tensors: dict[int, tuple[Array, Ledger]] = {}
        self._errors: dict[int, RingleaderError] = {}

    @property
    def usages(self) -> list[MemoryUsage]:
        """Each device's counts."""
        return [ledger.usage for ledger in self._ledgers]

    def ledger(self, device: int) -> Ledger:
        """Return a device's counts."""
        if device >= len(self._ledgers):
            raise InvalidArgumentError(f"this worker has no device CPU:{device}")
        return self._ledgers[device]

    def put(self, handle: int, array: Array, device: int) -> None:
        """Store a tensor, which nobody may change afterwards."""
        ledger = self.ledger(device)
        if handle in self._tensors:
            raise InvalidArgumentError(f"handle {handle} is in use")
        ledger.add(array.nbytes)
        self._tensors[handle] = array, ledger

    def poison(self, handle: int, error: RingleaderError) -> None:
        """Note that a tensor will never exist."""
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
        if entry := self._tensors.pop(handle, None):
            entry[1].remove(entry[0].nbytes)
        else:
            self._errors.pop(handle, None)

    def clear(self) -> None:
        """Forget every handle."""
        self._tensors.clear()
        self._errors.clear()
