"""Turns what a user gives into a NumPy array with the same meaning, or says why there is none.

`numpy.asarray` takes nearly anything, and silently drops what does not fit: masks, labels, units,
and the low bits of large integers.
"""

import itertools
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.arrays import array_likes, cuda_arrays, dlpack, torch_tensors
from ringleader.core.dtypes import Array, DType
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted

_MAX_DEPTH = 64
_LISTS = {list, tuple}
_SCALARS: tuple[Any, ...] = (bytes, int, float, complex)
_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
# The kind of dtype that each type of scalar has.
_KINDS = {np.dtype(code).type: np.dtype(code).kind for code in np.typecodes["All"]}
_KINDS |= {scalar: np.dtype(scalar).kind for scalar in (bool, int, float, complex, str, bytes)}
# Families must not mix, or NumPy would turn 1 into "1". Kinds not listed here are numbers.
_FAMILIES = {"U": "strings", "S": "bytes", "M": "datetimes", "m": "timedeltas", "V": "records"}
# A double holds every integer below this.
_EXACT_BELOW = np.float64(2**53)


def to_array(value: Any) -> Array:
    """Return a plain NumPy array as it is, whatever its dtype, and `convert` anything else."""
    return value if type(value) is np.ndarray else convert(value)


def convert(
    value: Any, dtype: DType | None = None, *, copy: bool = False, column_names: bool = False
) -> Array:
    """Return an array, a scalar or nested lists as a NumPy array that holds no Python objects.

    Numbers are rounded only to a `dtype` that is given. A `copy` is contiguous. With
    `column_names`, a pandas frame is taken as a matrix even if it has those.
    """
    unwrapper = _Unwrapper(dtype, column_names)
    plain, kinds = unwrapper.unwrap(value, 0), unwrapper.kinds
    if len(kinds) > 1 and len(families := {_FAMILIES.get(k, "numbers") for k in kinds}) > 1:
        raise InvalidTypeError(f"one array cannot hold {' and '.join(sorted(families))}")
    array = np.array(plain, dtype, order="C") if copy else np.asarray(plain, dtype)
    if type(plain) is np.ndarray and plain.dtype == array.dtype:
        return array
    if dtypes.is_string(array.dtype):
        _check_strings(np.array(plain, object), array)
    elif dtype is None and array.dtype.kind in "mM":
        _check_times(plain, array.dtype)
    elif dtype is None and array.dtype.kind not in "iu" and not kinds.isdisjoint("iu"):
        if kinds.issubset("biu"):
            return _integers(plain, array)
        _check_unrounded(plain, array)
    return array


class _Unwrapper:
    """Reduces a value to lists of plain arrays and scalars, and notes their dtypes' `kinds`."""

    def __init__(self, dtype: DType | None, column_names: bool) -> None:
        self.kinds: set[str] = set()
        self._dtype, self._column_names = dtype, column_names

    def unwrap(self, value: Any, depth: int) -> Any:
        if kind := _KINDS.get(type(value)):
            self.kinds.add(kind)
            return value
        if depth > _MAX_DEPTH:
            raise InvalidArgumentError(f"the lists are nested more than {_MAX_DEPTH} deep")
        if type(value) in _LISTS:
            if self._holds_only_scalars(value):
                return value
            return [self.unwrap(item, depth + 1) for item in value]
        if type(value) is not np.ndarray:
            return self.unwrap(self._plain(value), depth)
        if value.dtype.kind in "OT" and value.size:
            return self.unwrap(value.tolist(), depth + 1)
        self.kinds.add("f" if dtypes.is_bfloat16(value.dtype) else value.dtype.kind)
        return value

    def _holds_only_scalars(self, items: Any) -> bool:
        """Check a whole level of nesting at a time, so that no Python runs for each item."""
        for _ in range(_MAX_DEPTH):
            if not (types := set(map(type, items))) or not types <= _LISTS:
                break
            items = [*itertools.chain.from_iterable(items)]
        if not types <= _KINDS.keys():
            return False
        self.kinds.update(map(_KINDS.__getitem__, types))
        return True

    def _plain(self, value: Any) -> Any:
        """Return the plain array, list or scalar that something of another type stands for."""
        if cuda_arrays.is_cuda(value):
            return cuda_arrays.to_host(value)
        if torch_tensors.is_tensor(value):
            return dlpack.import_from(torch_tensors.in_memory(value, may_copy=True))
        if array_likes.is_pandas(value):
            return self._from_pandas(value)
        if hasattr(value, "toarray"):
            raise InvalidTypeError(f"this {type(value).__name__} is sparse: pass its .toarray()")
        if isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
            return dlpack.as_array(value)
        array_likes.check(value)
        if any(hasattr(value, protocol) for protocol in _PROTOCOLS):
            return dlpack.as_array(np.asanyarray(value))
        if isinstance(value, str):
            return str.__str__(value)  # An enum's own `__str__` gives its name.
        for built_in in _SCALARS:
            if isinstance(value, built_in):
                return built_in(value)
        if isinstance(value, numbers.Number):
            return self._rounded(value)
        try:
            return np.asarray(memoryview(value))
        except TypeError:
            return _listed(value)

    def _from_pandas(self, value: Any) -> Array:
        array_likes.check_pandas(value, column_names=self._column_names)
        if value.ndim == 1 or len(set(value.dtypes)) < 2:
            return np.asarray(value)
        # pandas would round large integers to join them with another column.
        return convert([np.asarray(column) for _, column in value.items()], self._dtype).T

    def _rounded(self, number: Any) -> complex:
        if isinstance(number, numbers.Integral):
            return int(number)
        if self._dtype is None or not dtypes.is_inexact(self._dtype):
            raise InvalidTypeError(f"no dtype holds a {type(number).__name__}: pass float() of it")
        return complex(number) if self._dtype.kind == "c" else float(number)


def _listed(value: Any) -> list[Any]:
    """Return the items of a sequence, such as a range or a deque."""
    name = type(value).__name__
    if isinstance(value, Mapping):
        raise InvalidTypeError(f"a {name} would lose its keys: pass a list of its values")
    if hasattr(value, "__len__") and hasattr(value, "__getitem__"):
        return list(value)
    if hasattr(value, "__iter__"):
        raise InvalidTypeError(f"a {name} is not a sequence: pass a list, in an agreed order")
    raise InvalidTypeError(
        f"{'None' if value is None else f'a {name}'} is not supported: use numbers, bools, "
        "strings, or arrays or lists of those"
    )


def _leaves(plain: Any) -> Iterator[Any]:
    if type(plain) in _LISTS:
        for item in plain:
            yield from _leaves(item)
    else:
        yield plain


def _integers(plain: Any, guess: Array) -> Array:
    """Find an exact dtype for integers that NumPy has made into doubles or objects."""
    exact = [int(number) for number in np.array(plain, object).flat]
    low, high = min(exact, default=0), max(exact, default=0)
    for dtype in (np.uint64, np.int64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.array(exact, dtype).reshape(guess.shape)
    span = quoted(low) if low == high else f"both {quoted(low)} and {quoted(high)}"
    raise InvalidArgumentError(f"no integer dtype holds {span}: pass floats, if rounding will do")


def _check_unrounded(plain: Any, array: Array) -> None:
    """Raise if an integer was rounded because it stood among floats."""
    is_object = array.dtype.kind == "O"
    suspect = np.full(array.shape, True) if is_object else np.abs(array) >= _EXACT_BELOW
    if not suspect.any():
        return
    for given, kept in zip(np.array(plain, object)[suspect], array[suspect], strict=True):
        if np.asarray(given).dtype.kind in "iuO" and (
            abs(int(given)) >= 2**64 if is_object else int(kept.real) != int(given)
        ):
            raise InvalidArgumentError(
                f"{quoted(int(given))} would be rounded among floats: pass it apart from them, "
                "or as a float"
            )


def _check_times(plain: Any, dtype: DType) -> None:
    """Raise if a distant time wrapped around when NumPy gave all the finest of their units."""
    for leaf in _leaves(plain):
        if leaf.dtype != dtype:
            kept = leaf.astype(dtype).astype(leaf.dtype)
            if not np.array_equal(kept, leaf, equal_nan=True):
                raise InvalidArgumentError(f"{quoted(leaf)} does not fit {dtype}: use one unit")


def _check_strings(originals: Array, array: Array) -> None:
    kind = str if array.dtype.kind == "U" else bytes
    for original, kept in zip(originals.flat, array.flat, strict=True):
        original = original.item() if isinstance(original, np.ndarray) else original
        if not isinstance(original, kind):
            raise InvalidTypeError(f"an array of strings cannot hold a {type(original).__name__}")
        if len(original) != len(kept):
            raise InvalidArgumentError(
                f"{array.dtype} would cut a string short: it is too long, or ends in a NUL"
            )
