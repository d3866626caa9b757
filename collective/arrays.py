"""Between users' arrays, which may have any layout, and the packed ones that algorithms need."""

import math
from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.dlpack import as_array
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError


def read(x: Any) -> Array:
    """Return an array, scalar, list or DLPack producer as a packed array, not to be changed."""
    return dtypes.packed(as_array(x))


def like(x: Any, result: Array) -> Array:
    """Return `result` in the byte order of the caller's `x`."""
    if isinstance(x, np.ndarray) and not x.dtype.isnative and x.dtype.name == result.dtype.name:
        return result.astype(x.dtype)
    return result


def room(shape: dtypes.Shape, dtype: dtypes.DType, into: Array | None, *apart: Array) -> Array:
    """Return `into` in a result's shape, or a new array if it does not suit or overlaps `apart`.

    Unlike an `out`, it is only an offer: its fit may not be known until the call has opened.
    """
    suits = (
        into is not None
        and (into.dtype, into.size) == (dtype, math.prod(shape))
        and dtypes.is_packed(into)
        and not any(np.may_share_memory(into, other) for other in apart)
    )
    return into.reshape(shape) if into is not None and suits else np.empty(shape, dtype)


class Destination:
    """Where a result goes: the caller's `out` if there is one, and otherwise a new array."""

    def __init__(self, out: Any) -> None:
        self._given = out
        self.out: Array | None = None
        if out is not None:
            if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
                raise InvalidTypeError(f"out must be an array, not {type(out).__name__}")
            self.out = as_array(out)
            dtypes.as_dtype(self.out.dtype)
            if not self.out.flags.writeable:
                raise InvalidArgumentError("out is read-only")

    def room(self, shape: dtypes.Shape, dtype: dtypes.DType) -> Array:
        """Return a packed array in which to build the result."""
        out = self.out
        if out is None:
            return np.empty(shape, dtype)
        if out.shape != shape or (out.dtype != dtype and dtypes.as_dtype(out.dtype) != dtype):
            raise InvalidArgumentError(
                f"out is {out.dtype}{list(out.shape)}, but the result is {dtype}{list(shape)}"
            )
        return out if dtypes.is_packed(out) else np.empty(shape, dtype)

    def deliver(self, result: Array, x: Any) -> Array:
        """Return what the call returns, given the finished result and the call's input."""
        if self.out is None:
            return like(x, result)
        if result is not self.out:
            self.out[...] = result
        return self._given if isinstance(self._given, np.ndarray) else self.out


class Operands:
    """A call's packed `source`, and a packed `target` that is the same array or apart from it."""

    def __init__(self, x: Any, out: Any) -> None:
        self._x, self._destination = x, Destination(out)
        self.source = read(self._destination.out if out is x and out is not None else x)
        self.target = self._destination.room(self.source.shape, self.source.dtype)
        if self.target is not self.source and np.may_share_memory(self.target, self.source):
            same = self.target.ctypes.data == self.source.ctypes.data
            self.source = self.target if same else self.source.copy()

    def result(self) -> Array:
        """Return `target` as the caller wants it."""
        return self._destination.deliver(self.target, self._x)
