import contextlib

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.processes import servers
from tests.harness.sharding import assert_same, splits

X = np.arange(12).reshape(4, 3)
SHARD = 1 << 18


@pytest.fixture
def sharded(ctx):
    return rl.ShardedDevice(ctx.tasks)


def split(sharded, x):
    return sharded.split_axis(x), [shard.shape for shard in sharded.shards(x)]


def write(x, y, xp):
    row = x[1]
    x += y
    x.T[0] = y[:, 1]
    x[::-1][1:, 1] *= 2
    xp.reshape(x, (-1,))[4:8] -= 5
    xp.reshape(x.T[:, None], (3, 4))[...] += 1
    row[[0, 0]] = 7
    x[x > 20] //= 3
    return row


@pytest.mark.parametrize(
    "how", ["eager", pytest.param("traced", marks=pytest.mark.slow), "variable"]
)
def test_writes_are_numpys_and_keep_the_split(sharded, how):
    row = write(expected := X.copy(), X, np)
    for x in splits(sharded, X):
        before, x = split(sharded, x), rl.Variable(x) if how == "variable" else x
        found = (rl.function(write) if how == "traced" else write)(x, sharded.reshard(X, 1), xp)
        assert_same(sharded, x, expected)
        assert_same(sharded, found, row)
        assert split(sharded, x) == before


def refused(x):
    """Return ones, but fail on the shard that holds 11."""
    return xp.ones_like(x) ** xp.where(x == 11, -1, 1)


@pytest.mark.parametrize("kind", [xp.asarray, rl.Variable])
@pytest.mark.parametrize("mode", ["async", pytest.param("sync", marks=pytest.mark.slow)])
@pytest.mark.parametrize("devices", [(0, 1, 2), (1, 0, 1), (None, 2)], ids=str)
def test_a_write_that_fails_on_one_shard_leaves_all_the_old_value(cluster, kind, mode, devices):
    with rl.connect(cluster, mode=mode) as ctx:
        sharded = rl.ShardedDevice("CPU:0" if i is None else ctx.tasks[i] for i in devices)
        x = kind(xp.asarray(X - 1, device=sharded))
        x += 1
        ctx.wait()
        add = rl.function(lambda x: x.__iadd__(refused(x)))
        for attempt in (
            lambda: x.__iadd__(refused(x)),
            lambda: x.__ipow__(xp.where(x == 11, -1, 2)),
            lambda: x.__setitem__([0, 3, 4], 9),
            lambda: add(x),
        ):
            with pytest.raises((ValueError, IndexError)):
                attempt()
                ctx.wait()
            with contextlib.suppress(ValueError, IndexError):
                ctx.wait()
            assert_same(sharded, x, X)


@pytest.mark.parametrize("kind", [xp.asarray, rl.Variable])
def test_writes_that_one_worker_never_starts_are_made_on_none(gate, kind):
    with servers(2) as (spec, _), rl.connect(spec) as ctx:
        sharded = rl.ShardedDevice(ctx.tasks)
        x = kind(xp.asarray(X, device=sharded))
        ctx.wait()
        gate.block("/task:1")
        for _ in range(5):
            x += 1
        gate.open(ValueError("no"))
        with pytest.raises(ValueError, match="no"):
            ctx.wait()
        assert_same(sharded, x, X)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [xp.asarray, rl.Variable])
def test_a_failure_in_a_loop_stops_every_shard_at_the_same_write(ctx, sharded, kind):
    exponents = xp.asarray([99, 99, 3], device=sharded)
    for _ in range(15):
        x = kind(xp.zeros(3, dtype=int, device=sharded))
        ctx.wait()
        with contextlib.suppress(ValueError):
            for step in range(8):
                x += 1 ** (exponents - step)
        with pytest.raises(ValueError):
            ctx.wait()
        assert len(set(x.numpy())) == 1


def test_a_loop_of_writes_holds_few_old_values(ctx, sharded):
    x = xp.zeros(3 * SHARD, device=sharded)
    for _ in range(30):
        x -= 1
    assert float(x[-1]) == -30
    assert all(ctx.memory_usage(task).peak < 3 * 8 * SHARD for task in ctx.tasks)


def test_a_write_copies_only_the_shards_that_it_touches(ctx, sharded):
    x = xp.zeros((3, SHARD), device=sharded)
    x[1] = 1
    x[1:2, 5] = 2
    assert x[:, 5].numpy().tolist() == [0, 2, 0]
    assert [ctx.memory_usage(task).peak // (8 * SHARD) for task in ctx.tasks] == [1, 2, 1]


@pytest.mark.parametrize("count", [5, SHARD])
def test_scatter_add(ctx, sharded, count):
    rows = np.random.default_rng(0).integers(-3, 3, count)
    updates = np.arange(3 * count).reshape(count, 3)
    np.add.at(expected := X.copy(), rows, updates)
    for x in splits(sharded, X):
        assert_same(sharded, v := rl.Variable(x).scatter_add(rows, updates), expected)
    with pytest.raises(IndexError):
        v.scatter_add(np.append(rows, 4), 1)
        ctx.wait()
    with contextlib.suppress(IndexError):
        ctx.wait()
    assert_same(sharded, v, expected)


def test_a_variable_takes_lengths_that_a_trace_does_not_know(sharded):
    v = rl.Variable(X * 1.0, device=sharded)

    @rl.function(unknown_axes=(0,))
    def update(rows, updates):
        v.scatter_add(rows, updates).assign_add(updates)

    update(xp.asarray([2], device=sharded), xp.ones((1, 3), device=sharded))
    assert_same(sharded, v, X + np.array([[1.0], [1], [2], [1]]))
