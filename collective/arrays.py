"""Between users' arrays, which may have any layout, and the packed ones that algorithms need."""

from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError


class Operands:
    """A call's packed `source`, and a packed `target` that is the same array or apart from it."""

    def __init__(self, x: Any, out: Any) -> None:
        given = dtypes.as_array(x)
        self.source = dtypes.packed(given)
        self._dtype = given.dtype
        self._out = None if out is None else _writable_like(self.source, out)
        if out is x and self._out is not None:
            self.target = self.source
        elif self._out is not None and _is_packed_apart(self._out, self.source):
            self.target = self._out
        else:
            self.target = np.empty_like(self.source)
        self._given_out = out

    def result(self) -> Array:
        """Return `target` as the caller wants it: in their `out`, or in their byte order."""
        if self._out is None:
            return self.target.astype(self._dtype, copy=False)
        if self._out is not self.target:
            self._out[...] = self.target
        return self._given_out if isinstance(self._given_out, np.ndarray) else self._out


def _writable_like(source: Array, out: Any) -> Array:
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        raise InvalidTypeError(f"out must be an array, not {type(out).__name__}")
    array = dtypes.as_array(out)
    if dtypes.as_dtype(array.dtype) != source.dtype or array.shape != source.shape:
        raise InvalidArgumentError(
            f"out is {array.dtype}{list(array.shape)}, "
            f"but the result is {source.dtype}{list(source.shape)}"
        )
    if not array.flags.writeable:
        raise InvalidArgumentError("out is read-only")
    return array


def _is_packed_apart(out: Array, source: Array) -> bool:
    return dtypes.is_packed(out) and not np.may_share_memory(out, source)
