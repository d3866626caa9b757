"""Turns the index in `tensor[index]` into an op's key and its index inputs."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.core.errors import InvalidTypeError, OutOfRangeError
from ringleader.core.ops.indexing import ELLIPSIS, TENSOR, Key
from ringleader.core.text import quoted

_FAR = 1 << 62


def split(index: Any) -> tuple[Key, list[Any]]:
    """Return the key, and the tensors or arrays that its `TENSOR` items stand for."""
    key: list[Any] = []
    arrays: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if type(item) is int or item is None:
            key.append(item)
        elif type(item) is slice:
            key.append((_bound(item.start), _bound(item.stop), _bound(item.step)))
        elif item is Ellipsis:
            key.append(ELLIPSIS)
        elif isinstance(item, np.integer):
            key.append(int(item))
        elif isinstance(item, list | tuple | range | bool) or hasattr(item, "dtype"):
            key.append(TENSOR)
            # NumPy would take an empty list for floats.
            arrays.append(np.empty(0, np.intp) if isinstance(item, Sequence) and not item else item)
        elif hasattr(item, "__index__"):
            key.append(operator.index(item))
        else:
            raise OutOfRangeError(f"{quoted(item)} cannot be an index")
    return tuple(key), arrays


def _bound(bound: Any) -> int | None:
    try:
        if bound is None or -_FAR < (bound := operator.index(bound)) < _FAR:
            return bound  # type: ignore[no-any-return]
    except TypeError as error:
        raise InvalidTypeError(f"a slice's bounds must be integers: {error}") from None
    return _FAR if bound > 0 else -_FAR
