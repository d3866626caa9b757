import ml_dtypes
import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.devices.sharded import shardings
from ringleader.client.devices.sharded.rules import gufuncs
from tests.harness.sharding import assert_same, check

rng = np.random.default_rng(0)
SHAPES = [((5, 4), (4, 2)), ((4,), (4, 5)), ((2, 4), (4,)), ((4,), (4,)), ((2, 0), (0, 4))]
STACKS = [((4, 2, 3), (3, 5)), ((1, 4, 2), (5, 2, 3)), ((2, 1, 1, 4), (3, 4, 2)), ((4,), (3, 4, 2))]


@pytest.fixture
def all_large(monkeypatch):
    """Have even a small array count as too large to replicate."""
    monkeypatch.setattr(shardings, "SMALL_BYTES", 0)
    gufuncs._best_plan.cache_clear()
    yield
    gufuncs._best_plan.cache_clear()


@pytest.mark.parametrize("shapes", [*SHAPES[:4], STACKS[1]])
def test_matmul(sharded, shapes):
    check(sharded, xp.matmul, *map(rng.random, shapes))


@pytest.mark.parametrize(
    "shapes", [SHAPES[0], *(pytest.param(s, marks=pytest.mark.slow) for s in SHAPES[1:] + STACKS)]
)
def test_matmul_of_large_operands(sharded, all_large, shapes):
    check(sharded, xp.matmul, *map(rng.random, shapes))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, ml_dtypes.bfloat16, complex])
def test_partial_products_in_each_dtype(sharded, dtype):
    x = rng.integers(0, 40, (9, 2)) * (1 + 2j if dtype is complex else 1)
    check(sharded, lambda x: [x.T @ x, xp.vecdot(x, x, axis=0)], x.astype(dtype))


def test_vectors_and_diagonals(sharded):
    check(sharded, lambda a, b: [xp.vecdot(a, b), xp.linalg.cross(a, b)], np.eye(4, 3), [1.0, 2, 3])
    offsets, x = (0, 2, -1, 10**30), rng.random((2, 5, 4))
    check(sharded, lambda x: [xp.linalg.diagonal(x, offset=k) for k in offsets], x)
    check(sharded, xp.linalg.trace, x[0])


def test_functions_that_are_made_of_products(sharded, never_gathers):
    a, b = rng.random((4, 3, 2)), rng.random((3, 4))
    check(sharded, lambda a, b: xp.tensordot(a, b, axes=([1, 0], [0, 1])), a, b)
    check(sharded, xp.linalg.outer, b[0], b[1])
    check(sharded, lambda x: [xp.linalg.matrix_power(x, n) for n in (0, 3)], b[:, :3])


def test_rows_stay_where_they_are(sharded, never_gathers):
    x = sharded.from_shards([np.ones((n, 4)) for n in (50, 0, 20)])
    product = x @ xp.ones((4, 2), device=sharded)
    assert [shard.shape[0] for shard in sharded.shards(product)] == [50, 0, 20]
    assert sharded.split_axis(x.T @ x) is None


@pytest.mark.parametrize("shapes", [((600, 600), (600, 600)), ((600, 3), (3, 600))])
def test_nothing_large_is_replicated(ctx, sharded, shapes):
    a, b = map(rng.random, shapes)
    product = sharded.reshard(a, 1) @ sharded.reshard(b, 0)
    assert_same(sharded, product, a @ b)
    assert max(ctx.memory_usage(task).peak for task in ctx.tasks) < 5 * (a @ b).nbytes / 3


def test_an_outer_product_is_even_though_its_vectors_are_not(sharded):
    x = sharded.from_shards([np.arange(600.0), np.empty(0), np.empty(0)])
    product = xp.linalg.outer(x, x)
    assert_same(sharded, product, np.outer(range(600), np.arange(600.0)))
    assert [shard.shape for shard in sharded.shards(product)] == [(200, 600)] * 3


def test_lengths_that_depend_on_data(ctx, sharded):
    parts = [rng.normal(size=(n, 2)) for n in (1, 1, 1)]
    x, whole = sharded.from_shards(parts), np.concatenate(parts)
    products = rl.function(lambda x, kept: [x[kept].T @ x[kept], x[kept] @ x[kept].T])
    kept = np.array([True, False, True])
    gram, outer = products(x, sharded.reshard(kept, 0))
    assert_same(sharded, gram, whole[kept].T @ whole[kept])
    assert_same(sharded, outer, whole[kept] @ whole[kept].T)
    with pytest.raises(rl.errors.InvalidArgumentError):
        rl.function(lambda x, kept: x[kept].T @ x)(x, sharded.reshard(~kept, 0)).numpy()
    ctx.executor.clear_error()


def test_gradients(sharded, never_gathers):
    def gradients(a, b):
        with rl.GradientTape() as tape:
            tape.watch([a, b])
            loss = xp.sum(xp.sin(a @ b))
        return tape.gradient(loss, [a, b])

    check(sharded, gradients, rng.random((5, 4)), rng.random((4, 3)))
