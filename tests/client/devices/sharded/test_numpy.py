import gc

import numpy as np

import ringleader.array as xp
from tests.harness.sharding import assert_same, check


def test_each_shard_counts_its_own_elements(sharded, never_gathers):
    x = np.array([7, 0, 2, 2, 1])
    check(sharded, lambda x, w: (xp.bincount(x, minlength=9), xp.bincount(x, w)), x, x / 3)
    check(sharded, lambda x: (*xp.histogram(x, 3), *xp.histogram(x, [0, 2, 3])), x * [[1], [0.5]])


def test_reductions_that_skip_nan_gather_nothing(sharded, never_gathers):
    x = np.array([[1, np.nan, 3], [np.nan, 0, 7]])
    check(sharded, lambda x: (xp.nanargmax(x, 0), xp.nanstd(x, 1), xp.nanmin(x)), x)


def test_einsum_and_a_tall_lstsq_gather_nothing(sharded, never_gathers):
    a = np.random.default_rng(0).normal(size=(12, 2))
    x = xp.asarray(a, device=sharded)
    assert_same(sharded, np.einsum("ij,ik,i->jk", x, x, x[:, 0]), a.T * a[:, 0] @ a)
    assert_same(sharded, np.linalg.lstsq(x, x @ [1.0, 2.0])[0], [1.0, 2.0])


def test_temporaries_are_freed_without_the_garbage_collector(ctx, sharded):
    def softmax(x):
        scores = np.exp(x - x.max(axis=1, keepdims=True))
        return scores / np.sum(scores, axis=1, keepdims=True)

    def held():
        ctx.wait()
        return [ctx.memory_usage(task).tensors for task in ctx.tasks]

    x = xp.ones((6, 2), device=sharded)
    gc.collect()
    gc.disable()
    try:
        before = held()
        assert softmax(x).sum().item() == 6
        assert held() == before
    finally:
        gc.enable()
