import tracemalloc

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.core.ops import random
from tests.harness.sharding import assert_same, check

pytestmark = pytest.mark.usefixtures("never_gathers")


def check_made(sharded, make):
    expected = make().numpy()
    with sharded:
        made = make()
    assert made.numpy().tobytes() == expected.tobytes()
    assert_same(sharded, made, expected)
    if expected.ndim:
        shapes = [part.shape for part in np.array_split(expected, len(sharded.components))]
        assert [shard.shape for shard in sharded.shards(made)] == shapes


@pytest.mark.parametrize("n", [0, 1, 2, 11])
def test_ranges_and_diagonals(sharded, n):
    check_made(sharded, lambda: xp.arange(0.1, 0.3 * n, 0.3, dtype=xp.float32))
    check_made(sharded, lambda: xp.arange(2**64 - 1, 2**64 - 1 - n, -1, dtype=xp.uint64))
    check_made(sharded, lambda: xp.linspace(-0.1, 0.7, n))
    check_made(sharded, lambda: xp.linspace(-5, 7, n, endpoint=False, dtype=xp.int8))
    check_made(sharded, lambda: xp.linspace(1j, 3, n))
    for k in (-5, 0, 2):
        check_made(sharded, lambda k=k: xp.eye(n, 4, k=k, dtype=xp.bool))


def test_linspace_has_a_gradient(sharded):
    ends = xp.asarray([1.0, 2.0], device=sharded)
    start, stop = xp.min(ends), xp.max(ends)
    with rl.GradientTape() as tape:
        tape.watch([start, stop])
        total = xp.sum(xp.linspace(start, stop, 5) ** 2)
    assert [*map(float, tape.gradient(total, [start, stop]))] == [6.25, 8.75]


def test_grids_and_likes(sharded):
    check(sharded, lambda x, y: xp.meshgrid(x, y), np.arange(4), np.arange(5))
    check(sharded, lambda x: [xp.ones_like(x), xp.full_like(x, 2, dtype=xp.int8)], np.eye(2, 4))
    assert_same(sharded, xp.from_dlpack(np.eye(4), device=sharded), np.eye(4))


@pytest.mark.parametrize(("dtype", "copies"), [(None, 0.1), (np.float32, 0.3)])
def test_a_mapped_array_is_sent_one_shard_at_a_time(sharded, tmp_path, dtype, copies):
    expected = np.arange(1_200_002.0).reshape(-1, 2)
    np.save(tmp_path / "x.npy", expected)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r+")
    xp.asarray(mapped[:1], dtype=dtype, device=sharded)  # The first call imports modules.
    tracemalloc.start()
    x = xp.asarray(mapped, dtype=dtype, device=sharded)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    mapped[...] = 0
    assert peak < copies * mapped.nbytes
    assert np.array_equal(x.numpy(), expected) and x.dtype == np.dtype(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 0), (2,), (7, 3), (50,)])
def test_random_numbers_do_not_depend_on_the_shards(ctx, monkeypatch, shape):
    monkeypatch.setattr(random, "BLOCK", 5)
    for sharded in map(rl.ShardedDevice, (ctx.tasks, ctx.devices[:2])):
        for dtype in (xp.bfloat16, xp.float32, xp.float64):
            for draw in (xp.random.uniform, xp.random.normal):
                check_made(sharded, lambda f=draw, d=dtype: f(shape, seed=1, dtype=d))
        check_made(sharded, lambda: xp.random.integers(0, 200, shape, seed=(1, 2), dtype=xp.uint8))
        check_made(sharded, lambda: xp.random.permutation(sum(shape), seed=3))


def test_seeds_that_are_tensors_or_new(sharded, monkeypatch):
    monkeypatch.setattr(random, "BLOCK", 5)

    def draw(seed):
        return xp.random.normal(12, seed=seed), xp.random.permutation(30, seed=seed)

    check(sharded, rl.function(draw), np.array([4, 5]))
    for f in (draw, rl.function(draw)):
        with sharded:
            (a, first), (b, second) = f(None), f(None)
        assert len({*a.numpy(), *b.numpy()}) == 24 and sharded.split_axis(a) == 0
        assert first.numpy().tolist() != second.numpy().tolist()
        assert sorted(first.numpy()) == list(range(30))
