"""What a Tensor stands for: an immutable array, here or on a worker, that may not exist yet."""

from __future__ import annotations

import concurrent.futures
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ringleader.client.dispatch.device import Device
from ringleader.client.execution.connection import Connection
from ringleader.client.execution.operation import FOREVER, Operation
from ringleader.client.execution.ordering import Accesses
from ringleader.client.execution.remote_stream import RemoteStream
from ringleader.cluster.rpc import forking
from ringleader.core import dtypes, encoding
from ringleader.core.cuda import GpuArray
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array, DType
from ringleader.core.graphs.nodes import Edge
from ringleader.core.ops import Spec
from ringleader.proto import core_pb2
from ringleader.runtime.memory import MemoryCounter
from ringleader.runtime.store import OUTPUT_BITS

_MAX_SHOWN_ELEMENTS = 1000


class Value:
    """A value without a `device` is a constant, which goes to whichever op uses it."""

    spec: Spec
    device: Any
    producer: Operation | None = None
    # Set if NumPy can compute with the value at once.
    array: Array | None = None
    # Set if the value is on one of this process's GPUs.
    gpu: int | None = None
    # Set if the value is a cell: the mutable storage of a variable.
    accesses: Accesses | None = None
    # If it is a cell: how many writes have been submitted.
    writes = 0
    # Set if the value is a node's output in a function that is being traced.
    edge: Edge | None = None
    # Whether the value is on a sharded device, and if so its split axis.
    is_sharded = False
    axis: int | None = None

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.spec.dtype

    @property
    def is_cell(self) -> bool:
        """Whether the value is a variable's, on any kind of device."""
        return any(leaf.accesses is not None for leaf in self.leaves())

    @property
    def is_traced(self) -> bool:
        """Whether the value exists only in a graph."""
        return any(leaf.edge for leaf in self.leaves())

    @property
    def is_ready(self) -> bool:
        """Whether every op that makes the value has succeeded."""
        return self.array is not None or all(each.succeeded for each in self.producers())

    @property
    def is_pending(self) -> bool:
        """Whether an op that makes the value has yet to end."""
        return not all(each.done for each in self.producers())

    @property
    def failed(self) -> bool:
        """Whether an op that makes the value has failed."""
        return any(each.done and each.error for each in self.producers())

    @property
    def doomed(self) -> bool:
        """Whether an op that makes the value has failed, or may yet be dropped."""
        return any(each.doomed for each in self.producers())

    def producers(self) -> list[Operation]:
        """Return the ops that make the value's leaves."""
        return [leaf.producer for leaf in self.leaves() if leaf.producer]

    def count_write(self) -> None:
        """Note that a cell is being written, so that its views are derived again."""
        for leaf in self.leaves():
            leaf.writes += 1

    def leaves(self) -> list[Value]:
        """Return the values on real devices that this one is made of."""
        return [self]

    def with_leaves(self, leaves: Iterator[Value]) -> Value:
        """Return a value of the same kind, made of the next items of `leaves`."""
        return next(leaves)

    def usable(self) -> Value:
        """Return what an op that is submitted now should read, or raise why it cannot."""
        return self

    def settle(self) -> Spec:
        """Wait for any length that depends on data, if it can be known."""
        return self.spec

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """Wait for the array. It may be shared, so the caller must not change it."""
        raise NotImplementedError

    def resident(self, deadline: Deadline = FOREVER) -> GpuArray:
        """Like `read`, but an array on one of this process's GPUs stays there."""
        return self.read(deadline)

    def start_read(self) -> Callable[[Deadline], Array]:
        """Return a function that does `read`, so that several values' round trips can overlap."""
        return self.read

    def describe(self) -> str:
        """Return text for `repr`, without waiting."""
        return f"{self.spec} on {self.device}{self._state()}"

    def _state(self) -> str:
        if self.producer and self.producer.error:
            return f", failed with {type(self.producer.error).__name__}"
        return ", pending" if self.producer and not self.producer.done else ""


class LocalValue(Value):
    """An array in this process."""

    _counter: MemoryCounter | None = None

    def __init__(self, spec: Spec, device: Device | None, array: Array | None = None) -> None:
        self.spec = spec
        self.device = device
        if array is not None:
            self.fill(array)

    @classmethod
    def of(cls, array: Array, device: Device | None = None) -> LocalValue:
        """Wrap an array that nobody will change."""
        return cls(Spec(array.dtype, array.shape), device, array)

    def fill(self, array: Array) -> None:
        """Give the value its array."""
        self.array = array
        if self.device is not None:
            self._counter = counter = self.device.counter
            counter.add(array.nbytes)

    @functools.cached_property
    def encoded(self) -> core_pb2.Tensor:
        """The array, to be sent inside an op."""
        assert self.array is not None
        return encoding.encode_tensor(self.array)

    def settle(self) -> Spec:
        """See `Value.settle`."""
        if not self.spec.known:
            self.spec = Spec(self.dtype, self.resident().shape)
        return self.spec

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """See `Value.read`."""
        if self.array is None and self.producer:
            self.producer.wait(deadline)
        assert self.array is not None
        return self.array

    def _state(self) -> str:
        array = self.array
        if array is None or self.accesses is not None or array.size > _MAX_SHOWN_ELEMENTS:
            return super()._state()
        return f":\n{array}" if array.ndim > 1 else f": {array}"

    def __del__(self) -> None:
        if self._counter is not None and self.array is not None:
            self._counter.remove(self.array.nbytes)


class BorrowedValue(Value):
    """Another library's memory, which may change. An op takes a snapshot of it when submitted."""

    def __init__(self, memory: Array, device: Device) -> None:
        self.spec = Spec(memory.dtype, memory.shape)
        self.device = device
        self.memory, self.writable = memory, memory.flags.writeable

    def usable(self) -> LocalValue:
        """Return what the memory holds now."""
        return LocalValue.of(dtypes.packed(self.memory.copy()))

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """See `Value.read`."""
        return self.memory

    def overwrite(self, new: Value) -> BorrowedValue:
        """Wait, and write the memory. Return a value that a tape can tell from this one."""
        self.memory[...] = new.read()
        return BorrowedValue(self.memory, self.device)


class RemoteValue(Value):
    """A tensor on a worker, which is released when this object is.

    The release goes down the `home` stream, behind every op there that reads the tensor. Ops of
    other streams hold this object until they end.
    """

    device: Device
    producer: Operation
    handle = 0

    def __init__(
        self,
        spec: Spec,
        device: Device,
        connection: Connection,
        home: RemoteStream,
        producer: Operation,
        index: int = 0,
    ) -> None:
        self.spec = spec
        self.device = device
        self.connection = connection
        self.home = home
        self.producer = producer
        self.handle = producer.id << OUTPUT_BITS | index

    def usable(self) -> RemoteValue:
        """Raise if the tensor has gone with its worker or its context."""
        if lost := self.connection.lost:
            raise lost.reworded(f"a tensor on {self.device} is gone: {lost}")
        return self

    def settle(self) -> Spec:
        """See `Value.settle`."""
        if not self.spec.known:
            self.producer.wait()
            self.spec = Spec(self.dtype, self.producer.shapes[self.handle % (1 << OUTPUT_BITS)])
        return self.spec

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """Wait for the tensor and fetch it."""
        return self.start_read()(deadline)

    def start_read(self) -> Callable[[Deadline], Array]:
        """See `Value.start_read`."""
        forking.refuse_child()
        producer, reply = self.producer, None
        # A worker answers on its event loop, which must not wait for a GPU.
        fits = self.spec.nbytes <= encoding.MAX_INLINE_BYTES and self.device.gpu is None
        if fits and not (producer.work or producer.error):
            # Asking before the op is done saves a round trip.
            reply = self.home.read(self.handle, self)
        return functools.partial(self._finish_read, reply)

    def _finish_read(
        self, reply: concurrent.futures.Future[Array | None] | None, deadline: Deadline
    ) -> Array:
        producer = self.producer
        if reply is not None:
            try:
                array = reply.result(deadline.remaining)
            except concurrent.futures.TimeoutError:
                raise producer.overdue(deadline) from None
            if array is not None:
                if producer.replaces or producer.error:
                    # A failed write leaves the old value, which must not pass for the new one.
                    producer.wait(deadline)
                return array
        producer.wait(deadline)
        connection = self.usable().connection
        return connection.transfers.download(connection.id, self.handle, deadline)

    def _state(self) -> str:
        return super()._state() or (", gone" if self.connection.lost else "")

    def __del__(self) -> None:
        # Ctrl-C may have interrupted `__init__`.
        if self.handle and not self.connection.lost:
            self.home.outbox.append(self.handle)
