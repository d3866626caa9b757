"""What a Tensor stands for: an immutable array, here or on a worker, that may not exist yet."""

from __future__ import annotations

import concurrent.futures
import functools
from typing import TYPE_CHECKING, TypeAlias

from ringleader.client.operation import Operation
from ringleader.client.remote_stream import RemoteStream
from ringleader.client.session import Session
from ringleader.cluster import forking
from ringleader.core import encoding
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.ops import Spec
from ringleader.proto import core_pb2
from ringleader.runtime.memory import OUTPUT_BITS, Ledger

if TYPE_CHECKING:
    from ringleader.client.devices import Device


class LocalValue:
    """An array in this process. Without a `device` it is a constant that no Tensor holds."""

    _ledger: Ledger | None = None

    def __init__(
        self, spec: Spec, device: Device | None, producer: Operation | None = None
    ) -> None:
        self.spec = spec
        self.device = device
        self.producer = producer
        self.array: Array | None = None

    @classmethod
    def of(cls, array: Array, device: Device | None = None) -> LocalValue:
        """Wrap a packed array that nobody will change."""
        value = cls(Spec(array.dtype, array.shape), device)
        value.fill(array)
        return value

    def fill(self, array: Array) -> None:
        """Give the value its array."""
        self.array = array
        if self.device is not None:
            self._ledger = self.device.client.local_ledger
            self._ledger.add(array.nbytes)

    @functools.cached_property
    def encoded(self) -> core_pb2.Tensor:
        """The array, to ride in an op."""
        assert self.array is not None
        return encoding.encode_tensor(self.array)

    def read(self, deadline: Deadline) -> Array:
        """Wait for the array. It is shared, so the caller must not change it."""
        if self.array is None and self.producer:
            self.producer.wait(deadline)
        assert self.array is not None
        return self.array

    def __del__(self) -> None:
        if self._ledger is not None and self.array is not None:
            self._ledger.remove(self.array.nbytes)


class RemoteValue:
    """A tensor on a worker, which is released when this object is.

    The release goes down the `home` stream, behind every op there that reads the tensor. Ops of
    other streams hold this object until they end.
    """

    __slots__ = ("device", "handle", "home", "producer", "session", "spec")

    def __init__(
        self,
        spec: Spec,
        device: Device,
        session: Session,
        home: RemoteStream,
        producer: Operation,
        index: int = 0,
    ) -> None:
        self.spec = spec
        self.device = device
        self.session = session
        self.home = home
        self.producer = producer
        self.handle = producer.id << OUTPUT_BITS | index

    def check_alive(self) -> None:
        """Raise if the tensor has gone with its worker or its context."""
        if lost := self.session.lost:
            raise lost.reworded(f"a tensor on {self.device} is gone: {lost}")

    def read(self, deadline: Deadline) -> Array:
        """Wait for the tensor and fetch it."""
        forking.refuse_child()
        producer = self.producer
        if self.spec.nbytes <= encoding.MAX_INLINE_BYTES and not (producer.work or producer.error):
            # Asking before the op is done saves a round trip.
            try:
                array = self.home.read(self.handle, self).result(deadline.remaining)
            except concurrent.futures.TimeoutError:
                raise producer.overdue(deadline) from None
            if array is not None:
                return array
        producer.wait(deadline)
        self.check_alive()
        return self.session.courier.download(self.session.id, self.handle, deadline)

    def __del__(self) -> None:
        # Ctrl-C can stop `__init__` short.
        if hasattr(self, "handle") and not self.session.lost:
            self.home.outbox.append(self.handle)


Value: TypeAlias = LocalValue | RemoteValue
