import ml_dtypes
import numpy as np
import pytest

import ringleader.array as xp
from tests.harness.sharding import check, splits

pytestmark = pytest.mark.usefixtures("never_gathers")
rng = np.random.default_rng(0)


def scans(x):
    for scan in (xp.cumulative_sum, xp.cumulative_prod):
        yield scan(x, axis=0)
        yield scan(x, axis=-1, include_initial=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [bool, np.uint8, ml_dtypes.bfloat16, complex])
def test_each_dtype(sharded, dtype):
    check(sharded, scans, rng.integers(0, 4, (5, 2)).astype(dtype))


def test_no_elements(sharded):
    check(sharded, scans, np.empty((0, 2)))


def test_the_dtype_that_accumulates(sharded):
    check(sharded, xp.cumulative_sum, np.array([2048, 1, 1, 1, 1, 1], np.float16))
    check(sharded, lambda x: xp.cumulative_sum(x, dtype=xp.int8), np.full(5, 100))


def test_a_shard_that_would_overflow_alone(sharded):
    check(sharded, xp.cumulative_prod, np.arange(1000.0))
    check(sharded, xp.cumulative_prod, np.array([1e200, 1e100, 1e-200, 1e-200, 1e200, 1]))
    check(sharded, xp.cumulative_sum, np.array([-1e308, 0, 1e308, 1e308, 0, np.nan]))


def test_a_sum_of_negative_zeros_is_negative(sharded):
    for x in splits(sharded, np.full(4, -0.0)):
        assert np.signbit(xp.cumulative_sum(x).numpy()).all()
