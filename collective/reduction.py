"""The five reductions, and the arithmetic that every transport shares."""

import functools
from collections.abc import Sequence
from typing import Any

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

    def fold(self, out: Array, sources: Sequence[Array | memoryview | bytes], ranks: int) -> None:
        """Reduce two or more `sources` from left to right into `out`, which may be one of them.

        A mean divides by `ranks`. The half types stay in float32 until the end, and round once.
        """
        if self.kernel is not None:
            native.fold(self.kernel, out, list(sources), ranks)
            return
        first, *rest = (self._view(source) for source in sources)
        total = first.astype(dtypes.accumulator(self.dtype), copy=False)
        with np.errstate(all="ignore"):
            for source in rest:
                # Not in place: NumPy's in-place complex product rounds one element differently.
                total = _UFUNCS[self.op](total, source)
            if self.op == "mean":
                total /= ranks
            out.reshape(-1)[:] = total

    def _view(self, source: Any) -> Array:
        if isinstance(source, np.ndarray):
            return source.reshape(-1).view(self.dtype)
        return np.frombuffer(source, self.dtype)


def reduction_for(op: object, dtype: DType) -> Reduction:
    """Check a user's `op` against a dtype."""
    if not isinstance(op, str) or op not in _UFUNCS:
        raise InvalidArgumentError(f"op must be one of {listing(_UFUNCS)}, not {quoted(op)}")
    if op == "mean" and not dtypes.is_inexact(dtype):
        raise InvalidTypeError(f"the mean of {dtype} is not {dtype}: sum it, or use floats")
    return _cached(op, dtype)


_cached = functools.cache(Reduction)
