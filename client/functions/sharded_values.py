"""What branches, loops and tapes must know of sharded values, since a graph holds only shards.

The gradient of a replicated value is the sum of its replicas' gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ringleader.client.devices.sharded.device import ShardedDevice
from ringleader.client.devices.sharded.value import REPLICATED, ShardedValue, Sharding
from ringleader.client.dispatch import collectives
from ringleader.client.dispatch.dispatcher import dispatch, move
from ringleader.client.dispatch.values import Value
from ringleader.client.tensors.tensor import Tensor, asarray
from ringleader.core.graphs.nodes import Node
from ringleader.core.ops import calculus
from ringleader.runtime.ops import collective_ops


def conformed(model: Value, x: Any) -> Any:
    """Split a result as `model` is, since every branch and every round must give like shards."""
    if not isinstance(model, ShardedValue) or (tensor := asarray(x)).ndim != model.ndim:
        return x
    sharding = model.sharding
    if model.axis is not None and not (model.spec.known and tensor.shape == model.shape):
        if tensor.device is model.device and tensor._value.axis == model.axis:
            return tensor
        sharding = model.placement.even(tensor.shape, model.axis)
    return _split(model.device, tensor, sharding)


def replicated(x: Any) -> Any:
    """Give each device of a sharded tensor all of it."""
    is_split = isinstance(x, Tensor) and x._value.axis is not None
    return _split(x.device, x, REPLICATED) if is_split else x


def summed_replicas(form: Value, gradients: Sequence[Value]) -> Sequence[Value]:
    """Return the leaves of a value's gradient, given the gradients of its leaves."""
    if not isinstance(form, ShardedValue):
        return gradients
    devices = form.placement.components
    if form.axis is not None:
        return [*map(move, gradients, devices)]  # A variable keeps the client's shard on a worker.
    return collectives.run(collective_ops.all_reduce, gradients, devices, ("sum",), None)


def gradient_splitter(form: Value) -> Callable[[Tensor], Value]:
    """Return a function that arranges a value's gradient as the value is."""
    device = form.device
    if not isinstance(form, ShardedValue):
        return lambda g: move(g._value, device) if g._value.is_sharded else g._value
    if not form.spec.known:
        return lambda g: dispatch(calculus.broadcast_like, [g._value, form], {}, device)[0]
    # This keeps no shards alive.
    sharding = form.sharding
    return lambda g: _split(device, g, sharding)._value


def forms_of(node: Node, leaves: Sequence[Value]) -> list[ShardedValue]:
    """Return the outputs and then the inputs of the op that a `whole_op` node stands for."""
    axes = node.attributes["axes"]
    size = len(leaves) // len(axes)
    placement = ShardedDevice(node.devices[:size])._placement
    return [
        ShardedValue(placement, leaves[index * size : (index + 1) * size], axis)
        for index, axis in enumerate(axes)
    ]


def _split(device: Any, x: Tensor, sharding: Sharding) -> Tensor:
    split: Tensor = device.custom._split(x, sharding)
    return split
