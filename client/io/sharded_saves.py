"""Streams sharded arrays through the one device that writes their file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.client.devices.sharded import shards
from ringleader.client.devices.sharded.value import REPLICATED, Placement, ShardedValue
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.dispatcher import dispatch, move
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import LocalValue, Value
from ringleader.client.execution.scheduler import defer_waits
from ringleader.core.dtypes import Array
from ringleader.core.ops import Spec, indexing
from ringleader.runtime.ops import storage_ops
from ringleader.runtime.ops.sharded import redistribution, storage
from ringleader.storage.arrays import slabs
from ringleader.storage.files import own_files
from ringleader.storage.urls import Url


def save(values: Sequence[Value], host: Device, *, url: str, keys: Any) -> None:
    """Have `host` write values, some of which are split. The rest are on real devices."""
    if not host.is_local:
        _save_on_worker(values, host, url=url, keys=keys)
    elif not scope.trace:
        arrays = [_streamed(x) if isinstance(x, ShardedValue) else x.read() for x in values]
        storage_ops.write(own_files(), Url.parse(url), keys, arrays)
    else:
        wholes = [_gathered(x, host) if isinstance(x, ShardedValue) else x for x in values]
        dispatch(storage_ops.save, wholes, {"url": url, "keys": keys}, host)


def _gathered(x: ShardedValue, host: Device) -> Value:
    """A graph's op in the client gets whole arrays. Only the workers may know how large one is."""
    redistribution.check_gatherable(op := "a traced save by the client", x.spec.nbytes)
    if not x.spec.known:
        (x,) = shards.on_all(redistribution.gather, [x], [(x.spec, REPLICATED)], axis=x.axis, op=op)
    return move(x, host)


def _save_on_worker(values: Sequence[Value], host: Device, **keywords: Any) -> None:
    """The writer is a rank of its own, before those of each sharded device."""
    placements = [*dict.fromkeys(x.placement for x in values if isinstance(x, ShardedValue))]
    devices = (host, *(device for each in placements for device in each.components))
    everyone, inputs = Placement(placements[0].device, devices), []
    for x in values:
        nothing = LocalValue.of(np.empty((0,) * max(1, x.spec.ndim), x.dtype))
        parts = [nothing if x.is_sharded else x]
        for each in placements:
            if isinstance(x, ShardedValue) and x.placement == each:
                parts += x.parts
            else:
                parts += [nothing] * len(each.components)
        inputs.append(ShardedValue(everyone, parts, None))
    done = Spec(np.dtype(np.float64), (0,)), REPLICATED
    shards.on_all(storage.save, inputs, [done], axes=tuple(x.axis for x in values), **keywords)


def _streamed(x: ShardedValue) -> slabs.Streamed:
    assert x.axis is not None
    boxes = slabs.shard_boxes(x.shape, x.axis, x.sharding.lengths)

    def cut(part: Value, key: Sequence[slice]) -> Value:
        bounds = tuple((each.start, each.stop, None) for each in key)
        return dispatch(indexing.getitem, [part], {"key": bounds}, part.device)[0]

    def fetched(box: slabs.Box) -> Array:
        with defer_waits(wait=False):
            pieces = [
                (slabs.within(box, own), cut(part, slabs.within(own, box)))
                for part, own in zip(x.parts, boxes, strict=True)
                if slabs.overlap(box, own)
            ]
        slab = np.empty(slabs.shape_of(box), x.dtype)
        for key, piece in pieces:
            slab[key] = piece.read()
        return slab

    in_order = slabs.cut(x.dtype.itemsize, slabs.whole(x.shape))
    return slabs.Streamed(x.dtype, x.shape, map(fetched, in_order))
