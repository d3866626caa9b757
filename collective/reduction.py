"""The five reductions, and the arithmetic that every transport shares."""

import functools
from collections.abc import Sequence

import numpy as np

from ringleader.collective.native_core import AVAILABLE, native
from ringleader.core import dtypes
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import listing, quoted

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


class Reduction:
    """One operator on one dtype."""

    def __init__(self, op: str, dtype: DType) -> None:
        self.op = op
        self.dtype = dtype
        self.kernel = native.find_kernel(dtypes.name_of(dtype), op) if AVAILABLE else None

    @property
    def partial(self) -> "Reduction":
        """The reduction for results that will be reduced further: wide, and not yet divided."""
        return _cached("sum" if self.op == "mean" else self.op, dtypes.accumulator(self.dtype))

    def fold(self, out: memoryview, sources: Sequence[bytes | memoryview], ranks: int) -> None:
        """Reduce two or more `sources` from left to right into `out`, which may be one of them.

        A mean divides by `ranks`. The half types stay in float32 until the end, and round once.
        """
        if self.kernel is not None:
            native.fold(self.kernel, out, list(sources), ranks)
            return
        first, *rest = (np.frombuffer(source, self.dtype) for source in sources)
        total = first.astype(dtypes.accumulator(self.dtype), copy=False)
        with np.errstate(all="ignore"):
            for source in rest:
                # Not in place: NumPy's in-place complex product rounds one element differently.
                total = _UFUNCS[self.op](total, source)
        self.finish(total, np.frombuffer(out, self.dtype), ranks)

    def finish(self, total: Array, out: Array, ranks: int) -> None:
        """Turn what `partial` gave into the result. `total` may be `out`, and may be changed."""
        with np.errstate(all="ignore"):
            if self.op == "mean":
                total /= ranks
            if total is not out:
                out[:] = total


def check_op(op: object) -> str:
    """Refuse anything but the five reductions."""
    if not isinstance(op, str) or op not in _UFUNCS:
        raise InvalidArgumentError(f"op must be one of {listing(_UFUNCS)}, not {quoted(op)}")
    return op


def reduction_for(op: object, dtype: DType) -> Reduction:
    """Check a user's `op` against a dtype."""
    if (op := check_op(op)) == "mean" and not dtypes.is_inexact(dtype):
        raise InvalidTypeError(f"the mean of {dtype} is not {dtype}: sum it, or use floats")
    if dtypes.is_string(dtype):
        raise InvalidTypeError("strings cannot be reduced")
    return _cached(op, dtype)


_cached = functools.cache(Reduction)
