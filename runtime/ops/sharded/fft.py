"""Fourier transforms along the split axis. Those of a long vector all come down to one `dft`."""

import numpy as np

from ringleader.core.dtypes import Array
from ringleader.core.ops import OPS, Spec, rules
from ringleader.runtime.ops.sharded.columns import by_column
from ringleader.runtime.ops.sharded.four_step import dft
from ringleader.runtime.ops.sharded.ranks import Ranks
from ringleader.runtime.ops.sharded.redistribution import along, overlap, spans
from ringleader.runtime.ops.sharded.spmd import spmd


@spmd
def transform(ranks: Ranks, x: Array, *, op: str, n: int | None, axis: int, norm: str) -> Array:
    """Run the transform called `op`, and split the result evenly along the same axis."""
    held = spans(ranks.lengths(x.shape[axis]))
    # In a traced function, only now may the length turn out to be wrong.
    (spec,) = OPS[op].infer([Spec(x.dtype, (held[-1].stop,))], {"n": n, "axis": 0, "norm": norm})
    (length,), dtype = spec.shape, rules.with_imaginary_part(spec.dtype)
    inverse, halved = op in ("fft.ifft", "fft.irfft"), op == "fft.irfft"
    points = length if inverse else n or held[-1].stop
    own = overlap(held[ranks.rank], range(points // 2 + 1 if halved else points))
    scaled = norm == ("backward" if inverse else "forward")
    divisor = np.sqrt(dtype.type(points).real) if norm == "ortho" else points if scaled else 1

    def conjugated(column: Array) -> Array:
        """The inverse is the conjugate of the conjugate's transform."""
        column = np.conjugate(column) if column.dtype.kind == "c" else column
        if not halved:
            return column
        # Each frequency but the first and the middle one also stands for its mirror image.
        doubled = np.multiply(column, 2, dtype=dtype)
        alone = [k - own.start for k in (0, points // 2) if k in own and 2 * k % points == 0]
        doubled[alone] = column[alone].real
        return doubled

    def finished(y: Array) -> Array:
        y = y.real if halved else np.conjugate(y, y) if inverse else y
        return y if divisor == 1 else np.divide(y, divisor, y)

    def on_split_column(column: Array) -> Array:
        return dft(
            ranks, conjugated(column) if inverse else column, points, length, spec.dtype, finished
        )

    def on_whole_columns(columns: Array) -> Array:
        y: Array = OPS[op].kernel(columns, n=points, axis=0, norm=norm)
        return y

    x = along(x, axis, range(len(own)))
    return by_column(ranks, x, axis, on_whole_columns, on_split_column, length)
