"""Chooses between a NumPy function's counterpart and fetching."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ringleader.client.array.numpy_api import fetching, linalg, manipulation, mathematics, ufuncs
from ringleader.client.tensors.operands import SCALARS
from ringleader.client.tensors.tensor import Tensor
from ringleader.core import cuda
from ringleader.core.dtypes import is_string
from ringleader.core.errors import InvalidAxisError, InvalidTypeError

_FUNCTIONS = {**linalg.FUNCTIONS, **manipulation.FUNCTIONS, **mathematics.FUNCTIONS}
_signature = functools.cache(inspect.signature)
# NumPy's mark for an argument that was left out, which its wrappers pass on.
_OMITTED = _signature(np.sum).parameters["keepdims"].default
# Before NumPy 2.4, these have no signature.
_WRITTEN_IN_C = {
    np.bincount: lambda x, /, weights=None, minlength=0: None,
    np.concatenate: lambda arrays, /, axis=0, out=None, **options: None,
    np.dot: lambda a, b, out=None: None,
    np.empty_like: lambda prototype, dtype=None, order="K", subok=True, shape=None, **options: None,
    **dict.fromkeys([np.inner, np.vdot, np.where], lambda *operands: None),
}
# These convert with calls such as `numpy.atleast_1d(x)`, and give the result to compiled code.
_NEED_ARRAYS = {"matplotlib", "numpy", "pandas", "scipy", "sklearn"}
_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_function__")
_PLAIN = {*SCALARS, np.ndarray, str, bytes, type(None)}


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Any, caller: FrameType
) -> Any:
    """Do what `ufunc.method(*inputs, **options)` means."""
    counterpart = ufuncs.METHODS.get(method, {}).get(ufunc)
    # NumPy turns `array + tensor` into such a call too.
    is_operator = len(inputs) == 2 and (
        isinstance(inputs[0], np.ndarray | np.generic) or cuda.is_cupy(inputs[0])
    )
    if counterpart and _are_plain(inputs) and (is_operator or not _needs_arrays(caller)):
        named = {name: value for name, value in options.items() if value is not _OMITTED}
        (out,) = named.pop("out", [None])
        if (result := _attempt(counterpart, inputs, named, out)) is not NotImplemented:
            return result
    return fetching.call_ufunc(ufunc, method, inputs, options)


def call_function(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], caller: FrameType
) -> Any:
    """Do what `function(*args, **kwargs)` means."""
    if function in fetching.READ_NO_ELEMENTS:
        return fetching.without_dispatch(function)(*args, **kwargs)
    given, out = [*args, *kwargs.values()], kwargs.get("out")
    counterpart = None if _needs_arrays(caller) else _FUNCTIONS.get(function)
    if counterpart and _are_plain(given) and not _has_text(given):
        required, named = _sorted_out(function, args, kwargs)
        out = named.pop("out", None)
        if (result := _attempt(counterpart, required, named, out)) is not NotImplemented:
            return result
    return fetching.call_function(function, args, kwargs, out)


def _attempt(
    counterpart: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any], out: Any
) -> Any:
    if not (out is None or isinstance(out, Tensor)):
        return NotImplemented
    if named and not named.keys() <= _signature(counterpart).parameters.keys():
        return NotImplemented
    try:
        result = counterpart(*args, **named)
    except InvalidTypeError:
        return NotImplemented
    except InvalidAxisError:
        if isinstance(args[0], Tensor) and not args[0].ndim:
            return NotImplemented  # NumPy often takes a single number for a vector.
        raise
    if out is None or result is NotImplemented:
        return result
    if (result.dtype, result.shape) != (out.dtype, out.shape):
        return NotImplemented  # `out` may then decide in which dtype NumPy computes.
    out[...] = result.to_device(out.device) if result.device != out.device else result
    return out


def _sorted_out(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments that go by position, and those that go by name."""
    names, required, defaults = _parameters(function)
    given = dict(zip(names, args, strict=False), **kwargs)
    positional = [*(given.pop(name) for name in required), *args[len(names) :]]
    return positional, {k: v for k, v in given.items() if not _is_default(v, defaults.get(k, ...))}


@functools.cache
def _parameters(function: Any) -> tuple[list[str], list[str], dict[str, Any]]:
    """Return those that can be given by position, those that must be given, and the defaults."""
    parameters = _signature(_WRITTEN_IN_C.get(function, function)).parameters.values()
    leading = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = [p.name for p in leading if p.default is p.empty]
    return [p.name for p in leading], required, {p.name: p.default for p in parameters}


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)


def _needs_arrays(caller: FrameType) -> bool:
    return str(caller.f_globals.get("__name__")).partition(".")[0] in _NEED_ARRAYS


def _are_plain(items: Iterable[Any]) -> bool:
    """Whether none is an array with rules of its own, such as a masked array or a pandas series."""
    for kind in set(map(type, items)) - _PLAIN:
        if issubclass(kind, list | tuple):
            if not all(_are_plain(item) for item in items if type(item) is kind):
                return False
        elif (
            not issubclass(kind, Tensor | np.generic)
            and any(hasattr(kind, name) for name in _PROTOCOLS)
            and not any(cuda.is_cupy(item) for item in items if type(item) is kind)
        ):
            return False
    return True


def _has_text(items: Iterable[Any]) -> bool:
    return any(isinstance(item, Tensor) and is_string(item.dtype) for item in items)
