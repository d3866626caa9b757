"""The reductions, and their arithmetic in NumPy. `native/kernels.c` has faster forms."""

import functools
from collections.abc import Sequence

import numpy as np

from ringleader.collective.engine.header import Buffer
from ringleader.core import dtypes
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted

_BITWISE: dict[str, np.ufunc] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    **_BITWISE,
}


class Reduction:
    """One operator on one dtype."""

    def __init__(self, op: str, dtype: DType) -> None:
        self.op = op
        self.dtype = dtype
        # The dtype of partial results.
        self.wide = dtypes.accumulator(dtype)

    def fold(self, out: Array, sources: Sequence[Array], divisor: int) -> None:
        """Reduce `sources` from left to right into `out`, which may be one of them.

        A mean then divides. The half types stay in float32 until the end, and round once.
        """
        total = sources[0].astype(self.wide, copy=False)
        with np.errstate(all="ignore"):
            for source in sources[1:]:
                # Not in place: NumPy's in-place complex product rounds one element differently.
                total = _UFUNCS[self.op](total, source.astype(self.wide, copy=False))
            out[...] = total / divisor if self.op == "mean" and divisor != 1 else total

    def reduce_raw(self, out: Buffer, sources: Sequence[Buffer], count: int, divisor: int) -> None:
        """For the C engine: reduce raw memory, whose size shows whether its elements are wide."""

        def elements(memory: Buffer) -> Array:
            is_wide = len(memory) != count * self.dtype.itemsize
            return np.frombuffer(memory, self.wide if is_wide else self.dtype)

        self.fold(elements(out), [np.require(elements(s), None, "A") for s in sources], divisor)

    def identity(self) -> bytes:
        """Return the element that changes nothing."""
        if self.op == "mean":
            raise InvalidArgumentError("the mean of no ranks is undefined: scan their sum")
        if self.op not in ("min", "max"):
            return np.array(_UFUNCS[self.op].identity).astype(self.dtype).tobytes()
        low: complex
        high: complex
        if self.dtype.kind == "b":
            low, high = False, True
        elif self.dtype.kind in "iu":
            low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        else:
            high = complex(np.inf, np.inf) if self.dtype.kind == "c" else np.inf
            low = -high
        return np.array(high if self.op == "min" else low, self.dtype).tobytes()


def check_op(op: object) -> str:
    """Refuse anything but the name of a reduction."""
    if not isinstance(op, str) or op not in _UFUNCS:
        raise InvalidArgumentError(f"op must be one of {', '.join(_UFUNCS)}, not {quoted(op)}")
    return str(op)


def reduction_for(op: object, dtype: DType) -> Reduction:
    """Check a user's `op` against a dtype."""
    op, is_exact = check_op(op), dtype.kind in "biu"
    if not (is_exact or dtypes.is_inexact(dtype)):
        what = "strings" if dtypes.is_string(dtype) else f"dtype {dtype}"
        raise InvalidTypeError(f"{what} cannot be reduced")
    if op == "mean" and is_exact:
        raise InvalidTypeError(f"the mean of {dtype} is not {dtype}: sum it, or use floats")
    if op in _BITWISE and not is_exact:
        raise InvalidTypeError(f"{quoted(op)} is for integers and bools, not {dtype}")
    return _cached(op, dtype)


_cached = functools.cache(Reduction)
