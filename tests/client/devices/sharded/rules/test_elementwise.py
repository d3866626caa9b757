import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.sharding import assert_same, check

pytestmark = pytest.mark.usefixtures("never_gathers")
rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    "shapes", [((4, 5), (4, 5)), ((4, 5), (5,)), ((4, 1), (1, 5)), ((2, 0), ()), ((1,), (3, 1))]
)
def test_broadcasting(sharded, shapes):
    check(sharded, lambda a, b: xp.where(a > b, a * 2, b), *map(rng.random, shapes))


def test_arrays_from_elsewhere(sharded):
    for rows in (5, 20_000):
        array = rng.random((rows, 2))
        x = sharded.reshard(array, 1)
        assert_same(sharded, x + array + xp.asarray(array, device="/task:1"), 3 * array)


def test_axes_move(sharded):
    def f(x):
        yield xp.permute_dims(x, (2, 0, 1))
        yield xp.expand_dims(x, axis=(0, 2))
        yield xp.squeeze(x, axis=1)
        yield xp.broadcast_to(x, (2, 4, 3, 2))

    check(sharded, f, rng.random((4, 1, 2)))


@pytest.mark.parametrize("lengths", [(3, 0, 1), (0, 1, 0)])
def test_lengths_that_a_trace_does_not_know(sharded, lengths):
    add = rl.function(xp.add, unknown_axes=(0,))
    a = sharded.from_shards([np.arange(n) for n in (1, 2, 1)])
    b = sharded.from_shards([np.full(n, 10) for n in lengths])
    for other in (b, sharded.reshard(b, None)):
        assert_same(sharded, add(a, other), np.array([10, 10, 11, 10]))
        assert_same(sharded, add(other, a), np.array([10, 10, 11, 10]))
