import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.numpy_calls import assert_agrees, assert_like, sample


def weighted(function):
    return lambda x, weights, **options: function(x, weights=weights, **options)


def test_random_cases_give_numpys_result(device):
    rng = np.random.default_rng(0)
    for _ in range(200 if device == "/job:localhost" else 10):
        x = sample(
            rng, rng.choice([0, 1, 50, 50]), rng.choice([*"?bQefd"]), rng.choice([0, 0, 0.1])
        )
        weights = sample(rng, x.shape, rng.choice([*"qfd"]))
        bins = [1, 7, 8, 10, [-2, 0, 0, 3], [0.1, 0.7, 2]][rng.integers(6)]
        options = {
            "bins": bins,
            "range": [None, None, (-1, 3), (0.1, 0.9), (1, 1)][rng.integers(5)],
        }
        assert_agrees(xp.histogram, np.histogram, device, x, density=rng.random() < 0.3, **options)
        assert_agrees(weighted(xp.histogram), weighted(np.histogram), device, x, weights, **options)
        if x.size and x.dtype.kind != "f":
            least = int(rng.integers(8))
            assert_agrees(xp.bincount, np.bincount, device, x, minlength=least)
            assert_agrees(weighted(xp.bincount), weighted(np.bincount), device, abs(x), weights)


@pytest.mark.parametrize(
    "call",
    [
        lambda: xp.bincount([0.5]),
        lambda: xp.bincount([[1]]),
        lambda: xp.bincount([-1]),
        lambda: xp.bincount([1], minlength=-1),
        lambda: xp.bincount([1], [1, 2]),
        lambda: xp.bincount([1], [1j]),
        lambda: xp.histogram([1], 0),
        lambda: xp.histogram([1], range=(2, 1)),
        lambda: xp.histogram([1], xp.asarray([2, 1])),
        lambda: xp.histogram([1, np.inf]),
        lambda: xp.histogram([1, 2], weights=[[1, 2]]),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(rl.errors.InvalidArgumentError):
        call()


def test_a_traced_histogram_follows_its_input_and_knows_its_shape(device):
    @rl.function
    def count(x):
        hist, edges = xp.histogram(x, 3)
        assert hist.shape == (3,)
        return hist, edges

    for x in (np.arange(6.0), np.arange(6.0) ** 2):
        assert_like(count(xp.asarray(x, device=device)), np.histogram(x, 3))


def test_weights_have_gradients():
    x = np.array([0.1, 0.5, 0.6, 3])
    rl.check_gradient(lambda w: xp.histogram(x, 2, (0, 1), True, w).hist, x + 1)
