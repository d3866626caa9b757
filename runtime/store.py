"""The tensors that one client holds in this process."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ringleader.core import cuda
from ringleader.core.device_name import FIRST_GPU, device_name, device_numbers, gpu_numbered
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    InvalidArgumentError,
    NotFoundError,
    RingleaderError,
)
from ringleader.core.references import is_private
from ringleader.runtime.memory import Allocation, Budget, MemoryCounter, MemoryUsage, SharedTensor

# A handle is an op's id, followed by this many bits for the index of one of its outputs.
OUTPUT_BITS = 20


# A tensor, the counter and the budget that have its bytes, the line that made it, and its owner if
# it is shared.
_Entry: TypeAlias = tuple[
    Array, MemoryCounter | None, Budget | Allocation, str, SharedTensor | None
]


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
        # Held to change an entry, since `share` and `put_view` may come from any thread.
        self._lock = threading.RLock()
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

    def put_view(self, handle: int, view: Array, device: int, site: str, base: int) -> int:
        """Like `put`, for a view of all of the tensor `base`. It takes nothing from the budget."""
        counter = self.counter(device)
        with self._lock:
            self._has_shared = True
            if handle in self._tensors or not (entry := self._tensors.get(base)):
                raise InvalidArgumentError(f"handle {handle} is in use, or {base} is not")
            if entry[1] is None and entry[4] is None:
                return self.put(handle, view, device, site)  # The bytes went with `hand_over`.
            (allocation := Allocation.of(entry[2])).charge(view.nbytes)
            self._tensors[base] = entry[0], entry[1], allocation, entry[3], entry[4]
            counter.add(view.nbytes)
            self._tensors[handle] = view, counter, allocation, site, None
        if self._closed:
            self.release(handle)
        return view.nbytes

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
                shared = SharedTensor(array, device, site, Allocation.of(budget))
                self._tensors[handle] = array, counter, shared.allocation, site, shared
            return shared

    def put_shared(self, handle: int, shared: SharedTensor) -> None:
        """Hold a tensor that another store has shared."""
        counter = self.counter(shared.device)
        if handle in self._tensors:
            raise InvalidArgumentError(f"handle {handle} is in use")
        counter.add(shared.array.nbytes)
        self.shared_counter.add(shared.array.nbytes)
        self.uses_gpus |= shared.device >= FIRST_GPU
        self._tensors[handle] = shared.array, counter, shared.allocation, shared.site, shared

    def unshared(self) -> Iterator[tuple[Array, int, str]]:
        """Give each tensor that only this store holds, with its device and its line."""
        devices = {counter: device for device, counter in self._counters.items()}
        for array, counter, _, site, shared in self._tensors.copy().values():
            if counter in devices and not shared:
                yield array, devices[counter], site

    def is_private(self, handle: int) -> bool:
        """Whether a tensor exists, and no other tensor and no transfer uses its memory."""
        return cuda.is_array(self.find(handle)) and is_private(lambda: self.get(handle))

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
            # Those may be putting the entry back. Other stores skip the lock, which is slow.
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
