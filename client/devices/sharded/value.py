"""ShardedValue: a whole array, as one value on each of several devices."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.client.devices.custom import CustomValue
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.operation import FOREVER
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.ops import Dims, Spec, rules
from ringleader.runtime.ops.sharded.redistribution import along, even, spans


class Sharding(NamedTuple):
    """The split axis, and each shard's length along it, which is None while it depends on data."""

    axis: int | None
    lengths: Dims = ()

    def along(self, axis: int | None) -> "Sharding":
        """Return the same lengths on another axis, or for None no split."""
        return REPLICATED if axis is None else Sharding(axis, self.lengths)


REPLICATED = Sharding(None)


class Placement(NamedTuple):
    """A sharded device, and the real devices that hold its shards."""

    device: Device
    components: tuple[Device, ...]

    def even(self, shape: Dims, axis: int = 0) -> Sharding:
        """Return the split that `numpy.array_split` makes. A scalar is replicated."""
        if not shape:
            return REPLICATED
        size, total = len(self.components), shape[axis]
        return Sharding(axis, (None,) * size if total is None else tuple(even(total, size)))


class ShardedValue(CustomValue):
    """`parts` are the shards. If `axis` is None, each is the whole array."""

    is_sharded = True

    def __init__(self, placement: Placement, parts: Sequence[Value], axis: int | None) -> None:
        self.placement, self.device, self.parts, self.axis = (
            placement,
            placement.device,
            parts,
            axis,
        )
        self._dtype = parts[0].dtype
        self._measure()

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        """The whole array's dtype and shape."""
        return self._spec

    @property
    def shape(self) -> Dims:
        """The whole array's shape."""
        return self._spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._spec.shape)

    @property
    def sharding(self) -> Sharding:
        """How the array is split."""
        if (axis := self.axis) is None:
            return REPLICATED
        return Sharding(axis, tuple(part.spec.shape[axis] for part in self.parts))

    def with_leaves(self, leaves: Iterator[Value]) -> "ShardedValue":
        """See `Value.with_leaves`."""
        return ShardedValue(self.placement, [next(leaves) for _ in self.parts], self.axis)

    def settle(self) -> Spec:
        """See `Value.settle`."""
        if not self._spec.known:
            for part in self.parts:
                part.settle()
            self._measure()
        return self._spec

    def read(self, deadline: Deadline = FOREVER) -> Array:
        """Fetch the whole array, with no more than one shard in memory beside it."""
        if self.axis is None:
            return self.parts[0].read(deadline)
        reads = [part.start_read() for part in self.parts]
        if not self._spec.known or self.is_traced:
            return np.concatenate([read(deadline) for read in reads], self.axis)
        whole = np.empty(self.shape, self.dtype)
        for read, span in zip(reads, spans(self.sharding.lengths), strict=True):
            along(whole, self.axis, span)[...] = read(deadline)
        return whole

    def describe(self) -> str:
        """See `Value.describe`."""
        split = "replicated" if self.axis is None else f"split along axis {self.axis}"
        state = next(filter(None, (part._state() for part in self.parts if part.array is None)), "")
        return f"{self.spec} on {self.device}, {split}{state}"

    def _measure(self) -> None:
        shape: Any = self.parts[0].spec.shape
        if self.axis is not None:
            shape = rules.replaced(shape, self.axis, rules.total(self.sharding.lengths))
        self._spec = Spec(self.dtype, shape)
