"""Collectives with `flat=True`: on arrays of any shape, and on lists with one for each rank."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ringleader.collective.engine.header import encode_counts
from ringleader.collective.engine.plan import FROM_ROOT, REDUCES, SPLITS, TO_ROOT
from ringleader.collective.operations import arrays
from ringleader.collective.operations.arrays import Prepared
from ringleader.collective.operations.kinds import Kind
from ringleader.collective.operations.operands import Operands
from ringleader.collective.operations.planner import Planner
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError

_LISTS = list, tuple, Iterator


def prepare(
    planner: Planner, kind: Kind, x: Any, out: Any, op: Any, root: Any, counts: Any
) -> Prepared:
    """Check the arguments. The call itself is on vectors, which stand in for the user's arrays."""
    flags, is_root, operands = kind.flags, planner.rank == root, Operands()
    source = target = packed = unpacked = out_counts = None
    if x is not None and (is_root or not flags & FROM_ROOT):
        if flags & SPLITS and isinstance(x, _LISTS):
            if counts is not None:
                raise InvalidArgumentError("a list with an array for each rank takes no counts")
            inputs = _for_each_rank(planner.size, x, "x", operands.read)
            counts = [array.size for array in inputs]
        else:
            inputs = [operands.read(x)]
        source, packed = _joined(inputs)
    elif out is None:
        operands.ignore(x)
    if out is not None and (is_root or not flags & TO_ROOT):
        if not flags & (REDUCES | FROM_ROOT) and isinstance(out, _LISTS):
            outputs = _for_each_rank(planner.size, out, "out", operands.write)
            result = [*map(operands.result, outputs)]
            out_counts = encode_counts([array.size for array in outputs])
        else:
            outputs = [operands.write(out)]
            result = operands.result(outputs[0])
        target, unpacked = _joined(outputs)
    (part,), finish = arrays.prepare(planner, kind, source, target, op, root, counts, operands)
    part = part._replace(
        out_counts=out_counts, packed=packed or part.packed, unpacked=unpacked or part.unpacked
    )
    return Prepared([part], finish if target is None else lambda _: result)


def _for_each_rank(size: int, given: Any, name: str, read: Callable[[Any], Array]) -> Any:
    pieces = [*map(read, given)]
    if len(pieces) != size:
        raise InvalidArgumentError(f"{name} has {len(pieces)} arrays for {size} ranks")
    if len(dtypes := {piece.dtype for piece in pieces}) > 1:
        raise InvalidArgumentError(f"{name} mixes the dtypes {', '.join(sorted(map(str, dtypes)))}")
    return pieces


def _joined(pieces: list[Array]) -> tuple[Array, tuple[Array, ...] | None]:
    """Return arrays as one vector. If that is not their own memory, also return them."""
    if len(pieces) == 1 and pieces[0].flags.c_contiguous:
        return pieces[0].reshape(-1), None
    size, filled = sum(piece.size for piece in pieces), [piece for piece in pieces if piece.size]
    is_one_run = all(itertools.starmap(_are_adjacent, itertools.pairwise(filled)))
    if is_one_run and filled and (first := filled[0]).flags.c_contiguous:
        # As bytes, since `as_strided` knows only NumPy's own dtypes.
        run = as_strided(first.reshape(-1).view(np.uint8), (size * first.itemsize,), (1,))
        return run.view(first.dtype), None
    return np.empty(size, pieces[0].dtype), tuple(pieces)


def _are_adjacent(left: Array, right: Array) -> bool:
    """Whether one array follows another in the memory of a third, as after `numpy.split`."""
    return (
        left.base is not None
        and left.base is right.base
        and right.flags.c_contiguous
        and left.ctypes.data + left.nbytes == right.ctypes.data
    )
