import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.numpy_calls import assert_agrees, assert_like, sample


@pytest.mark.slow
def test_random_cases_give_numpys_result(device):
    rng = np.random.default_rng(0)
    for _ in range(150 if device == "/job:localhost" else 10):
        m, n = rng.integers(1, 8), rng.integers(5)
        a = sample(rng, (m, n), rng.choice([*"qfdD"]))
        b = sample(rng, [(m,), (m, 2)][rng.integers(2)], rng.choice([*"qfdF"]))
        a[:, -1:] = a[:, :1] if rng.random() < 0.3 else a[:, -1:]
        assert_agrees(xp.linalg.lstsq, np.linalg.lstsq, device, a, b, rcond=rng.choice([None, 0.3]))


def test_an_ill_conditioned_fit_is_as_close_as_numpys():
    points = np.linspace(0, 1, 200)
    a, b = np.vander(points, 17), np.exp(np.sin(4 * points))
    ours, numpys = (np.asarray(ns.linalg.lstsq(a, b)[0]) for ns in (xp, np))
    assert np.linalg.norm(a @ ours - b) < 1.01 * np.linalg.norm(a @ numpys - b)


def test_it_can_be_traced(home):
    a, b = np.vander(np.arange(4.0), 2), np.arange(4.0) ** 2
    result = rl.function(xp.linalg.lstsq)(xp.asarray(a, device=home), xp.asarray(b, device=home))
    assert_like(result, np.linalg.lstsq(a, b))


@pytest.mark.parametrize("a", [np.eye(4, 2), np.eye(2, 3), np.vander([1.0, 2, 4], 2)])
def test_gradients_even_with_equal_singular_values(a):
    rl.check_gradient(lambda a, b: xp.linalg.lstsq(a, b)[:2], a, np.arange(len(a)) ** 2 + 1.0)
