import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.array.quantiles import METHODS
from tests.harness.numpy_calls import assert_agrees, assert_like, random_reduction


def at(function, q):
    return lambda x, **options: function(x, q, **options)


@pytest.mark.slow
def test_random_cases_give_numpys_result(device):
    rng = np.random.default_rng(0)
    for _ in range(300 if device == "/job:localhost" else 12):
        x, options = random_reduction(rng, "hqfddd", least=1)
        for name in ("median", "nanmedian"):
            assert_agrees(getattr(xp, name), getattr(np, name), device, x, **options)
        qs = [0.5, 0.0, 1, rng.random(), rng.random(3), [[0, 0.25], [0.5, 1]]]
        q, method = qs[rng.integers(len(qs))], str(rng.choice(METHODS))
        # NumPy subtracts in single precision, even for a result in double.
        x = x.astype(float) if np.ndim(q) else x
        for name in ("quantile", "nanquantile")[: 2 if np.ndim(q) < 2 else 1]:
            ours, numpys = (at(getattr(ns, name), q) for ns in (xp, np))
            assert_agrees(ours, numpys, device, x, method=method, **options)


def test_infinities_and_empty_tensors():
    for x in ([1, np.inf], [-np.inf, 0, np.inf], [1.7e308], np.zeros((0, 2)), np.zeros((2, 0))):
        assert_agrees(xp.median, np.median, None, np.array(x), axis=0)
    assert_like(xp.quantile(xp.zeros((0, 2)), [0.5], 0), np.full((1, 2), np.nan))
    assert float(xp.quantile(np.int8([-100, 100]), 0.75)) == 50
    assert xp.median(xp.ones(4, dtype=xp.bfloat16)).dtype == xp.bfloat16


@pytest.mark.parametrize(("q", "method"), [(1.5, "linear"), (np.nan, "lower"), (0, "other")])
def test_bad_arguments_are_refused(q, method):
    with pytest.raises(rl.errors.InvalidArgumentError):
        xp.quantile(xp.ones(2), q, method=method)


def test_a_trace_takes_a_length_that_depends_on_data(device):
    middle = rl.function(lambda x: (xp.median(x[x > 0]), xp.quantile(x[x > 0], [0.25, 1])))
    for x in (np.array([4.0, -1, 1, 2]), np.array([4.0, 9, 1, 2])):
        expected = np.median(x[x > 0]), np.quantile(x[x > 0], [0.25, 1])
        assert_like(middle(xp.asarray(x, device=device)), expected)


def test_gradients():
    x = np.random.default_rng(0).normal(size=(3, 4))
    rl.check_gradient(lambda x: (xp.median(x), xp.quantile(x, [0.3, 1], 1)), x)
    rl.check_gradient(lambda x: xp.nanquantile(xp.where(x > 1, np.nan, x), 0.4, 0), x)
