import functools

import numpy as np
import psutil
import pytest

TYPE_CODES = "?bhiqBHIQefdgFDG"
OPS = ["sum", "mean", "prod", "min", "max"]
_UFUNCS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def ops_for(dtype):
    return [op for op in OPS if op != "mean" or dtype.kind not in "biu"]


def random_array(seed, shape, dtype):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(
            rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        )
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    return np.asarray(values).astype(dtype)


def folded(arrays, op="sum"):
    """The reference: left to right, with the half types in float32."""
    dtype = arrays[0].dtype
    wide = np.float32 if dtype.name in ("float16", "bfloat16") else dtype
    with np.errstate(all="ignore"):
        total = functools.reduce(_UFUNCS[op], [a.astype(wide).reshape(-1) for a in arrays])
        total = total / len(arrays) if op == "mean" else total
        return total.astype(dtype).reshape(arrays[0].shape)


def assert_same(actual, expected):
    """Equal in type, dtype, shape and every value, with NaN equal to NaN."""
    assert type(actual) is np.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.name == "bfloat16":
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)


needs_memory = pytest.mark.skipif(
    psutil.virtual_memory().available < 8 << 30, reason="it needs 8 GiB of free memory"
)
