"""The rules in reading.py, writing.py and along_axis.py."""

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.devices.sharded import shardings
from ringleader.runtime.ops.sharded import picking
from tests.harness.sharding import assert_same, check, splits

pytestmark = pytest.mark.usefixtures("never_gathers")
X = np.arange(40.0).reshape(5, 2, 4)
ROWS, MASK = np.array([4, 0, -1, 0]), X % 3 == 0
S = np.s_
KEYS = [
    *(S[-1], S[3, 1, 2], S[:2], S[4:0:-2, None, ..., ::-1], S[:0], S[..., 1, 1::2]),
    *(S[ROWS], S[ROWS, :, ROWS % 4], S[1, :, [3, 3]], S[:, 0, [[1], [2]]], S[ROWS, ..., [0], 1]),
    *(S[MASK], S[MASK[:, 0, 0], 1], S[::-1, MASK[0]]),
]


def lengths(sharded, x):
    return [shard.shape[sharded.split_axis(x)] for shard in sharded.shards(x)]


def assigned(x, key, value):
    x = xp.asarray(x, copy=True)
    x[key] = value
    return x


def test_reads(sharded):
    check(sharded, lambda x: [x[key] for key in KEYS], X)


def test_writes(sharded):
    def f(x):
        for key in KEYS:
            yield assigned(x, key, -X[key] + np.arange(X[key].size).reshape(X[key].shape))
        yield from (assigned(x, key, 7) for key in (S[1], S[1:4], ROWS, MASK))

    check(sharded, f, X)


@pytest.mark.slow
@pytest.mark.parametrize("index", [ROWS, ROWS.reshape(2, 2), MASK[:, 0, :2], np.array(3)])
def test_a_sharded_index_and_value(sharded, index):
    def f(x, index):
        return x[index], assigned(x, index, xp.flip(x[index]))

    check(sharded, f, X[:, 0, :2].astype("U4"), index)


def gradients(x, rows, along):
    with rl.GradientTape() as tape:
        tape.watch(x)
        y = assigned(x * x, rows, x[rows][::-1] * x[1])
        loss = xp.sum(y[1:] ** 2) + xp.sum(y[y > 99])
        loss += sum(xp.sum(xp.take_along_axis(y, along, axis=axis) ** 2) for axis in (0, 1))
    return y, tape.gradient(loss, x)


@pytest.mark.parametrize(
    "how", ["eager", pytest.param("traced", marks=pytest.mark.slow), "in rounds"]
)
def test_gradients(sharded, how, monkeypatch):
    arrays = X[:, 0], ROWS, np.array([[0, 3, 3, 1]] * 5)
    f = rl.function(gradients, unknown_axes=(0,)) if how == "traced" else gradients
    if how == "in rounds":
        sharded = rl.ShardedDevice(["CPU:0"] * 2)
        monkeypatch.setattr(picking, "_ROUND_BYTES", 1)
        monkeypatch.setattr(shardings, "SMALL_BYTES", 0)
    expected = gradients(*map(xp.asarray, arrays))
    for inputs in zip(*(splits(sharded, array) for array in arrays), strict=False):
        for found, wanted in zip(f(*inputs), expected, strict=True):
            assert_same(sharded, found, wanted.numpy())


def test_take_along_axis(sharded):
    def f(x, along):
        return [xp.take_along_axis(x, along, axis=axis) for axis in (0, 1)]

    check(sharded, f, X[:, 0], np.array([[-1, 0, 2, 2]]))


def test_slices_and_filters_stay_and_picks_are_split_evenly(sharded):
    x = xp.asarray(np.arange(9), device=sharded)
    assert lengths(sharded, x[2:5]) == [1, 2, 0]
    assert lengths(sharded, x[x > 4]) == [0, 1, 3]
    assert lengths(sharded, x[x[x > 2] * 0]) == [2, 2, 2]
    assert sharded.split_axis(x[-1]) is None


def test_the_last_write_wins_over_many_rounds(sharded):
    rows = np.random.default_rng(0).integers(0, 1000, 300_000)
    expected = np.zeros(1000, int)
    expected[rows] = values = np.arange(len(rows))
    assert_same(
        sharded, assigned(xp.zeros(1000, dtype=int, device=sharded), rows, values), expected
    )


def test_errors(cluster):
    with rl.connect(cluster, mode="sync") as ctx:
        x = xp.asarray(X, device=rl.ShardedDevice(ctx.tasks))
        for key in ([0, 1, 5], S[:, :, [-5]], xp.asarray(5)):
            with pytest.raises(IndexError):
                x[key]
            with pytest.raises(IndexError):
                x[key] = 0
        with pytest.raises(ValueError, match="does not fit 14 places"):
            x[MASK] = np.ones(3)
        assert (x.numpy() == X).all()
