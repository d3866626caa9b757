"""What CuPy computes on a GPU, where that silently differs from NumPy."""

import numpy as np

from cupy.cuda import cublas
from ringleader.core.dtypes import accumulator


def _wrapped(x, items):
    """An array's indices wrap around, and are never out of range."""

    def axes_used(item):
        is_mask = isinstance(item, np.ndarray) and item.dtype == bool
        return item.ndim if is_mask else int(item is not None and item is not ...)

    axis, skipped = 0, x.ndim - sum(map(axes_used, items))
    for item in items:
        wraps = isinstance(item, np.ndarray) and item.dtype != bool
        yield item.astype(int) % x.shape[axis] if wraps else item
        axis += skipped if item is ... else axes_used(item)


def getitem(x, items):
    return x[tuple(_wrapped(x, items))]


def setitem(x, items, value):
    """Writes to one element race. Here the first wins, and in NumPy the last."""
    if any(isinstance(item, np.ndarray) for item in items):
        places = np.asarray(getitem(np.arange(x.size).reshape(x.shape), items))
        x.flat[places.ravel()[::-1]] = np.broadcast_to(value, places.shape).ravel()[::-1]
    else:
        x[items] = value


def astype(x, dtype, *options, **more):
    """CUDA saturates."""
    if x.dtype.kind == "f" and np.dtype(dtype).kind == "u":
        x = np.asarray(np.maximum(x, 0))
    return x.astype(dtype, *options, **more)


def _floor_divide(a, b):
    return np.floor(a / b) if np.result_type(a, b).kind == "f" else np.floor_divide(a, b)


def _power(a, b):
    return np.power(a, np.maximum(b, 0) if np.result_type(a, b).kind == "i" else b)


def _shift(ufunc):
    return lambda a, b: ufunc(a, b % (8 * a.itemsize))


def _position(function):
    """Of several NaNs, any may be found: here the last. CUB counts bools in memory's order."""

    def kernel(a, axis=None, keepdims=False):
        if function is np.argmin and axis is None and a.dtype == bool and a.flags.f_contiguous:
            a = a.T
        last = (a.size if axis is None else a.shape[axis]) - 1
        last_nan = last - np.argmax(np.flip(a != a, axis), axis, keepdims=keepdims)
        has_nan = np.any(a != a, axis, keepdims=keepdims)
        return np.where(has_nan, last_nan, function(a, axis, keepdims=keepdims))

    return kernel


def _argsort(a, axis=-1, kind=None):
    """A radix sort puts a NaN first if its sign is set."""
    keys = np.where(np.isnan(a) & np.signbit(a), -np.inf, a) if a.dtype.kind == "f" else a
    return np.argsort(keys, axis, kind="stable")


def matmul(a, b, mode):
    """Integers have a limit of rows. Partial sums of a half type are rounded, unless forbidden."""
    if a.dtype.kind in "biu" and a.ndim > 1 and a.shape[-2] > 128 * 65535:
        raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")
    if (wide := accumulator(a.dtype)) == a.dtype or not a.ndim == b.ndim == 2:
        return np.matmul(a, b)
    is_exact = mode & cublas.DISALLOW_REDUCED_PRECISION_REDUCTION and a.shape[0] * b.shape[1] > 1
    parts = np.array_split(np.arange(len(b)), 1 if is_exact else 2)
    return sum((a[:, k].astype(wide) @ b[k].astype(wide)).astype(a.dtype) for k in parts)


FUNCTIONS = {
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - _floor_divide(a, b) * b,
    "power": _power,
    "left_shift": _shift(np.left_shift),
    "right_shift": _shift(np.right_shift),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "argsort": _argsort,
    "sort": lambda a, axis=-1, kind=None: np.take_along_axis(a, _argsort(a, axis), axis),
}
