"""load and save: a device reads or writes a file itself."""

import contextlib
import functools
import itertools
import json
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ringleader.client.devices.custom import outside
from ringleader.client.devices.sharded.device import ShardedDevice
from ringleader.client.devices.sharded.value import Placement, ShardedValue
from ringleader.client.dispatch import placement
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.dispatcher import dispatch, move
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.client import Client
from ringleader.client.execution.operation import Operation, reported
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.io import sharded_saves
from ringleader.client.io.file_names import FileNames
from ringleader.client.tensors.operands import value_of
from ringleader.client.tensors.tensor import Tensor, apply
from ringleader.core import dtypes
from ringleader.core.arrays import array_likes
from ringleader.core.errors import (
    AbortedError,
    InvalidArgumentError,
    InvalidTypeError,
    RingleaderError,
)
from ringleader.core.graphs.nodes import Node
from ringleader.core.ops import OpDef, Spec
from ringleader.runtime.ops import storage_ops
from ringleader.runtime.ops.sharded import storage as sharded_ops
from ringleader.storage import progress
from ringleader.storage.arrays import array_files, stored_array
from ringleader.storage.filesystems.identity import FileId
from ringleader.storage.urls import Url

# Tells a worker's cache that this process has written something since it last looked.
_saves = itertools.count(1)
_revision = [0]
# A save must not overtake these.
_loads: weakref.WeakSet[Operation] = weakref.WeakSet()
# The clients whose traced functions use files, and may still be running.
_tracers: weakref.WeakSet[Client] = weakref.WeakSet()


def load(
    url: Any, *, key: str | None = None, shard: Any = None, mmap: bool = False, device: Any = None
) -> Tensor:
    """Have the current device read a .npy, .npz or safetensors file, perhaps after this returns.

    `key` chooses among a file's tensors. `shard=(i, n)` reads only part `i` of the rows, split as
    `numpy.array_split` does. `mmap` maps a local file as read-only memory. On a sharded device,
    each component reads its own rows.
    """
    if not isinstance(key, str | None):
        raise InvalidTypeError(f"key must be a string, not a {type(key).__name__}")
    name, shard = Url.parse(url), stored_array.check_shard(shard)
    target = placement.place([], device)
    if error := _follow_traced_functions(target.host):
        raise reported(error).reworded()
    source = _find(name, key, shard, target.host)
    if isinstance(target.custom, ShardedDevice):
        return _load_shards(source, bool(mmap), target.custom._placement)
    return _load(source, bool(mmap), target)


class _Source(NamedTuple):
    """An array in a file, and the device that can read it."""

    name: Url
    key: str | None
    shard: Any
    spec: Spec
    file: FileId
    reader: Device


def _find(name: Url, key: str | None, shard: Any, host: Device) -> _Source:
    reader = _names.reader_for(name, host)
    options = {"key": key, "shard": shard, "revision": _revision[0]}
    dtype, shape, described = _ask(storage_ops.describe, reader, name, **options)
    _names.note(name, reader, file := FileId(*described), saved=False)
    return _Source(name, key, shard, Spec(dtypes.named(dtype), tuple(shape)), file, reader)


def _load(source: _Source, mmap: bool, target: Device) -> Tensor:
    if source.reader is not target.host:
        return _load(source, mmap, source.reader).to_device(target)
    url = _as_seen_from(source.reader, source.name)
    _check_traced_order(url, source.reader)
    options = {"url": url, "key": source.key, "shard": source.shard, "revision": _revision[0]}
    options |= {"dtype": source.spec.dtype, "shape": source.spec.shape, "mmap": mmap}
    if scope.trace:
        # Each call of the function reads the file as it is then.
        return apply(storage_ops.load, device=target, **options)
    with running_now(target) if target.is_local else contextlib.nullcontext():
        loaded = apply(storage_ops.load, device=target, version=source.file.version, **options)
    _loads.update(leaf.producer for leaf in loaded._value.leaves() if leaf.producer)
    return loaded


def _load_shards(first: _Source, mmap: bool, sharded: Placement) -> Tensor:
    """Have each device read its own rows. A scalar is replicated."""
    devices, parts = sharded.components, []
    # All are found before any is read, so that a change of the file fails the first's read.
    sources = [first, *(_find_again(first, device) for device in devices[1:])]
    with outside(), defer_waits():
        for index, (source, device) in enumerate(zip(sources, devices, strict=True)):
            if first.spec.shape:
                spec = stored_array.StoredArray(*first.spec, 0).spec((index, len(devices)))
                shard = stored_array.subdivided(first.shard, index, len(devices))
                source = source._replace(shard=shard, spec=spec)
            parts.append(part := _load(source, mmap, device)._value)
            if source.reader is not device and part.producer:
                # Or the device that has the file would run ahead, and hold every shard.
                part.producer.join()
    return Tensor(ShardedValue(sharded, parts, 0 if first.spec.shape else None))


def _find_again(first: _Source, device: Device) -> _Source:
    """Find on another device the same file, or a copy of it."""
    name, key, shard, _, file, reader = first
    if _identify(device, name).is_same(file):
        return first._replace(reader=device)
    source = _find(name, key, shard, device)
    if _identify(reader, name) != file:
        raise AbortedError(f"cannot read {name}: it has changed since load was called")
    if not source.file.is_same(file):
        _names.check_copy(name, reader, file, source.reader, source.file, saved=False)
    return source


def save(url: Any, t: Any, *, key: str | None = None, device: Any = None) -> None:
    """Have the current device write a file, whole or not at all, and wait until it is durable.

    The name ends with .npy or has no extension, or else ends with .npz or .safetensors, and then
    `t` may be a dict. With no device chosen a relative path is the program's, wherever `t` is.
    """
    name = Url.parse(url)
    default_key = array_files.DEFAULT_KEYS.get(array_files.format_named(name))
    if not default_key and (isinstance(t, Mapping) or key is not None):
        raise InvalidArgumentError(
            "only a .npz or .safetensors file has keys, or holds several tensors"
        )
    if isinstance(t, Mapping) and key is not None:
        raise InvalidArgumentError("a dict has keys of its own, so key= cannot be given")
    tensors = t if isinstance(t, Mapping) else {default_key or "" if key is None else key: t}
    if not all(isinstance(each, str) for each in tensors):
        raise InvalidTypeError("a tensor's key must be a string")
    values = [*map(_stored, tensors.values())]
    host = placement.place(values, device).host
    # Where a tensor happens to be must not decide which file a name means.
    unplaced = device is None and scope.device is None
    if unplaced and name.is_private and not _names.is_on_a_worker(name, host):
        host = host.devices.local
        values = [move(x, host) if x.device and x.axis is None else x for x in values]
    values = [
        move(x, host) if x.device and x.device.custom and x.axis is None else x for x in values
    ]
    _follow_traced_functions(host)
    _names.check_writer(name, host, meant_here=unplaced and not name.scheme)
    attributes = {"url": _as_seen_from(host, name), "keys": tuple(tensors) if default_key else None}
    file = None
    if scope.trace:
        _check_traced_order(attributes["url"], host)
        _submit_save(values, attributes, host)
    else:
        _write(values, attributes, host)
        # The device may be allowed to write but not to read.
        with contextlib.suppress(RingleaderError):
            file = _identify(host, name)
    _names.note(name, host, file, saved=True)


def _stored(x: Any) -> Value:
    """Refuse a pandas frame with column names, which the file would lose."""
    if array_likes.is_pandas(x):
        array_likes.check_pandas(x, column_names=False)
    if (value := value_of(x)).is_sharded:
        value.settle()
    return value


def _write(values: list[Value], attributes: dict[str, Any], host: Device) -> None:
    for earlier in list(_loads):
        earlier.join()
    total = 0 if host.is_local else sum(value.spec.nbytes for value in values)
    title = f"saving {Url.parse(attributes['url'])}"
    try:
        with running_now(host), progress.shown(title, total) if total else contextlib.nullcontext():
            _submit_save(values, attributes, host)
    finally:
        _revision[0] = next(_saves)


def _submit_save(values: list[Value], attributes: dict[str, Any], host: Device) -> None:
    if any(x.is_sharded for x in values):
        sharded_saves.save(values, host, **attributes)
    else:
        dispatch(storage_ops.save, values, attributes, host)


@contextlib.contextmanager
def running_now(device: Device) -> Iterator[None]:
    """Run a block's ops now, and raise their errors without stopping the thread's executor."""
    with device.client.synchronously(), scope.changed(trace=None, tapes=()):
        yield


def report(value: Value) -> Any:
    """Decode a storage op's JSON result."""
    return json.loads(value.read().tobytes())


def _ask(op: OpDef, device: Device, url: Url, **attributes: Any) -> Any:
    with running_now(device):
        (answer,) = dispatch(op, [], {"url": _as_seen_from(device, url), **attributes}, device)
        return report(answer)


def _identify(device: Device, url: Url) -> FileId:
    return FileId(*_ask(storage_ops.identify, device, url, revision=_revision[0]))


_names = FileNames(_identify, functools.partial(_ask, storage_ops.digest))


def _as_seen_from(device: Device, url: Url) -> str:
    """Make a local path absolute, since the directory may change before a queued op runs."""
    return (url.anchored() if device.is_local else url).whole


def _follow_traced_functions(host: Device) -> RingleaderError | None:
    """Wait for traced calls that may still use files, and return any error that stopped one."""
    if scope.trace:
        _tracers.add(host.client)
    schedulers = [client.scheduler() for client in list(_tracers) if not client.closed]
    errors = [scheduler.wait() for scheduler in schedulers]
    return next(filter(None, errors), None)


def _check_traced_order(url: Any, device: Device) -> None:
    """In a graph, only the ops of one task are in order."""
    for node in scope.trace.builder.nodes.values() if scope.trace else ():
        if _saved_by(node) == url and node.devices[0].task != device.task:
            raise InvalidArgumentError(
                f"a traced function saves {Url.parse(url)} on {node.devices[0]}, so it cannot also "
                f"use it on {device}"
            )


def _saved_by(node: Node) -> Any:
    """Return the URL that a node writes, if any. Its first device is the writer."""
    if node.op == sharded_ops.save.name:
        return dict(node.attributes["options"][1])["url"]
    return node.attributes["url"] if node.op == storage_ops.save.name else None
