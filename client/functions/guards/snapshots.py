"""Tells whether a value is as it was, without keeping alive anything that it refers to.

A snapshot covers one value and not what is in it: a list is like any other list. Its length and
its items are read, and compared, one by one.
"""

import collections
import functools
import operator
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ringleader.client.dispatch.values import Value
from ringleader.client.functions.guards import origins
from ringleader.client.tensors.tensor import Tensor

Snapshot: TypeAlias = Callable[[Any], bool]

_PLAIN = {type(None), bool, int, float, complex, str, bytes}
# Containers, whose identity does not matter.
_HOLDERS = {
    *(list, tuple, dict, set, frozenset, bytearray, np.ndarray, functools.partial),
    *(collections.deque, collections.OrderedDict, collections.defaultdict),
    *(types.MethodType, types.MethodWrapperType, types.MappingProxyType),
}


def is_plain(value: Any) -> bool:
    """Whether `value` is a number, a string or None, which cannot change."""
    kind = type(value)
    return kind in _PLAIN or (issubclass(kind, np.generic) and not issubclass(kind, np.void))


def take(value: Any, watched: list[weakref.ref[Any]]) -> Snapshot:
    """Return a test for `value`. It can pass only while all that it adds to `watched` lives."""
    kind = type(value)
    if is_plain(value):
        return lambda now: now is value or _are_equal(now, value)
    if issubclass(kind, Tensor):
        return _of_tensor(value, watched)
    if issubclass(kind, types.BuiltinMethodType):
        name = value.__name__
        return lambda now: type(now) is kind and now.__name__ == name
    if kind in _HOLDERS or issubclass(kind, tuple):
        return lambda now: type(now) is kind
    try:
        watched.append(held := weakref.ref(value))
    except TypeError:
        has_slots = hasattr(kind, "__slots__") and not issubclass(kind, tuple(_PLAIN))
        is_programs = origins.of(kind.__module__) is origins.Origin.PROGRAM
        if kind is types.SimpleNamespace or (has_slots and is_programs):
            # A new object at the same address passes, if it also has the attributes that were read.
            address = id(value)
            return lambda now: id(now) == address and type(now) is kind
        return functools.partial(operator.is_, value)
    return lambda now: now is held() and now is not None


def _are_equal(a: Any, b: Any) -> bool:
    """NaN equals nothing, 0.0 equals -0.0, and 1 equals True, so `==` will not do."""
    if type(a) is not type(b):
        return False
    if isinstance(a, np.generic):
        return bool(a.dtype == b.dtype and a.tobytes() == b.tobytes())
    return bool(repr(a) == repr(b) if isinstance(a, float | complex) else a == b)


def _of_tensor(tensor: Tensor, watched: list[weakref.ref[Any]]) -> Snapshot:
    """A tensor has changed if it is another, or stands for another value."""
    if (form := _traced_form(tensor)) is not None:
        # The function left it there itself. No trace that computes with one is used again.
        return lambda now: isinstance(now, Tensor) and _traced_form(now) == form
    held, value = weakref.ref(tensor), weakref.ref(_state(tensor))
    watched += held, value
    return lambda now: now is held() and now is not None and _state(now) is value()


def _state(tensor: Tensor) -> Value:
    """A variable is taken by reference, and so is a view of one."""
    base = tensor._view.base
    return base.value if base.is_variable else tensor._value


def _traced_form(tensor: Tensor) -> list[Any] | None:
    value = tensor._described
    return (
        [(leaf.spec, leaf.device, value.axis) for leaf in value.leaves()]
        if value.is_traced
        else None
    )


def of_plain_items(items: Sequence[Any]) -> Snapshot:
    """Return a test for many numbers or strings, which is quick if they are the same objects."""
    kept = tuple(items)
    return lambda now: (
        len(now) == len(kept)
        and (all(map(operator.is_, now, kept)) or all(map(_are_equal, now, kept)))
    )


def of_elements(array: np.ndarray[Any, Any]) -> Snapshot:
    """Return a test for an array's dtype, shape and bytes, of which it keeps a copy."""
    dtype, shape, kept = array.dtype, array.shape, bytearray(array.tobytes())
    # A bytearray compares itself with any contiguous buffer by memcmp.
    return lambda now: (
        now.shape == shape
        and now.dtype == dtype
        and kept == (now if now.flags.c_contiguous else now.tobytes())
    )


def never(now: Any) -> bool:
    """The test for what cannot be looked at, such as an iterator's position."""
    return False
