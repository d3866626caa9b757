"""torch's collectives, as blocking calls on a Group. Each writes its results into its outputs."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch.distributed import ReduceOp

from ringleader.collective import arrays
from ringleader.collective.group import Group
from ringleader.collective.operations import moving, reducing
from ringleader.collective.operations.arguments import row_counts
from ringleader.core.dlpack import as_array
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import InvalidArgumentError, UnimplementedError

_REDUCTIONS = {"SUM": "sum", "AVG": "mean", "PRODUCT": "prod", "MIN": "min", "MAX": "max"}
_BITWISE = {"BAND": np.bitwise_and, "BOR": np.bitwise_or, "BXOR": np.bitwise_xor}


def view(tensor: Any) -> Array:
    """Return a CPU tensor's own memory."""
    return as_array(tensor.detach())


def fill(tensor: Any, array: Array) -> None:
    """Copy as many elements as a tensor has into it. That is free if they are there already."""
    target = output_for(tensor, array.dtype, array.size)
    target[...] = array.reshape(target.shape)


def writable(tensor: Any) -> Array:
    """Return an output's own memory."""
    array = view(tensor)
    if array.size and any(
        n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)
    ):
        raise InvalidArgumentError("an output's elements share memory, as after expand()")
    return array


def output_for(tensor: Any, dtype: DType, size: int) -> Array:
    """Return the memory of an output that must take so many elements."""
    array = writable(tensor)
    if (array.dtype, array.size) != (dtype, size):
        raise InvalidArgumentError(
            f"{size} of {dtype} do not fit an output of {array.dtype}{list(array.shape)}"
        )
    return array


def _perform(group: Group, operation: Callable[..., Any], *arguments: Any) -> Any:
    """Beneath a Group's methods, an operation can be offered memory for its result."""
    return group._call(operation, arguments, None, False)


@contextlib.contextmanager
def _checking(group: Group) -> Iterator[None]:
    """A rank with bad arguments must still take its turn, or its next call would pair with this."""

    def decline(member: object, error: Exception) -> NoReturn:
        raise error

    try:
        yield
    except Exception as error:
        _perform(group, decline, error)


def _one_each(group: Group, tensors: Sequence[Any]) -> Sequence[Any]:
    if len(tensors) != group.size:
        raise InvalidArgumentError(f"there are {len(tensors)} tensors for {group.size} ranks")
    return tensors


def _flat(tensor: Any) -> Array:
    return arrays.read(view(tensor)).reshape(-1)


def _joined(group: Group, tensors: Sequence[Any]) -> tuple[Array, list[int]]:
    """Return one tensor for each rank as one vector, and their sizes."""
    flat = [*map(_flat, _one_each(group, tensors))]
    return np.concatenate(flat, casting="no"), [len(part) for part in flat]


def _fill_each(tensors: Sequence[Any], array: Array) -> None:
    ends = np.cumsum([tensor.numel() for tensor in tensors])
    for tensor, part in zip(tensors, np.split(array.reshape(-1), ends[:-1]), strict=True):
        fill(tensor, part)


def _name_of(op: Any) -> str:
    for name in (*_REDUCTIONS, *_BITWISE):
        if op == getattr(ReduceOp, name):
            return name
    raise UnimplementedError(f"there is no reduction {op.op}")


def _reduced(group: Group, x: Array, name: str) -> Array:
    return _BITWISE[name].reduce(group.all_gather(x, stack=True))  # type: ignore[no-any-return]


def all_reduce(group: Group, tensors: Sequence[Any], op: Any) -> None:
    """Reduce each tensor in place."""
    with _checking(group):
        name, sparse = _name_of(op), any(tensor.is_sparse for tensor in tensors)
        if sparse and name != "SUM":
            raise UnimplementedError("a sparse tensor can only be summed")
        xs = [] if sparse else [*map(writable, tensors)]
    if sparse:
        for tensor in tensors:
            _sparse_sum(group, tensor)
    elif name in _BITWISE:
        for x in xs:
            x[...] = _reduced(group, x, name)
    elif len(xs) == 1:
        # The native core would keep to the timeout that the group began with.
        group.all_reduce(xs[0], _REDUCTIONS[name], out=xs[0], timeout=group._member.timeout)
    else:
        group.all_reduce(numbered := dict(enumerate(xs)), _REDUCTIONS[name], out=numbered)


def _sparse_sum(group: Group, tensor: Any) -> None:
    own = tensor.detach().coalesce()
    indices = torch.from_numpy(group.all_gather(own.indices().T)).T
    values = own.values().new_empty((indices.shape[1], *own.values().shape[1:]))
    fill(values, group.all_gather(own.values()))
    total = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def reduce(group: Group, tensor: Any, op: Any, root: int) -> None:
    """Reduce into the root's tensor, and leave the others' alone."""
    with _checking(group):
        name, x = _name_of(op), view(tensor)
        out = writable(tensor) if group.rank == root else None
    if name not in _BITWISE:
        _perform(group, reducing.reduce, x, _REDUCTIONS[name], root, out)
        return
    total = _reduced(group, x, name)
    if out is not None:
        out[...] = total


def reduce_scatter(group: Group, output: Any, inputs: Any, op: Any) -> None:
    """Reduce a list with a tensor for each rank, or one tensor with an equal share for each."""
    with _checking(group):
        name = _name_of(op)
        if isinstance(inputs, torch.Tensor):
            x = _flat(inputs)
            counts = _equal_shares(group, x.size)
        else:
            x, counts = _joined(group, inputs)
        into = output_for(output, x.dtype, counts[group.rank])
    if name in _BITWISE:
        fill(output, np.split(_reduced(group, x, name), np.cumsum(counts))[group.rank])
    else:
        fill(output, _perform(group, reducing.reduce_scatter, x, _REDUCTIONS[name], counts, into))


def broadcast(group: Group, tensor: Any, root: int) -> None:
    """Copy the root's tensor into the others'."""
    with _checking(group):
        x = view(tensor) if group.rank == root else writable(tensor)
    group.broadcast(x, root, out=x)


def gather(group: Group, outputs: Any, tensor: Any, root: int | None = None) -> None:
    """Gather into a tensor for each rank, or into one for all: on the root, or else everywhere."""
    is_whole, is_wanted = isinstance(outputs, torch.Tensor), root in (None, group.rank)
    with _checking(group):
        x, into = _flat(tensor), None
        if is_whole:
            into = output_for(outputs, x.dtype, x.size * group.size)
        elif is_wanted:
            for output in _one_each(group, outputs):
                output_for(output, x.dtype, x.size)
    kind = "all_gather" if root is None else "gather"
    rows, _ = _perform(group, moving.collect, kind, x, True, root, into)
    if is_wanted:
        _fill_each([outputs] if is_whole else outputs, rows)


def scatter(group: Group, output: Any, inputs: Sequence[Any], root: int) -> None:
    """Give each rank one of the root's tensors, which all have one size."""
    with _checking(group):
        into, x = writable(output), None
        counts = [into.size] * group.size
        if group.rank == root:
            x, counts = _joined(group, inputs)
            output_for(output, x.dtype, counts[root])
    fill(output, _perform(group, moving.scatter, x, root, counts, into))


def all_to_all(group: Group, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
    """Send a tensor to each rank, and receive one from each."""
    with _checking(group):
        x, counts = _joined(group, inputs)
        expected = [output_for(y, x.dtype, y.numel()).size for y in _one_each(group, outputs)]
    _fill_each(outputs, _exchange(group, x, counts, expected, None))


def all_to_all_rows(group: Group, output: Any, tensor: Any, coming: Any, going: Any) -> None:
    """Send some rows to each rank. With no numbers of rows, the shares are equal."""
    with _checking(group):
        x, counts = _flat(tensor), _elements(group, tensor, going)
        expected = _elements(group, output, coming)
        into = output_for(output, x.dtype, output.numel())
    fill(output, _exchange(group, x, counts, expected, into))


def _equal_shares(group: Group, count: int) -> list[int]:
    if count % group.size:
        raise InvalidArgumentError(f"{count} cannot be split equally among {group.size} ranks")
    return [count // group.size] * group.size


def _elements(group: Group, tensor: Any, rows: Sequence[int]) -> list[int]:
    """Turn each rank's rows into elements, since an input and its output may differ in shape."""
    shape = tuple(tensor.shape)
    if shape and not rows:
        rows = _equal_shares(group, shape[0])
    return [count * math.prod(shape[1:]) for count in row_counts(shape, group.size, rows)]


def _exchange(
    group: Group, x: Array, counts: list[int], expected: list[int], into: Array | None
) -> Array:
    """The right total is not enough: data would land in another rank's place."""
    received, came = _perform(group, moving.exchange, x, counts, into)
    if came != expected:
        raise InvalidArgumentError(
            f"the ranks sent {came} elements, and the output is for {expected}"
        )
    return received  # type: ignore[no-any-return]
