"""ShardedDevice: whole arrays, each split over several devices."""

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.client.devices.custom import CustomDevice, OpCall, outside, own_value
from ringleader.client.devices.sharded import rules, shards, table, tracing  # noqa: F401 (declare rules)
from ringleader.client.devices.sharded.element import Element, is_element
from ringleader.client.devices.sharded.value import REPLICATED, Placement, ShardedValue, Sharding
from ringleader.client.dispatch import dispatcher, placement
from ringleader.client.dispatch.inference import predict
from ringleader.client.dispatch.recording import function_op
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.tensors.operands import snapshot
from ringleader.client.tensors.tensor import Tensor, apply, asarray, tensor_of
from ringleader.core.arguments import integer
from ringleader.core.dtypes import DType, is_packed, is_string
from ringleader.core.encoding import MAX_INLINE_BYTES
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.ops import OpDef, indexing, manipulation, variables
from ringleader.core.ops.rules import axis_of
from ringleader.core.text import listing

_MAX_SNAPSHOT_BYTES = 8 << 20

_existing = weakref.WeakValueDictionary[Any, "ShardedDevice"]()


class ShardedDevice(CustomDevice):
    """A device whose tensors are whole arrays, each split along one axis or else replicated.

    New arrays are split by rows, as `numpy.array_split` does. Two that are made of the same
    `devices` are the same device.
    """

    def __init__(self, devices: Iterable[Any]) -> None:
        if isinstance(devices, str) or not isinstance(devices, Iterable):
            raise InvalidTypeError("a sharded device takes a list of devices")
        components = tuple(placement.place([], device) for device in devices)
        if not components:
            raise InvalidArgumentError("a sharded device needs at least one device")
        if custom := [device for device in components if device.custom]:
            raise InvalidArgumentError(f"shards need real devices, and {custom[0]} is a custom one")
        if len({device.devices for device in components}) > 1:
            raise InvalidArgumentError(f"{listing(components)} belong to several contexts")
        if same := _existing.get(key := (components[0].devices, components)):
            vars(self).update(vars(same))
            return
        with scope.changed(device=components[0]):
            super().__init__()
        self._placement = Placement(self._device, components)
        self._device.client.holdings.add(self._device, [device.task for device in components])
        self._device.host = components[0]
        _existing[key] = self

    def __eq__(self, other: object) -> bool:
        """A sharded device equals any other of the same devices, and its tensors' `.device`."""
        name = other.name if isinstance(other, ShardedDevice) else other
        return isinstance(name, str) and name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def components(self) -> list[str]:
        """The full names of the devices that hold the shards, in order."""
        return list(self._placement.components)

    def split_axis(self, tensor: Tensor) -> int | None:
        """Return the axis along which a tensor is split, or None if it is replicated."""
        return self._own(tensor._described if isinstance(tensor, Tensor) else tensor).axis

    def shards(self, tensor: Tensor) -> list[Tensor]:
        """Return each device's tensor. Writing to one does not change the whole."""
        whole = tensor_of(tensor)._value
        x = self._own(own_value(Tensor(whole)))
        if not scope.tapes:
            return [*map(Tensor, x.parts)]
        with outside():
            # Values of their own, which the tape can tell from those that `from_shards` joined.
            parts = [apply(manipulation.identity, Tensor(p), device=p.device) for p in x.parts]
        axis = x.axis

        def gradient(g: list[Tensor]) -> list[Tensor]:
            return [sum(g[1:], g[0]) if axis is None else self.from_shards(g, axis)]

        dispatcher.recorded(
            function_op("shards", gradient), [whole], {}, [p._value for p in parts], None
        )
        return parts

    def from_shards(self, tensors: Iterable[Any], axis: int = 0) -> Tensor:
        """Join one tensor for each device along `axis`. None that is there already moves."""
        if isinstance(tensors, Tensor) or not isinstance(tensors, Iterable):
            raise InvalidTypeError("from_shards takes a list with one tensor for each device")
        components = self._placement.components
        if len(given := list(tensors)) != len(components):
            raise InvalidArgumentError(
                f"{self.name} has {len(components)} shards, not {len(given)}"
            )
        parts = [tensor_of(asarray(x, device=at)) for x, at in zip(given, components, strict=True)]
        for part in parts:
            part._value.settle()
        (spec,) = predict(
            manipulation.concat, (p._value for p in parts), {"axis": integer(axis, "axis")}
        ).outputs
        values = [
            own_value(asarray(part, dtype=spec.dtype, device=at))
            for part, at in zip(parts, components, strict=True)
        ]
        joined = ShardedValue(self._placement, values, axis_of(spec.ndim, integer(axis, "axis")))
        if scope.tapes:
            sharding = joined.sharding
            op = function_op("from_shards", lambda g: self.shards(self._split(g[0], sharding)))
            dispatcher.recorded(op, [part._value for part in parts], {}, [joined], None)
        return Tensor(joined)

    def reshard(self, tensor: Any, axis: int | None) -> Tensor:
        """Return a tensor split evenly along `axis`, or for None replicated."""
        x = tensor_of(tensor)
        if axis is None:
            return self._split(x, REPLICATED)
        return self._split(x, self._placement.even(x.shape, axis_of(x.ndim, integer(axis, "axis"))))

    def execute(self, op: OpCall, inputs: list[Tensor]) -> list[Tensor]:
        """Run an op by its sharding rule."""
        wholes, attributes = self._admit(inputs), op.attributes
        if op._op is indexing.getitem and is_element(wholes[0], attributes["key"]):
            return [Tensor(Element(wholes[0], attributes["key"]))]
        run = functools.partial(table.run, self._placement, op._op, wholes, attributes)
        return [*map(Tensor, self._submit(op._op, wholes, attributes, run))]

    def copy_on(self, tensor: Tensor) -> Tensor:
        """Split another device's tensor by rows."""
        return self.reshard(tensor, 0 if tensor.ndim else None)

    def copy_off(self, tensor: Tensor, device: str) -> Tensor:
        """Join the shards on one device."""
        x = self._own(own_value(tensor))
        if x.axis is None:
            return Tensor(next((p for p in x.parts if p.device == device), x.parts[0]))
        return apply(manipulation.concat, *map(Tensor, x.parts), axis=x.axis, device=device)

    def _upload(self, source: Any, dtype: DType | None) -> Value | None:
        """Send a large array one shard at a time. The caller waits, so it needs no snapshot."""
        if type(source) not in (np.ndarray, np.memmap) or source.nbytes <= _MAX_SNAPSHOT_BYTES:
            return None
        # Converting to strings could give each shard another width.
        converts = source.dtype.kind in "OT" or (dtype is not None and is_string(dtype))
        if converts or not source.ndim or scope.trace:
            return None
        parts, components = [], self._placement.components
        for rows, device in zip(np.array_split(source, len(components)), components, strict=True):
            as_it_is = (
                not device.is_local and is_packed(rows) and (dtype is None or dtype == rows.dtype)
            )
            shard = LocalValue.of(np.asarray(rows) if as_it_is else snapshot(rows, dtype))
            with outside():
                parts.append(part := dispatcher.move(shard, device))
            for producer in part.producers():
                producer.join()
            del shard
        return ShardedValue(self._placement, parts, 0)

    def _own(self, value: Any) -> ShardedValue:
        if not isinstance(value, Value):
            raise InvalidTypeError(f"a {type(value).__name__} is not a tensor of {self.name}")
        if not isinstance(value, ShardedValue) or value.device is not self._device:
            raise InvalidArgumentError(f"a tensor on {Tensor(value).device} is not on {self.name}")
        return value

    def _submit(
        self,
        op: OpDef,
        inputs: Sequence[ShardedValue],
        attributes: Mapping[str, Any],
        run: Callable[[], Sequence[ShardedValue]],
    ) -> Sequence[ShardedValue]:
        """Return the outputs of `run`, which carries out an op."""
        trace = scope.trace
        nodes = len(trace.builder.nodes) if trace else 0
        with defer_waits():
            outputs = run() if op is variables.create else [*map(shards.placed, run())]
        if trace and not op.access and tracing.crossed_shards(trace, nodes):
            return tracing.noted(trace, op, inputs, attributes, outputs)
        return outputs

    def _split(self, tensor: Tensor, sharding: Sharding) -> Tensor:
        source = tensor._value
        with outside():
            x = self._whole(Tensor(source))
            (result,) = self._submit(
                manipulation.identity, [x], {}, lambda: [shards.redistributed(x, sharding)]
            )
        recorded = dispatcher.recorded(manipulation.identity, [source], {}, [result], self._device)
        return Tensor(recorded[0])

    def _whole(self, tensor: Tensor) -> ShardedValue:
        value = own_value(tensor)
        value.settle()
        if isinstance(value, ShardedValue) and value.device is self._device:
            return value
        if isinstance(value, ShardedValue) and value.axis is not None and value.spec.known:
            return shards.transferred(value, value.axis, self._placement)
        if value.device and value.device.custom:
            value = dispatcher.move(value, self._placement.components[0])
        return shards.shared(self._placement, value if value.edge else value.usable())

    def _admit(self, inputs: Sequence[Tensor]) -> list[ShardedValue]:
        """Split what comes from elsewhere by rows, unless it is small and goes with our own."""
        ours = [x._value.device is self._device for x in inputs]
        wholes = [*map(self._whole, inputs)]
        most = MAX_INLINE_BYTES if any(ours) else -1
        return [
            x
            if own or x.spec.nbytes <= most
            else shards.redistributed(x, self._placement.even(x.shape))
            for x, own in zip(wholes, ours, strict=True)
        ]
