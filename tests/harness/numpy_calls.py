"""Runs one expression on arrays and on tensors, and compares the results."""

import warnings

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp

_MISTAKES = (TypeError, ValueError, IndexError, ArithmeticError)


def sample(rng, shape, dtype, nan=0.0):
    """Small numbers with ties, of which a fraction `nan` are NaN if the dtype has it."""
    dtype = np.dtype(dtype)
    values = rng.integers(0 if dtype.kind in "bu" else -4, 2 if dtype.kind == "b" else 5, shape)
    if dtype.kind in "fc":
        values = np.where(rng.random(shape) < 0.3, values, rng.normal(size=shape) * 2)
        values = values + 1j * rng.normal(size=shape) if dtype.kind == "c" else values
        values = np.where(rng.random(shape) < nan, np.nan, values)
    return np.asarray(values).astype(dtype)


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*args, **kwargs)


def assert_like(actual, expected, device=None, note=""):
    """Equal in form, dtype and shape, and to within rounding. Tensors are on `device`, if given."""
    if isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected), note
        for pair in zip(actual, expected, strict=True):
            assert_like(*pair, device, note)
        return
    if device is not None:
        assert isinstance(actual, rl.Tensor) and actual.device == device, note
    actual = actual.numpy() if isinstance(actual, rl.Tensor) else np.asarray(actual)
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    if expected.dtype.kind in "fc":
        slack = float(np.finfo(expected.dtype).eps) ** 0.6
        scale = np.abs(expected[np.isfinite(expected)] / 4).max(initial=1)
        np.testing.assert_allclose(actual, expected, slack, slack * float(scale), err_msg=note)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=note)


def assert_same_outcome(on_tensors, on_arrays, device=None, note=""):
    """Two calls give like results, or else both raise."""
    try:
        expected = quietly(on_arrays)
    except _MISTAKES:
        with pytest.raises(_MISTAKES):
            pytest.fail(f"{note}: NumPy raises, and tensors give {quietly(on_tensors)}")
        return
    try:
        actual = quietly(on_tensors)
    except Exception as error:
        error.add_note(note)
        raise
    assert_like(actual, expected, device, note)


def assert_agrees(ours, numpys, device, *arrays, **options):
    """A function of tensors on `device` does what NumPy's does."""
    tensors = [xp.asarray(array, device=device) for array in arrays]
    note = f"{numpys}, {[f'{x.dtype}{list(x.shape)}' for x in arrays]}, {options}"
    calls = (lambda: ours(*tensors, **options), lambda: numpys(*arrays, **options))
    assert_same_outcome(*calls, tensors[0].device, note)


def random_reduction(rng, dtypes, least=0):
    """Return an array with NaNs, whose lengths are at least `least`, and options to reduce it."""
    shape = rng.choice([least, 1, 2, 3, 4, 5, 6], rng.integers(4))
    x = sample(rng, tuple(shape), rng.choice([*dtypes]), nan=rng.choice([0, 0.1, 0.6]))
    axes = tuple(int(axis) - x.ndim for axis in rng.permutation(x.ndim))
    choices = [None, *axes, *([axes[:2]] if axes else [])]
    return x, {"axis": choices[rng.integers(len(choices))], "keepdims": bool(rng.integers(2))}
