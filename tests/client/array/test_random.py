import collections

import numpy as np
import pytest

import ringleader.array as xp
from ringleader.core.ops import random

DRAWS = [
    lambda **options: xp.random.uniform((50, 2), **options),
    lambda **options: xp.random.normal(100, dtype=xp.float32, **options),
    lambda **options: xp.random.integers(-3, 2**40, 100, **options),
    lambda **options: xp.random.permutation(100, **options),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_seed_decides_the_numbers_wherever_they_are_made(ctx, draw):
    there = draw(seed=7, device="/task:1")
    assert there.device == ctx.devices[2] and there.shape == there.numpy().shape
    for seed in (7, xp.asarray(7, dtype=xp.int8)):
        assert np.array_equal(draw(seed=seed).numpy(), there.numpy())
    others = [draw(seed=seed, device="/task:1") for seed in (8, (7, 0), -7, None, None)]
    assert len({x.numpy().tobytes() for x in (there, *others)}) == 6


def generator(seed):
    return np.random.default_rng([seed, 0, 1, 0])


def test_the_first_block_and_all_uniform_numbers_are_one_stream(monkeypatch):
    monkeypatch.setattr(random, "BLOCK", 7)
    for dtype in (np.float32, np.float64):
        found = xp.random.uniform(30, seed=3, dtype=dtype).numpy()
        assert np.array_equal(found, generator(3).random(30, dtype))
    found = xp.random.uniform(30, seed=3, dtype=xp.float16).numpy()
    assert np.array_equal(found, generator(3).integers(2048, size=30) / 2048)
    normal = xp.random.normal(30, seed=3).numpy()
    assert np.array_equal(normal[:7], generator(3).standard_normal(7)) and len({*normal}) == 30
    assert np.array_equal(xp.random.permutation(7, seed=3).numpy(), generator(3).permutation(7))


def test_a_stored_op_with_no_block_is_one_stream():
    size, seed = random.BLOCK + 9, np.array([3], np.uint64)
    found = random.normal.kernel(seed, shape=(size,), dtype=np.dtype(float))
    assert np.array_equal(found, generator(3).standard_normal(size))
    found = random.permutation.kernel(seed, shape=(size,), dtype=np.dtype(int))
    assert np.array_equal(found, generator(3).permutation(size))


def test_every_order_of_several_blocks_is_as_likely(monkeypatch):
    monkeypatch.setattr(random, "BLOCK", 2)
    monkeypatch.setattr(random, "_BUCKETS_PER_BLOCK", 1)
    orders = (tuple(xp.random.permutation(3, seed=seed).numpy()) for seed in range(900))
    counts = collections.Counter(orders).values()
    assert len(counts) == 6 and min(counts) > 115 and max(counts) < 185


def test_the_distributions():
    normal = xp.random.normal(100_000, seed=0)
    assert abs(float(xp.mean(normal))) < 0.02 and abs(float(xp.std(normal)) - 1) < 0.02
    for dtype in (xp.float16, xp.bfloat16, xp.float32, xp.float64):
        uniform = xp.random.uniform(100_000, seed=0, dtype=dtype).numpy()
        assert uniform.dtype == dtype and 0 <= uniform.min() < 0.01 < 0.99 < uniform.max() < 1
    assert set(xp.random.integers(254, 256, 50, seed=0, dtype=xp.uint8).numpy()) == {254, 255}
    assert sorted(xp.random.permutation(9).numpy()) == list(range(9))
    assert xp.random.normal().shape == xp.random.uniform().numpy().shape == ()


@pytest.mark.parametrize(
    "call",
    [
        lambda: xp.random.normal(2, dtype=xp.int32),
        lambda: xp.random.normal(2, seed=1.5),
        lambda: xp.random.normal(2, seed=2**64),
        lambda: xp.random.integers(3, 3),
        lambda: xp.random.integers(0, 300, dtype=xp.int8),
    ],
)
def test_a_mistake_raises_at_the_call(call):
    with pytest.raises(ValueError):
        call()
