"""The table of sharding rules, and what happens to an op that has none.

A rule gets the `Call`, and then the op's inputs and attributes, which have been checked. It returns
the outputs, or None to have the inputs gathered.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ringleader.client.devices.sharded import shardings, shards
from ringleader.client.devices.sharded.value import REPLICATED, Placement, ShardedValue
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.client.dispatch.inference import predict
from ringleader.client.dispatch.values import LocalValue
from ringleader.core.ops import OpDef, Spec, decompositions
from ringleader.runtime.ops.sharded import redistribution

# LAPACK may choose other signs on another kind of processor, and the replicas would disagree.
_LAPACK = {op for op in vars(decompositions).values() if isinstance(op, OpDef)}


class Call(NamedTuple):
    """An op on a sharded device, and its whole outputs' specs."""

    op: OpDef
    placement: Placement
    outputs: Sequence[Spec]


Rule: TypeAlias = Callable[..., Sequence[ShardedValue] | None]
R = TypeVar("R", bound=Rule)


class _Entry(NamedTuple):
    rule: Rule
    dynamic: bool
    always: bool


_RULES: dict[str, _Entry] = {}


def rule(*ops: OpDef, dynamic: bool = False, always: bool = False) -> Callable[[R], R]:
    """Declare the sharding rule of some ops.

    In a traced function an input's lengths may be unknown, and only a `dynamic` rule is then used.
    Without `always`, an op whose inputs are all replicated simply runs on each device.
    """

    def declare(function: R) -> R:
        _RULES.update((op.name, _Entry(function, dynamic, always)) for op in ops)
        return function

    return declare


def run(
    placement: Placement, op: OpDef, inputs: Sequence[ShardedValue], attributes: Mapping[str, Any]
) -> Sequence[ShardedValue]:
    """Submit an op on whole arrays."""
    call, entry = Call(op, placement, predict(op, inputs, attributes).outputs), _RULES.get(op.name)
    if inputs and not (entry and entry.always) and _stays_replicated(call, inputs):
        if op.stateful or op.module or op in _LAPACK:
            return _once(call, inputs, attributes)
        return shards.on_each(op, inputs, None, **attributes)
    applies = entry and (entry.dynamic or all(x.spec.known for x in inputs))
    if entry and applies and (outputs := entry.rule(call, *inputs, **attributes)) is not None:
        return outputs
    if split := [x.spec for x in inputs if x.axis is not None]:
        for spec in (*split, *call.outputs):
            redistribution.check_gatherable(op.name, spec.nbytes)
    return _once(call, [_gathered(x, op) for x in inputs], attributes)


def _stays_replicated(call: Call, inputs: Sequence[ShardedValue]) -> bool:
    """Replicated inputs give a replicated result, unless it is large, and larger than they."""
    if any(x.axis is not None for x in inputs):
        return False
    most = max(shardings.SMALL_BYTES, sum(x.spec.nbytes for x in inputs))
    return all(spec.nbytes <= most for spec in call.outputs)


def _gathered(x: ShardedValue, op: OpDef) -> ShardedValue:
    if x.axis is None:
        return x
    return shards.on_all(
        redistribution.gather, [x], [(x.spec, REPLICATED)], axis=x.axis, op=op.name
    )[0]


def _once(
    call: Call, inputs: Sequence[ShardedValue], attributes: Mapping[str, Any]
) -> Sequence[ShardedValue]:
    """Run an op on the first device, and give its results to all."""
    first, *others = call.placement.components
    results = dispatch(call.op, [x.parts[0] for x in inputs], attributes, first)
    ignored = [LocalValue.of(np.empty(0))] * len(others)
    sent = [ShardedValue(call.placement, [y, *ignored], None) for y in results]
    outputs = [(y.spec, REPLICATED) for y in results]
    return shards.on_all(redistribution.replicate, sent, outputs) if sent else []
