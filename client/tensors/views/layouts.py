"""ViewLayout: where a view's elements would lie in NumPy's memory.

No tensor has strides, but they decide whether NumPy's reshape is a view or a copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ringleader.core.dtypes import Array, Shape
from ringleader.core.ops import Dims, rules

# A placeholder for an unknown length, with many divisors.
_SOME_LENGTH = 5040
# Its elements take no bytes, so it may be given any shape and strides.
_NOTHING = np.empty((), np.dtype([]))


class ViewLayout(NamedTuple):
    """What NumPy knows of an array besides its dtype and its memory."""

    shape: Shape
    strides: Shape
    writable: bool

    @classmethod
    def of(cls, array: Array) -> ViewLayout:
        """Return an array's layout."""
        return cls(array.shape, array.strides, array.flags.writeable)

    def after(self, view: Callable[[Array], Array]) -> ViewLayout | None:
        """Return the layout of NumPy's view, or None if NumPy cannot make it."""
        try:
            array = as_strided(_NOTHING, self.shape, self.strides, writeable=self.writable)
            return ViewLayout.of(view(array))
        except (ValueError, IndexError):
            return None


@functools.lru_cache(maxsize=1024)
def packed(shape: Dims) -> ViewLayout:
    """Return the layout of a new array in C's order."""
    lengths = tuple(_SOME_LENGTH if length is None else length for length in shape)
    strides = tuple(rules.product(lengths[axis + 1 :]) for axis in range(len(lengths)))
    return ViewLayout(lengths, strides, True)
