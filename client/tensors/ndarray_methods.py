"""The methods that a tensor shares with NumPy's arrays. Most call NumPy's function of that name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.client.tensors.tensor_state import TensorState
from ringleader.core.errors import InvalidTypeError


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make the method for a function that takes the same arguments after the array."""

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    method.__name__ = method.__qualname__ = name = function.__name__
    method.__doc__ = f"Return `numpy.{name}(self, ...)`."
    return method


def _one_or_several(arguments: tuple[Any, ...]) -> Any:
    """Read `x.reshape((2, 3))` and `x.reshape(2, 3)` alike."""
    return arguments[0] if len(arguments) == 1 else arguments


class NdarrayMethods(TensorState):
    """The part of `Tensor` that follows `numpy.ndarray`, and is not in the array API standard."""

    __slots__ = ()

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argsort = _method(np.argsort)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._described.dtype.itemsize

    @property
    def nbytes(self: Any) -> Any:
        """The bytes in all the elements, or None if a length is."""
        return self.size and self.size * self.itemsize

    @property
    def real(self: Any) -> Any:
        """The real parts, as a view."""
        return np.real(self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self: Any) -> Any:
        """The imaginary parts, as a view."""
        return np.imag(self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        self.imag[...] = value

    def astype(
        self: Any,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        """Convert each element. A tensor has no memory order, so `order` has no effect."""
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise InvalidTypeError(f"casting {self.dtype} to {np.dtype(dtype)} is not {casting!r}")
        return np.astype(self, dtype, copy=copy)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
        """Limit each element to a range."""
        return np.clip(self, min, max, out, **options)

    def conj(self: Any) -> Any:
        """Return the complex conjugate. A real tensor is returned as it is."""
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def copy(self: Any, order: str = "C") -> Any:
        """Return a tensor that no write to this one will change."""
        return np.copy(self)

    def fill(self: Any, value: Any, /) -> None:
        """Set every element."""
        self[...] = value

    def flatten(self: Any, order: Any = "C") -> Any:
        """Return the elements as a vector, which is never a view."""
        return np.ravel(self, order).copy()

    def reshape(self: Any, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
        """Give the elements another shape, as a view if NumPy's would be one."""
        return np.reshape(self, _one_or_several(shape), order, copy=copy)

    def sort(self: Any, axis: int = -1, kind: Any = None, *, stable: bool | None = None) -> None:
        """Sort in place."""
        self[...] = np.sort(self, axis, kind, stable=stable)

    def transpose(self: Any, *axes: Any) -> Any:
        """Return a view with the axes in another order, by default the reverse."""
        return np.transpose(self, _one_or_several(axes) if axes else None)
