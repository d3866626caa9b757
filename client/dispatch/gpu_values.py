"""Values in the memory of this process's GPUs.

They have no `array`, so that code which computes with NumPy never meets one of CuPy's. Their `read`
copies to the host.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator

from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.values import BorrowedValue, LocalValue, Value
from ringleader.client.execution.operation import FOREVER
from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import translate
from ringleader.core.ops import Spec


class GpuValue(LocalValue):
    """A complete array, or a variable's cell, on a GPU."""

    _stored: GpuArray = None

    def __init__(self, spec: Spec, device: Device, array: GpuArray = None) -> None:
        self.gpu = device.gpu
        super().__init__(spec, device, array)

    def fill(self, array: GpuArray) -> None:
        """See `LocalValue.fill`."""
        self._stored = array
        self.device.counter.add(array.nbytes)

    def resident(self, deadline: Deadline = FOREVER) -> GpuArray:
        """See `Value.resident`."""
        if self._stored is None and self.producer:
            self.producer.wait(deadline)
        return self._stored

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """See `Value.read`."""
        array = self.resident(deadline)
        with copying(self.device):
            return cuda.to_host(array)

    def __del__(self) -> None:
        if self._stored is not None:
            self.device.counter.remove(self._stored.nbytes)


class BorrowedGpuValue(BorrowedValue):
    """GPU memory that another library shares, on streams that we cannot know."""

    memory: GpuArray

    def __init__(self, memory: GpuArray, device: Device, writable: bool = True) -> None:
        self.spec = Spec(memory.dtype, memory.shape)
        self.device, self.gpu = device, device.gpu
        self.memory, self.writable = memory, writable

    def usable(self) -> GpuValue:
        """See `BorrowedValue.usable`."""
        with copying(self.device, shared=True):
            snapshot = self.memory.copy()
        return GpuValue(self.spec, self.device, snapshot)

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """See `Value.read`."""
        with copying(self.device, shared=True):
            return cuda.to_host(self.memory)

    def overwrite(self, new: Value) -> BorrowedGpuValue:
        """See `BorrowedValue.overwrite`."""
        array = new.usable().resident()
        with copying(self.device, shared=True):
            array = cuda.move(array, self.gpu)
            self.memory[...] = array
        return BorrowedGpuValue(self.memory, self.device)


@contextlib.contextmanager
def copying(device: Device, *, shared: bool = False) -> Iterator[None]:
    """Run a block on a GPU, outside any op. If it uses `shared` memory, all streams go first."""
    assert device.gpu is not None
    try:
        with cuda.running_on(device.gpu):
            if shared:
                cuda.cupy().cuda.Device(device.gpu).synchronize()
            yield
    except (MemoryError, RuntimeError) as error:
        raise translate(error).reworded(f"a copy on {device} failed: {error}") from None


def copy_to_share(array: GpuArray, device: Device) -> GpuArray:
    """Return a contiguous copy on a GPU, which another library may use on any stream."""
    with copying(device):
        copy: GpuArray = array.copy() if cuda.is_cupy(array) else cuda.move(array, device.gpu)
    return lend(copy, device)


def lend(array: GpuArray, device: Device, *kept: object) -> GpuArray:
    """Return an alias of an array. Both it and `kept` outlive every kernel on the alias.

    CuPy reuses freed memory at once on the stream that allocated it, whatever others have queued.
    """
    # Every view of the alias holds the capsule, and so `lent`.
    lent = array.view()
    weakref.finalize(lent, _release, array.device.id, array, kept).atexit = False
    with copying(device):
        return cuda.cupy().from_dlpack(lent)


def _release(gpu: int, *held: object) -> None:
    # The next op reports a GPU that has failed.
    with contextlib.suppress(RuntimeError), cuda.device(gpu) as device:
        device.synchronize()
