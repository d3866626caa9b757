"""Moves a step's values between its files and the processes and devices that hold them."""

import contextlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.client.devices.sharded.device import ShardedDevice
from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.dispatcher import dispatch
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import RemoteValue
from ringleader.client.execution.scheduler import defer_waits
from ringleader.client.io import load_save, state
from ringleader.client.tensors.tensor import Tensor, apply_all
from ringleader.core import dtypes
from ringleader.core.arrays import torch_tensors
from ringleader.core.arrays.conversion import convert
from ringleader.core.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
    RingleaderError,
    translate,
)
from ringleader.core.ops import Spec, rules
from ringleader.core.text import listing, quoted
from ringleader.runtime.ops import storage_ops
from ringleader.storage.arrays import formats, stored_array
from ringleader.storage.checkpoints import parts
from ringleader.storage.checkpoints.manifest import Manifest, PartFile, Piece, SavedTensor
from ringleader.storage.files import own_files
from ringleader.storage.urls import Url

_APART = "; to save tensors on different devices as they are, put them in a tuple"


class Values:
    """What one process saves, checked and ready to be written."""

    def __init__(self, values: Any, rank: int | None) -> None:
        if not isinstance(values, Mapping | list | tuple):
            raise InvalidTypeError("a checkpoint saves a dict, a list or a tuple of values")
        self._by_rank = rank is not None

        def is_leaf(path: Any, x: Any) -> bool:
            return isinstance(values, Mapping) and len(path) == 1 and _is_sharded(x)

        prefix = f"rank-{rank}/" if self._by_rank else ""
        self._structure, leaves = state.flatten(values, prefix=prefix, is_leaf=is_leaf)
        self._axes, self._shards, self._specs = {}, {}, {}
        for name, leaf in leaves.items():
            self._axes[name], self._shards[name] = axis, own = _shards(name, leaf)
            self._specs[name] = _joined(name, own, axis)
        self._shares = _by_holder(self._shards)
        self.file_count = len(self._shares)

    def write(self, folder: Url, step: int, first_file: int) -> Manifest:
        """Have each task write what it holds, and this process the rest, all at once."""
        shares = self._shares
        files = {holder: f"part-{n}.safetensors" for n, holder in enumerate(shares, first_file)}
        results: dict[Any, Any] = {}
        total = sum(spec.nbytes for spec in self._specs.values())
        with own_files().progress_bar("saving", folder, total) as advance:
            pending = {
                holder: _start_writing(folder, files[holder], own)
                for holder, own in shares.items()
                if holder
            }
            try:
                if here := shares.get(None):
                    keys, arrays = [key for key, *_ in here], [x for *_, x in here]
                    results[None] = parts.write(
                        own_files(), folder, files[None], keys, arrays, advance
                    )
                for holder, answer in pending.items():
                    results[holder] = load_save.report(answer)
                    advance(results[holder][0][0])
            except RingleaderError:
                # Wait for the workers, or one could still be writing when the attempt is removed.
                for answer in pending.values():
                    with contextlib.suppress(RingleaderError):
                        answer.read()
                raise
        pieces = {
            (name, index): Piece(*piece)
            for holder, own in shares.items()
            for (_, name, index, _), piece in zip(own, results[holder][1], strict=True)
        }
        tensors = {
            name: SavedTensor(
                self._specs[name],
                [pieces[name, i] for i in range(len(own))],
                self._axes[name] if self._specs[name].nbytes else 0,
            )
            for name, own in self._shards.items()
        }
        written = {files[holder]: PartFile(*results[holder][0]) for holder in shares}
        return Manifest(step, written, tensors, [self._structure], self._by_rank)


def read(
    folder: Url, manifest: Manifest, rank: int, names: Iterable[Hashable] | None, shard: Any
) -> Any:
    """Return a rank's values. In a device scope, the device reads the arrays."""
    if manifest.structures:
        structure = manifest.structures[rank]
    else:
        structure = state.flatten(dict.fromkeys(manifest.tensors, ...)).structure
    try:
        structure = structure if names is None else state.select(structure, names)
    except NotFoundError as error:
        raise error.reworded(f"in step {manifest.step}, {error}") from None
    entries = {name: manifest.tensors[name] for name in state.leaf_names(structure)}
    arrays = _read_arrays(folder, Manifest(manifest.step, manifest.parts, entries), shard)
    return state.unflatten(structure, dict(zip(entries, arrays, strict=True)))


def _read_arrays(folder: Url, manifest: Manifest, shard: Any) -> Sequence[Any]:
    if scope.device is None or not manifest.tensors:
        return parts.read(own_files(), folder, manifest, shard)
    total = sum(parts.spec_of(entry, shard).nbytes for entry in manifest.tensors.values())
    # The local device's kernel shows a bar of its own.
    bar = None if scope.device.is_local else own_files().progress_bar("restoring", folder, total)
    plan = np.frombuffer(manifest.encode(), np.uint8)

    def read_on(device: Device, shard: Any) -> list[Tensor]:
        specs = tuple(parts.spec_of(entry, shard) for entry in manifest.tensors.values())
        options = {"url": folder.whole, "shard": shard, "specs": specs}
        return apply_all(storage_ops.restore, plan, device=device, **options)

    with load_save.running_now(scope.device), bar or contextlib.nullcontext():
        if not isinstance(custom := scope.device.custom, ShardedDevice):
            return read_on(scope.device, shard)
        sharded, count = custom._placement, len(custom.components)
        with defer_waits():
            rows = [
                read_on(device, stored_array.subdivided(shard, index, count))
                for index, device in enumerate(sharded.components)
            ]
    return [
        Tensor(
            ShardedValue(sharded, [x._value for x in own], entry.axis if entry.spec.shape else None)
        )
        for entry, *own in zip(manifest.tensors.values(), *rows, strict=True)
    ]


def _is_sharded(value: Any) -> bool:
    """A list of one remote tensor counts, so that a program also works with one worker."""
    if not isinstance(value, list):
        return False
    if not all(isinstance(x, Tensor) and not x._described.is_sharded for x in value):
        return False
    if len(value) == 1:
        return bool(value[0].ndim) and not value[0].device.is_local
    return len({x.device for x in value}) == len(value) > 1


def _shards(name: str, value: Any) -> tuple[int, list[Any]]:
    """Return an axis, and a value's shards along it, each an array here or a tensor on a worker."""
    if isinstance(value, list):
        if not all(x.ndim for x in value):
            raise InvalidArgumentError(f"the shards of {quoted(name)} must each have rows{_APART}")
        return 0, [shard for x in value for shard in _shards(name, x)[1]]
    if not isinstance(value, Tensor):
        value = value.detach() if torch_tensors.is_tensor(value) else value
        try:
            # The caller waits, so an array needs no snapshot.
            return 0, [dtypes.packed(convert(value))]
        except (TypeError, ValueError) as error:
            raise translate(error).reworded(f"cannot save {quoted(name)}: {error}") from None
    held = value._fetched()
    if isinstance(held, ShardedValue):
        own = held.parts[:1] if held.axis is None else held.parts
    elif len(held.leaves()) > 1:
        raise InvalidArgumentError(
            f"{quoted(name)} is a parallel tensor: save parallel.unpack(t)[0] if its components "
            "are copies, or parallel.unpack(t) if they are shards"
        )
    else:
        own = [Tensor(held).to_device(held.device.host)._value if held.device.custom else held]
    for shard in own:
        shard.settle()
    return held.axis or 0, [x if isinstance(x, RemoteValue) else x.read() for x in own]


def _joined(name: str, shards: Sequence[Any], axis: int) -> Spec:
    specs = [x.spec if isinstance(x, RemoteValue) else Spec(x.dtype, x.shape) for x in shards]
    if len({(dtype, shape[:axis], shape[axis + 1 :]) for dtype, shape in specs}) > 1:
        raise InvalidArgumentError(
            f"the shards of {quoted(name)} do not fit together: {listing(specs)}{_APART}"
        )
    dtype, shape = specs[0]
    return Spec(dtype, shape and rules.replaced(shape, axis, sum(x.shape[axis] for x in specs)))


def _by_holder(shards: Mapping[str, list[Any]]) -> dict[Any, list[tuple[str, str, int, Any]]]:
    """Group shards by worker, or under None. Each has a key for its file, a name and an index."""
    shares: dict[Any, list[tuple[str, str, int, Any]]] = {}
    taken = {formats.METADATA}
    for name, own in shards.items():
        for index, shard in enumerate(own):
            key = name.encode(errors="backslashreplace").decode()
            key += f":{index}" if len(own) > 1 else ""
            while key in taken:
                key += "_"
            taken.add(key)
            holder = shard.connection if isinstance(shard, RemoteValue) else None
            shares.setdefault(holder, []).append((key, name, index, shard))
    return shares


def _start_writing(folder: Url, file: str, share: Sequence[tuple[str, str, int, Any]]) -> Any:
    values = [value for *_, value in share]
    attributes = {"url": folder.whole, "file": file, "keys": tuple(key for key, *_ in share)}
    device = values[0].device
    with load_save.running_now(device), defer_waits(wait=False), scope.changed(policy="silent"):
        return dispatch(storage_ops.write_part, values, attributes, device)[0]
