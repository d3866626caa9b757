import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.runtime.ops.sharded.columns import MAX_WHOLE_BYTES
from tests.harness.sharding import assert_same, check

pytestmark = pytest.mark.usefixtures("never_gathers")
rng = np.random.default_rng(0)
# Tables of this many 8-byte elements are too long for every rank to copy.
LONG = MAX_WHOLE_BYTES // 8 + 1


def uniques(x):
    return [xp.unique_values(x), *xp.unique_counts(x), *xp.unique_all(x)]


def look_ups(table, keys):
    yield from (xp.searchsorted(table, keys, side=side) for side in ("left", "right"))
    yield xp.isin(keys, table)


@pytest.mark.parametrize(
    "array",
    [
        rng.choice([np.nan, 0, 1, 2], (4, 3)).astype(np.float16),
        rng.integers(0, 200, 300).astype("U3"),
        np.ones(7, bool),
        np.empty((2, 0)),
    ],
    ids=["nan", "strings", "equal", "empty"],
)
def test_unique(sharded, array):
    check(sharded, uniques, array)


def test_nonzero(sharded):
    check(sharded, xp.nonzero, rng.choice([0, -0.0, np.nan, 1], (2, 4, 3)))
    check(sharded, xp.nonzero, np.empty((2, 0)))


def test_what_one_shard_finds_is_shared_evenly(sharded):
    array = np.maximum(0, LONG - np.arange(3 * LONG))
    x = xp.asarray(array, device=sharded)
    for found, count in [(xp.nonzero(x)[0], LONG), (xp.unique_values(x), LONG + 1)]:
        assert_same(sharded, found, np.arange(count))
        assert {len(shard) - count // 3 for shard in sharded.shards(found)} <= {0, 1}


def test_look_ups_in_a_small_table(sharded):
    check(sharded, look_ups, np.array([1, 1, 1, 2, np.nan]), np.array([0, 1, 2, np.nan]))
    check(sharded, lambda x, members: xp.isin(x, members, invert=True), np.eye(2), np.array(1))


@pytest.mark.parametrize(
    "shape", [(), (LONG + 9,), pytest.param((LONG, 2), marks=pytest.mark.slow)]
)
def test_look_ups_in_a_large_table(sharded, shape):
    # The repeated element spans a whole shard.
    table = np.sort([*range(0, 2 * LONG, 2), *[LONG + 1] * 2 * LONG, np.nan])
    keys = rng.choice([*range(-9, 2 * LONG + 9), *[LONG + 1, np.nan] * 99], shape)
    check(sharded, look_ups, table, keys)


def test_integers_that_float64_confuses(sharded):
    members = 2**60 + 2 * np.arange(LONG, dtype=np.uint64)
    found = xp.isin(2**60 + np.arange(4), xp.asarray(members, device=sharded))
    assert_same(sharded, found, [True, False, True, False])


def test_lengths_that_a_trace_does_not_know(sharded):
    def f(x):
        values = xp.unique_values(x)
        return [*uniques(x), *xp.nonzero(x), *look_ups(values, x), *look_ups(values, values)]

    array = rng.integers(0, 4, (5, 2))
    for axis in (0, 1):
        found = rl.function(f, unknown_axes=(0,))(sharded.reshard(array, axis))
        for y, wanted in zip(found, f(xp.asarray(array)), strict=True):
            assert_same(sharded, y, wanted.numpy())
