"""torch's collectives, as calls for the engine. Each writes its results into its outputs."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.distributed import ReduceOp

from ringleader.collective.communicator import Communicator
from ringleader.collective.engine import native_core
from ringleader.collective.engine.header import encode_counts
from ringleader.collective.engine.plan import Part
from ringleader.collective.operations import arrays, kinds, objects
from ringleader.collective.operations.arguments import rank_in, row_counts
from ringleader.collective.operations.arrays import Prepared
from ringleader.core.arrays.dlpack import as_array
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import InvalidArgumentError, UnimplementedError

REDUCTIONS = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "mean",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "and",
    ReduceOp.BOR: "or",
    ReduceOp.BXOR: "xor",
}
_QUICK_DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("float16", "float32", "float64", "int32", "int64")
    if native_core.AVAILABLE
}


def view(tensor: Any) -> Array:
    """Return a CPU tensor's own memory."""
    quick = quick_view(tensor)
    return as_array(tensor.detach()) if quick is None else quick


def quick_view(tensor: Any) -> Array | None:
    """Return the memory of the commonest tensors, several times faster than DLPack, or else None.

    `tensor.numpy()` is as quick, but would forbid resizing the tensor ever after.
    """
    if type(tensor) is not torch.Tensor or (dtype := _QUICK_DTYPES.get(tensor.dtype)) is None:
        return None
    try:
        is_plain = tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg()
        address = is_plain and tensor.data_ptr()
    except RuntimeError:  # It has no memory of its own, as when it is sparse.
        return None
    # Once its storage is freed, a tensor's address is only its offset.
    if not address or address == tensor.storage_offset() * dtype.itemsize:
        return None
    return native_core.native.view_memory(tensor, address, tensor.shape, dtype)


def writable(tensor: Any) -> Array:
    """Return an output's own memory."""
    return arrays.writable(view(tensor))


def all_reduce(member: Communicator, tensors: Sequence[Any], op: Any) -> Prepared:
    """Reduce each tensor in place."""
    name, xs = _name_of(op), [*map(writable, tensors)]
    if len(xs) == 1:
        return arrays.prepare(member.planner, kinds.ALL_REDUCE, xs[0], xs[0], name, 0, None)
    return member.fuser.prepare(numbered := dict(enumerate(xs)), name, numbered)


def sparse_sum(member: Communicator, tensor: Any, op: Any) -> Prepared:
    """Sum a sparse tensor in place."""
    if _name_of(op) != "sum":
        raise UnimplementedError("a sparse tensor can only be summed")
    own, once = tensor.detach().coalesce(), threading.Lock()
    kind = kinds.ALL_GATHER.serving("all_reduce", f"sparse {own.dtype}{list(own.shape)}")
    parts, decode = objects.gather(member.planner, kind, [own.indices(), own.values()])

    def finish(encoded: Array) -> None:
        assert decode
        indices, values = zip(*decode(encoded), strict=True)
        where = torch.from_numpy(np.concatenate(indices, axis=1))
        what = own.values().new_empty((where.shape[1], *own.values().shape[1:]))
        view(what)[...] = np.concatenate(values)
        total = torch.sparse_coo_tensor(where, what, tensor.shape, check_invariants=True)
        with once, torch.no_grad():
            tensor.copy_(total.coalesce())

    return Prepared(parts, finish)


def reduce(member: Communicator, tensor: Any, op: Any, root: int) -> Prepared:
    """Reduce into the root's tensor, and leave the others' alone."""
    x = view(tensor)
    return arrays.prepare(member.planner, kinds.REDUCE, x, x, _name_of(op), root, None)


def broadcast(member: Communicator, tensor: Any, root: int) -> Prepared:
    """Copy the root's tensor into the others'."""
    x = view(tensor)
    out = None if member.rank == root and not x.flags.c_contiguous else x
    return arrays.prepare(member.planner, kinds.BROADCAST, x, out, None, root, None)


def reduce_scatter(member: Communicator, output: Any, inputs: Any, op: Any) -> Prepared:
    """Reduce a list with a tensor for each rank, or one tensor with an equal share for each."""
    if isinstance(inputs, torch.Tensor):
        counts, inputs = _equal_shares(member, inputs.numel()), [inputs]
    else:
        counts = _sizes(member, inputs)
    x, packed = _joined([*map(view, inputs)])
    y, unpacked = _room([output], x.dtype, counts[member.rank])
    plan = member.planner.plan(kinds.REDUCE_SCATTER, x.dtype, _name_of(op), 0)
    return Prepared([Part(plan, x, y, encode_counts(counts), None, packed, unpacked)])


def gather(member: Communicator, outputs: Any, tensor: Any, root: int | None = None) -> Prepared:
    """Gather into a tensor for each rank, or into one for all: on the root, or else everywhere."""
    x, packed = _joined([view(tensor)])
    y = unpacked = None
    if root in (None, member.rank):
        if isinstance(outputs, torch.Tensor):
            outputs = [outputs]
        elif set(_sizes(member, outputs)) != {x.size}:
            raise InvalidArgumentError(f"{x.size} of {x.dtype} do not fit each of the outputs")
        y, unpacked = _room(outputs, x.dtype, x.size * member.size)
        y = y.reshape(member.size, x.size)
    kind = kinds.STACKED_ALL_GATHER if root is None else kinds.STACKED_GATHER
    plan = member.planner.plan(kind, x.dtype, None, rank_in(member.size, root or 0, "root"))
    return Prepared([Part(plan, x, y, None, None, packed, unpacked)])


def scatter(member: Communicator, output: Any, inputs: Sequence[Any], root: int) -> Prepared:
    """Give each rank one of the root's tensors, which all have one size."""
    y, unpacked = _joined([writable(output)])
    x = packed = counts = None
    if member.rank == rank_in(member.size, root, "root"):
        counts = encode_counts(sizes := _sizes(member, inputs))
        x, packed = _joined([*map(view, inputs)])
        y, unpacked = _room([output], x.dtype, sizes[root])
    plan = member.planner.plan(kinds.SCATTER, y.dtype, None, root)
    return Prepared([Part(plan, x, y, counts, None, packed, unpacked)])


def all_to_all(member: Communicator, outputs: Sequence[Any], inputs: Sequence[Any]) -> Prepared:
    """Send a tensor to each rank, and receive one from each."""
    return _exchange(member, outputs, inputs, _sizes(member, outputs), _sizes(member, inputs))


def all_to_all_rows(
    member: Communicator, output: Any, tensor: Any, coming: Any, going: Any
) -> Prepared:
    """Send some rows to each rank. With no numbers of rows, the shares are equal."""
    counts = _elements(member, output, coming), _elements(member, tensor, going)
    return _exchange(member, [output], [tensor], *counts)


def _exchange(
    member: Communicator, outputs: Any, inputs: Any, coming: list[int], going: list[int]
) -> Prepared:
    """The right total is not enough: data would land in another rank's place."""
    x, packed = _joined([*map(view, inputs)])
    y, unpacked = _room(outputs, x.dtype, sum(coming))
    plan = member.planner.plan(kinds.ALL_TO_ALL, x.dtype, None, 0)
    counts = encode_counts(going), encode_counts(coming)
    return Prepared([Part(plan, x, y, *counts, packed, unpacked)])


def _name_of(op: Any) -> str:
    if (kind := getattr(op, "op", op)) not in REDUCTIONS:
        raise UnimplementedError(f"there is no reduction {kind}")
    return REDUCTIONS[kind]


def _joined(pieces: list[Array]) -> tuple[Array, tuple[Array, ...] | None]:
    """Return arrays as one vector. If that is not their own memory, also return them."""
    if len(pieces) == 1 and pieces[0].flags.c_contiguous:
        return pieces[0].reshape(-1), None
    if len(dtypes := {piece.dtype for piece in pieces}) > 1:
        raise InvalidArgumentError(f"the tensors have {len(dtypes)} different dtypes")
    return np.empty(sum(piece.size for piece in pieces), dtypes.pop()), tuple(pieces)


def _room(outputs: Any, dtype: DType, size: int) -> tuple[Array, tuple[Array, ...] | None]:
    """Join outputs that must take so many elements."""
    room, pieces = _joined([*map(writable, outputs)])
    if (room.dtype, room.size) != (dtype, size):
        raise InvalidArgumentError(
            f"{size} of {dtype} do not fit an output of {room.size} of {room.dtype}"
        )
    return room, pieces


def _sizes(member: Communicator, tensors: Sequence[Any]) -> list[int]:
    if len(tensors) != member.size:
        raise InvalidArgumentError(f"there are {len(tensors)} tensors for {member.size} ranks")
    return [tensor.numel() for tensor in tensors]


def _equal_shares(member: Communicator, count: int) -> list[int]:
    if count % member.size:
        raise InvalidArgumentError(f"{count} cannot be split equally among {member.size} ranks")
    return [count // member.size] * member.size


def _elements(member: Communicator, tensor: Any, rows: Sequence[int]) -> list[int]:
    """Turn each rank's rows into elements, since an input and its output may differ in shape."""
    shape = tuple(tensor.shape)
    if shape and not rows:
        rows = _equal_shares(member, shape[0])
    return [count * math.prod(shape[1:]) for count in row_counts(shape, member.size, rows)]
