"""torch's collectives, as blocking calls on a Group. Each writes its results into its outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.distributed import ReduceOp

from ringleader.collective import arrays
from ringleader.collective.group import Group
from ringleader.collective.operations import moving, reducing
from ringleader.core.dlpack import as_array
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, UnimplementedError

_REDUCTIONS = {"SUM": "sum", "AVG": "mean", "PRODUCT": "prod", "MIN": "min", "MAX": "max"}
_BITWISE = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}


def view(tensor: Any) -> Array:
    """Return a CPU tensor's own memory."""
    return as_array(tensor.detach())


def fill(tensor: Any, array: Array) -> None:
    """Copy as many elements as a tensor has into it. That is free if they are there already."""
    target = view(tensor)
    if (array.dtype, array.size) != (target.dtype, target.size):
        raise InvalidArgumentError(
            f"{array.dtype}{list(array.shape)} does not fit an output of "
            f"{target.dtype}{list(target.shape)}"
        )
    target[...] = array.reshape(target.shape)


def _perform(group: Group, operation: Callable[..., Any], *arguments: Any) -> Any:
    """Beneath a Group's methods, an operation can be offered memory for its result."""
    return group._call(operation, arguments, None, False)


def _fill_each(tensors: Sequence[Any], array: Array) -> None:
    ends = np.cumsum([tensor.numel() for tensor in tensors])
    for tensor, part in zip(tensors, np.split(array.reshape(-1), ends[:-1]), strict=True):
        fill(tensor, part)


def _fill_evenly(tensors: Sequence[Any], rows: Array) -> None:
    for tensor, part in zip(tensors, [rows] if len(tensors) == 1 else rows, strict=True):
        fill(tensor, part)


def _joined(group: Group, tensors: Sequence[Any]) -> tuple[Array, list[int]]:
    """Return one tensor for each rank as one vector, and their sizes."""
    if len(tensors) != group.size:
        raise InvalidArgumentError(f"there are {len(tensors)} tensors for {group.size} ranks")
    flat = [view(tensor).reshape(-1) for tensor in tensors]
    return np.concatenate(flat, casting="no"), [len(part) for part in flat]


def _name_of(op: Any) -> str:
    for name in (*_REDUCTIONS, *_BITWISE):
        if op == getattr(ReduceOp, name):
            return name
    raise UnimplementedError(f"there is no reduction {op.op}")


def _reduced(group: Group, x: Array, name: str) -> Array:
    return _BITWISE[name].reduce(group.all_gather(x, stack=True))  # type: ignore[no-any-return]


def all_reduce(group: Group, tensors: Sequence[Any], op: Any) -> None:
    """Reduce each tensor in place."""
    name = _name_of(op)
    if any(tensor.is_sparse for tensor in tensors):
        for tensor in tensors:
            _sparse_sum(group, tensor, name)
    elif name in _BITWISE:
        for tensor in tensors:
            fill(tensor, _reduced(group, view(tensor), name))
    elif len(tensors) == 1:
        # The native core would keep to the timeout that the group began with.
        x, timeout = view(tensors[0]), group._member.timeout
        group.all_reduce(x, _REDUCTIONS[name], out=x, timeout=timeout)
    else:
        named = {str(position): view(tensor) for position, tensor in enumerate(tensors)}
        for key, total in group.all_reduce(named, _REDUCTIONS[name]).items():
            named[key][...] = total


def _sparse_sum(group: Group, tensor: Any, name: str) -> None:
    if name != "SUM":
        raise UnimplementedError("a sparse tensor can only be summed")
    own = tensor.detach().coalesce()
    indices = torch.from_numpy(group.all_gather(view(own.indices()).T)).T
    values = own.values().new_empty((indices.shape[1], *own.values().shape[1:]))
    fill(values, group.all_gather(view(own.values())))
    total = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def reduce(group: Group, tensor: Any, op: Any, root: int) -> None:
    """Reduce into the root's tensor, and leave the others' alone."""
    name, x = _name_of(op), view(tensor)
    if name not in _BITWISE:
        out = x if group.rank == root else None
        _perform(group, reducing.reduce, x, _REDUCTIONS[name], root, out)
        return
    total = _reduced(group, x, name)
    if group.rank == root:
        fill(tensor, total)


def reduce_scatter(group: Group, output: Any, inputs: Any, op: Any) -> None:
    """Reduce a list with a tensor for each rank, or one tensor with an equal share for each."""
    name = _name_of(op)
    if isinstance(inputs, torch.Tensor):
        x, counts = view(inputs).reshape(-1), [output.numel()] * group.size
    else:
        x, counts = _joined(group, inputs)
    if name in _BITWISE:
        fill(output, np.split(_reduced(group, x, name), np.cumsum(counts))[group.rank])
    else:
        fill(
            output,
            _perform(group, reducing.reduce_scatter, x, _REDUCTIONS[name], counts, view(output)),
        )


def broadcast(group: Group, tensor: Any, root: int) -> None:
    """Copy the root's tensor into the others'."""
    group.broadcast(x := view(tensor), root, out=x)


def all_gather(group: Group, outputs: Sequence[Any], tensor: Any) -> None:
    """Gather into a tensor for each rank, or into one for all."""
    x, into = arrays.read(view(tensor).reshape(-1)), view(outputs[0]) if len(outputs) == 1 else None
    _fill_evenly(outputs, _perform(group, moving.collect, "all_gather", x, True, None, into)[0])


def gather(group: Group, outputs: Sequence[Any], tensor: Any, root: int) -> None:
    """Gather on the root."""
    gathered = group.gather(view(tensor).reshape(-1), root, stack=True)
    if group.rank == root:
        _fill_evenly(outputs, gathered)


def scatter(group: Group, output: Any, inputs: Sequence[Any], root: int) -> None:
    """Give each rank one of the root's tensors."""
    x, counts = _joined(group, inputs) if group.rank == root else (None, None)
    fill(output, _perform(group, moving.scatter, x, root, counts, view(output)))


def all_to_all(group: Group, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
    """Send a tensor to each rank, and receive one from each."""
    x, counts = _joined(group, inputs)
    _fill_each(outputs, _exchange(group, x, counts, [output.numel() for output in outputs]))


def all_to_all_rows(group: Group, output: Any, tensor: Any, expected: Any, counts: Any) -> None:
    """Send some rows to each rank. With no counts, the shares are equal."""
    counts, expected = (
        list(given) or [len(x) // group.size] * group.size
        for given, x in ((counts, tensor), (expected, output))
    )
    fill(output, _exchange(group, view(tensor), counts, expected, view(output)))


def _exchange(
    group: Group, x: Array, counts: list[int], expected: list[int], into: Array | None = None
) -> Array:
    """The right total is not enough: data would land in another rank's place."""
    received, coming = _perform(group, moving.exchange, arrays.read(x), counts, into)
    if coming != expected:
        raise InvalidArgumentError(
            f"the ranks sent {coming} rows, and the output is for {expected}"
        )
    return received  # type: ignore[no-any-return]
