"""What sharding rules are made of: moving shards, and running ops on them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ringleader.client.devices.sharded.value import REPLICATED, Placement, ShardedValue, Sharding
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.dispatcher import dispatch, move
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.core import dtypes
from ringleader.core.ops import OpDef, Spec, indexing, manipulation, rules
from ringleader.runtime.ops.sharded import redistribution


def on_whole(op: OpDef, /, *inputs: Value, **attributes: Any) -> list[ShardedValue]:
    """Run an op on whole arrays, by its own sharding rule."""
    outputs: Any = dispatch(op, inputs, attributes)
    return list(outputs)


def on_each(
    op: OpDef, inputs: Sequence[ShardedValue], axis: int | None, /, **attributes: Any
) -> list[ShardedValue]:
    """Run an op on each device's shards. The outputs are split along `axis`."""
    placement = inputs[0].placement
    rows = [
        dispatch(op, [x.parts[rank] for x in inputs], attributes, device)
        for rank, device in enumerate(placement.components)
    ]
    return [ShardedValue(placement, parts, axis) for parts in zip(*rows, strict=True)]


def on_each_with(
    op: OpDef,
    inputs: Sequence[ShardedValue],
    axis: int | None,
    attributes: Sequence[Mapping[str, Any]],
) -> ShardedValue:
    """Like `on_each`, for an op with one output and other attributes on each device."""
    placement = inputs[0].placement
    parts = [
        dispatch(op, [x.parts[rank] for x in inputs], attributes[rank], device)[0]
        for rank, device in enumerate(placement.components)
    ]
    return ShardedValue(placement, parts, axis)


def on_all(
    kernel: OpDef,
    inputs: Sequence[ShardedValue],
    outputs: Sequence[tuple[Spec, Sharding]],
    /,
    **keywords: Any,
) -> list[ShardedValue]:
    """Run an `spmd` kernel, given each output's whole spec and how it will be split."""
    placement = inputs[0].placement
    size = len(placement.components)
    stated = tuple((*spec, axis, lengths or (None,) * size) for spec, (axis, lengths) in outputs)
    options = stated, tuple(keywords.items())
    call = {"devices": placement.components, "size": size, "options": options, "timeout": None}
    parts = dispatch(kernel, [part for x in inputs for part in x.parts], call)
    return [
        ShardedValue(placement, parts[index * size : (index + 1) * size], sharding.axis)
        for index, (_, sharding) in enumerate(outputs)
    ]


def shared(placement: Placement, value: Value) -> ShardedValue:
    """Treat another device's value as replicated. Each op that uses it copies what it needs."""
    return ShardedValue(placement, [value] * len(placement.components), None)


def placed(x: ShardedValue) -> ShardedValue:
    """Return a new value whose shards are on their devices."""
    return ShardedValue(x.placement, [*map(move, x.parts, x.placement.components)], x.axis)


def replicated(x: ShardedValue) -> ShardedValue:
    """Give every device the whole array."""
    return redistributed(x, REPLICATED)


def redistributed(x: ShardedValue, sharding: Sharding) -> ShardedValue:
    """Return `x` split in another way. Lengths that are not known come out even."""
    axis, lengths = sharding
    known = None not in lengths
    if known and x.sharding == sharding:
        return x
    if known and x.axis is None and axis is not None:
        cuts = zip(x.parts, redistribution.spans(lengths), x.placement.components, strict=True)
        parts = [_slice(part, axis, span, to) for part, span, to in cuts]
        return ShardedValue(x.placement, parts, axis)
    moves = {"source": x.axis, "target": axis, "lengths": lengths if known else None}
    return on_all(redistribution.redistribute, [x], [(x.spec, sharding)], **moves)[0]


def transferred(x: ShardedValue, axis: int, placement: Placement) -> ShardedValue:
    """Copy an array that is split along `axis` to another sharded device, piece by piece."""
    held = [*zip(x.parts, redistribution.spans(x.sharding.lengths), strict=True)]
    shares, parts = redistribution.spans(placement.even(x.shape, axis).lengths), []
    for share, device in zip(shares, placement.components, strict=True):
        pieces = [
            _slice(part, axis, range(both.start - span.start, both.stop - span.start), device)
            for part, span in held
            if (both := redistribution.overlap(span, share))
        ] or [_slice(x.parts[0], axis, range(0), device)]
        parts.append(dispatch(manipulation.concat, pieces, {"axis": axis}, device)[0])
    return ShardedValue(placement, parts, axis)


def split_as(x: ShardedValue, like: ShardedValue) -> ShardedValue:
    """Give `x` the split of an array of its shape, or only the axis if the lengths are unknown."""
    if x.axis == like.axis and None in like.sharding.lengths:
        return x
    return redistributed(x, like.sharding)


def aligned(
    inputs: Sequence[ShardedValue],
    axes: Sequence[int | None],
    sharding: Sharding,
    *,
    broadcasts: bool = True,
) -> list[ShardedValue]:
    """Split each input along its one of `axes` with the lengths of `sharding`, or replicate it."""
    pairs = list(zip(inputs, axes, strict=True))
    cut = {i: axis for i, (_, axis) in enumerate(pairs) if axis is not None}
    if None not in sharding.lengths and all(None not in inputs[i].shape for i in cut):
        return [redistributed(x, sharding.along(axis)) for x, axis in pairs]
    # Only the workers can tell whether lengths that depend on data agree.
    moved = [
        x
        if x.axis in (axis, None)
        else replicated(x)
        if axis is None
        else redistributed(x, x.placement.even(x.shape, axis))
        for x, axis in pairs
    ]
    if len({moved[i] for i in cut}) > 1 or any(moved[i].axis is None for i in cut):
        given, unknown = [moved[i] for i in cut], (None,) * len(sharding.lengths)
        outputs = [
            (
                Spec(moved[i].dtype, rules.replaced(moved[i].shape, axis, None)),
                Sharding(axis, unknown),
            )
            for i, axis in cut.items()
        ]
        split = tuple(x.axis is not None for x in given)
        results = on_all(
            redistribution.align,
            given,
            outputs,
            axes=tuple(cut.values()),
            split=split,
            broadcasts=broadcasts,
        )
        for i, result in zip(cut, results, strict=True):
            moved[i] = result
    return moved


def _slice(whole: Value, axis: int, span: range, to: Device) -> Value:
    """Slice where the array is, so that only the shard travels."""
    if whole.array is not None:
        view = redistribution.along(whole.array, axis, span)
        # A view that outlasted its upload would keep the whole array alive.
        return LocalValue.of(dtypes.packed(view.copy() if to.is_local or scope.trace else view))
    key = (*[indexing.ALL] * axis, (span.start, span.stop, None))
    return dispatch(indexing.getitem, [whole], {"key": key})[0]
