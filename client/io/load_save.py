"""load and save: a device reads or writes a file itself."""

import contextlib
import functools
import itertools
import json
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from ringleader.client.dispatch import placement
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.dispatcher import dispatch, move
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.client import Client
from ringleader.client.execution.operation import Operation, reported
from ringleader.client.io.file_names import FileNames
from ringleader.client.tensors.operands import value_of
from ringleader.client.tensors.tensor import Tensor, apply
from ringleader.core import dtypes
from ringleader.core.arrays import array_likes
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError, RingleaderError
from ringleader.core.ops import OpDef
from ringleader.runtime.ops import storage_ops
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
    `numpy.array_split` does. `mmap` maps a local file as read-only memory.
    """
    if not isinstance(key, str | None):
        raise InvalidTypeError(f"key must be a string, not a {type(key).__name__}")
    name, shard = Url.parse(url), stored_array.check_shard(shard)
    target = placement.place([], device)
    host = target.host
    if error := _follow_traced_functions(host):
        raise reported(error).reworded()
    if (reader := _names.reader_for(name, host)) is not host:
        return load(url, key=key, shard=shard, mmap=mmap, device=reader).to_device(target)
    source: dict[str, Any] = {"key": key, "shard": shard, "revision": _revision[0]}
    dtype, shape, described = _ask(storage_ops.describe, host, name, **source)
    file = FileId(*described)
    source |= {"dtype": dtypes.named(dtype), "shape": tuple(shape), "mmap": bool(mmap)}
    source["url"] = _as_seen_from(host, name)
    _check_traced_order(source["url"], host)
    _names.note(name, host, file, saved=False)
    if scope.trace:
        # Each call of the function reads the file as it is then.
        return apply(storage_ops.load, device=target, **source)
    with running_now(target) if target.is_local else contextlib.nullcontext():
        loaded = apply(storage_ops.load, device=target, version=file.version, **source)
    _loads.update(leaf.producer for leaf in loaded._value.leaves() if leaf.producer)
    return loaded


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
        values = [move(x, host) if x.device else x for x in values]
    values = [move(x, host) if x.device and x.device.custom else x for x in values]
    _follow_traced_functions(host)
    _names.check_writer(name, host, meant_here=unplaced and not name.scheme)
    attributes = {"url": _as_seen_from(host, name), "keys": tuple(tensors) if default_key else None}
    file = None
    if scope.trace:
        _check_traced_order(attributes["url"], host)
        dispatch(storage_ops.save, values, attributes, host)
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
    return value_of(x)


def _write(values: list[Value], attributes: dict[str, Any], host: Device) -> None:
    for earlier in list(_loads):
        earlier.join()
    total = 0 if host.is_local else sum(value.spec.nbytes for value in values)
    title = f"saving {Url.parse(attributes['url'])}"
    try:
        with running_now(host), progress.shown(title, total) if total else contextlib.nullcontext():
            dispatch(storage_ops.save, values, attributes, host)
    finally:
        _revision[0] = next(_saves)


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
        same_file = node.op == storage_ops.save.name and node.attributes["url"] == url
        if same_file and node.devices[0].task != device.task:
            raise InvalidArgumentError(
                f"a traced function saves {Url.parse(url)} on {node.devices[0]}, so it cannot also "
                f"use it on {device}"
            )
