"""Collectives on arrays of any layout. A lane calls this for whatever it cannot take as it is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ringleader.collective.engine import dtype_names
from ringleader.collective.engine.header import encode_counts
from ringleader.collective.engine.plan import (
    FROM_ROOT,
    NO_DATA,
    REDUCES,
    SPLITS,
    STACKS,
    TO_ROOT,
    Part,
)
from ringleader.collective.engine.reduction import check_op
from ringleader.collective.operations.arguments import rank_in, row_counts
from ringleader.collective.operations.kinds import Kind
from ringleader.collective.operations.operands import Operands
from ringleader.collective.operations.planner import Planner
from ringleader.collective.operations.signatures import spell_array
from ringleader.core.arguments import integers
from ringleader.core.arrays import cuda_arrays
from ringleader.core.dtypes import Array
from ringleader.core.encoding import MAX_DIMENSIONS
from ringleader.core.errors import InvalidArgumentError


class Prepared(NamedTuple):
    """A call that is ready to start. `finish` turns the first part's result into the call's."""

    parts: list[Part]
    finish: Callable[[Any], Any] | None = None


def staged(array: Array, *, is_output: bool = False) -> tuple[Array, tuple[Array] | None]:
    """Return an array if the engine can use it, or else a stand-in and then the original."""
    dtype = dtype_names.native(array.dtype)
    has_gaps = is_output and dtype_names.has_gaps(dtype)
    if array.flags.c_contiguous and array.dtype == dtype and not has_gaps:
        return array, None
    return np.empty(array.shape, dtype), (array,)


def prepare(
    planner: Planner,
    kind: Kind,
    x: Any,
    out: Any,
    op: Any,
    root: Any,
    counts: Any,
    operands: Operands | None = None,
) -> Prepared:
    """Check the arguments of a call on one array, which may have come from `operands`."""
    operands = operands or Operands()
    flags, root = kind.flags, rank_in(planner.size, root, "root")
    op, is_root = check_op(op) if flags & REDUCES else None, planner.rank == root
    source = target = packed = unpacked = None
    finish = _in_byte_order_of(x)
    if flags & FROM_ROOT and is_root and x is None:
        raise InvalidArgumentError("the root must give an array, not None")
    if not flags & NO_DATA and (is_root or not flags & FROM_ROOT):
        source, packed = staged(operands.read(x))
    elif out is None:
        operands.ignore(x)
    gets_result = is_root or not flags & TO_ROOT
    if out is not None and gets_result:
        array = operands.write(out, bool(flags & (REDUCES | FROM_ROOT)) and not flags & SPLITS)
        target, unpacked = staged(array, is_output=True)
        finish = operands.returning(out, array)
        if out is x and packed and flags & (REDUCES | FROM_ROOT):
            target = source
    elif operands.stage and gets_result:
        finish = operands.stage.result
        # If the GPU has no room for it, the ranks can then refuse the call and go on.
        if source is not None and flags & (REDUCES | FROM_ROOT) and not flags & SPLITS:
            target = operands.stage.result_like(source)

    if counts is not None and cuda_arrays.is_cuda(counts):
        counts = cuda_arrays.to_host(counts)
    if flags & SPLITS and (source is not None or counts is not None):
        rows = row_counts(
            (sum(integers(counts, "counts")),) if source is None else source.shape,
            planner.size,
            counts,
        )
        counts = None if counts is None else encode_counts(rows)
    if source is not None and flags & STACKS and source.ndim >= MAX_DIMENSIONS:
        raise InvalidArgumentError(f"an array of {source.ndim} dimensions cannot be stacked")
    if source is not None and target is not None:
        _check_out(flags, source, target)
    given = target if source is None else source
    plan = planner.plan(kind, None if given is None else given.dtype, op, root)
    part = Part(plan, source, target, counts, None, packed, unpacked, operands.stage)
    return Prepared([part], finish)


def _check_out(flags: int, source: Array, out: Array) -> None:
    """Check what the input alone shows. The engine checks a length that depends on other ranks."""
    shape: tuple[object, ...] = source.shape
    if flags & SPLITS or not flags & (REDUCES | FROM_ROOT):
        shape = ("*", *(shape if flags & STACKS else shape[1:]))
    fits = len(shape) == out.ndim and all(
        a in ("*", b) for a, b in zip(shape, out.shape, strict=True)
    )
    if out.dtype != source.dtype or not fits:
        raise InvalidArgumentError(
            f"out is {spell_array(out.dtype, out.shape)}, "
            f"but the result is {spell_array(source.dtype, shape)}"
        )


def _in_byte_order_of(x: Any) -> Callable[[Any], Any] | None:
    if not isinstance(x, np.ndarray) or x.dtype.kind == "T" or x.dtype == x.dtype.newbyteorder("="):
        return None
    dtype = x.dtype

    def convert(result: Array | None) -> Array | None:
        is_like = result is not None and result.dtype == dtype.newbyteorder("=")
        return result.astype(dtype) if result is not None and is_like else result

    return convert
