import functools

import ml_dtypes
import numpy as np
import pytest

import ringleader.array as xp
from tests.harness.sharding import check

pytestmark = pytest.mark.usefixtures("never_gathers")
rng = np.random.default_rng(0)
WITH_IDENTITY = [xp.sum, xp.prod, xp.mean, xp.var, xp.all, xp.any, xp.count_nonzero]
WITH_IDENTITY += [functools.partial(xp.std, correction=1)]
WITH_IDENTITY += [functools.partial(xp.linalg.vector_norm, ord=n) for n in (0, 2, -np.inf)]
RARER = [
    pytest.param(d, marks=pytest.mark.slow)
    for d in (bool, np.uint64, np.float16, ml_dtypes.bfloat16)
]
ORDERED = [xp.max, xp.min, xp.argmax, xp.argmin]


def each(functions, axes=(None, 0, -1)):
    return lambda x: [f(x, axis=axis, keepdims=axis == 0) for f in functions for axis in axes]


@pytest.mark.parametrize("dtype", [np.int8, float, *RARER])
def test_each_dtype(sharded, dtype):
    check(sharded, each(WITH_IDENTITY + ORDERED), rng.integers(0, 4, (4, 2)).astype(dtype))


def test_complex_numbers_and_no_elements(sharded):
    check(sharded, each(WITH_IDENTITY, [0]), rng.random(4) + 1j * rng.random(4))
    check(sharded, each(WITH_IDENTITY, [0, 1]), np.empty((0, 2)))


def test_nan_is_the_extreme(sharded):
    x = rng.random((4, 3))
    x[2, 1] = x[3, 1] = x[3, 0] = np.nan
    check(sharded, each(ORDERED), x)


def test_sums_neither_round_early_nor_cancel(sharded):
    check(sharded, xp.mean, np.full(6, 60000, np.float16))
    check(sharded, xp.var, 1e9 + np.arange(5.0))
    check(sharded, lambda x: xp.sum(x, dtype=xp.int8), np.full(5, 100, np.int8))


def test_variance_of_many_blocks(sharded):
    check(sharded, each([xp.var], [None, 0]), rng.random((70_000, 3)), rtol=1e-10)


def test_complex_numbers_are_ordered_by_real_part_first(sharded):
    check(sharded, each(ORDERED), rng.integers(0, 2, (4, 2)) + 1j * rng.integers(0, 3, (4, 2)))
