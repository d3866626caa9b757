"""load and save: a device reads or writes a file itself."""

import contextlib
import itertools
import json
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from ringleader.client import scopes
from ringleader.client.devices import placement
from ringleader.client.devices.device import Device
from ringleader.client.dispatch import dispatch, move
from ringleader.client.execution.executor import Executor
from ringleader.client.execution.operation import Operation
from ringleader.client.tensor import Tensor, apply, value_of
from ringleader.client.values import Value
from ringleader.core import dtypes
from ringleader.core.deadline import Deadline
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, RingleaderError
from ringleader.runtime import storage_ops
from ringleader.storage import layout, progress
from ringleader.storage.urls import Url

# Tells a worker's cache that this process has written something since it last looked.
_saves = itertools.count(1)
_revision = [0]
# A save must not overtake these.
_loads: weakref.WeakSet[Operation] = weakref.WeakSet()


def load(
    url: Any, *, key: str | None = None, shard: Any = None, mmap: bool = False, device: Any = None
) -> Tensor:
    """Have the current device read a .npy or safetensors file. A worker need not have finished.

    `key` chooses among a safetensors file's tensors. `shard=(i, n)` reads only part `i` of the
    rows, split as `numpy.array_split` does. `mmap` maps a local file as read-only memory.
    """
    if not isinstance(key, str | None):
        raise InvalidTypeError(f"key must be a string, not a {type(key).__name__}")
    target = placement.place([], device)
    host = target.host
    source: dict[str, Any] = {"url": _as_seen_from(host, url), "key": key, "revision": _revision[0]}
    source["shard"] = layout.check_shard(shard)
    with at_once(host):
        dtype, shape = report(dispatch(storage_ops.describe, [], source, host)[0])
    found = {"dtype": dtypes.named(dtype), "shape": tuple(shape), "mmap": bool(mmap)}
    _check_traced_order(source["url"], host)
    if target.is_local and not scopes.scope.trace:
        with at_once(target):
            return apply(storage_ops.load, device=target, **source, **found)
    loaded = apply(storage_ops.load, device=target, **source, **found)
    _loads.update(leaf.producer for leaf in loaded._value.leaves() if leaf.producer)
    return loaded


def save(url: Any, t: Any, *, key: str | None = None, device: Any = None) -> None:
    """Have the current device write a file, whole or not at all, and wait until it is durable.

    It is safetensors if its name ends so, and then `t` may be a dict. Any other is .npy.
    """
    named = Url.parse(url).path.lower().endswith(".safetensors")
    if not named and (isinstance(t, Mapping) or key is not None):
        raise InvalidArgumentError("only a .safetensors file has keys, or holds several tensors")
    tensors = t if isinstance(t, Mapping) else {"tensor" if key is None else key: t}
    if not all(isinstance(name, str) for name in tensors):
        raise InvalidTypeError("a tensor's key must be a string")
    values = [*map(value_of, tensors.values())]
    target = placement.place(values, device)
    host = target.host
    values = [move(x, host) if x.device and x.device.custom else x for x in values]
    attributes: dict[str, Any] = {
        "url": _as_seen_from(host, url),
        "keys": tuple(tensors) if named else None,
    }
    if scopes.scope.trace:
        _check_traced_order(attributes["url"], host)
        dispatch(storage_ops.save, values, attributes, host)
        return
    for earlier in list(_loads):
        with contextlib.suppress(RingleaderError):
            earlier.wait(Deadline(None))
    total = 0 if host.is_local else sum(value.spec.nbytes for value in values)
    bar = progress.shown(f"saving {Url.parse(url)}", total) if total else contextlib.nullcontext()
    try:
        with at_once(host), bar:
            dispatch(storage_ops.save, values, attributes, host)
    finally:
        _revision[0] = next(_saves)


@contextlib.contextmanager
def at_once(device: Device) -> Iterator[None]:
    """Run a block's ops now, and raise their errors without stopping the thread's executor."""
    with device.client.using(Executor("sync")), scopes.changed(trace=None, tapes=()):
        yield


def report(value: Value) -> Any:
    """Return what a storage op said."""
    return json.loads(value.read(Deadline(None)).tobytes())


def _as_seen_from(device: Device, url: Any) -> str:
    """This process may change its directory before a queued op runs."""
    parsed = Url.parse(url)
    return (parsed.anchored() if device.is_local else parsed).whole


def _check_traced_order(url: Any, device: Device) -> None:
    """In a graph, only the ops of one task are in order."""
    for node in scopes.scope.trace.builder.nodes.values() if scopes.scope.trace else ():
        same_file = node.op == storage_ops.save.name and node.attributes["url"] == url
        if same_file and node.devices[0].task != device.task:
            raise InvalidArgumentError(
                f"a traced function saves {Url.parse(url)} on {node.devices[0]}, so it cannot also "
                f"use it on {device}"
            )
