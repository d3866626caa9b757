"""The rules in reshaping.py, joining.py, repetition.py, triangles.py and calculus.py."""

import ml_dtypes
import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.sharding import assert_same, check, splits

pytestmark = pytest.mark.usefixtures("never_gathers")


def numbered(*shape, dtype=float):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def lengths(sharded, x):
    return [shard.shape[sharded.split_axis(x)] for shard in sharded.shards(x)]


@pytest.mark.parametrize("dtype", [float, pytest.param("U2", marks=pytest.mark.slow)])
def test_reshape(sharded, dtype):
    shapes = [(-1,), (4, 6), (3, 1, 8), (2, 3, 2, 2), (1, 2, 12), (8, 3)]
    check(sharded, lambda x: [xp.reshape(x, s) for s in shapes], numbered(2, 3, 4, dtype=dtype))
    check(sharded, lambda x: xp.reshape(x, ()), numbered(1, 1, dtype=dtype))
    check(sharded, lambda x: xp.reshape(x, (5, 0)), numbered(0, 2, dtype=dtype))


def test_a_reshape_leaves_rows_where_they_are(sharded):
    x = sharded.from_shards([numbered(n, 6) for n in (3, 0, 1)])
    for f in (xp.reshape, rl.function(xp.reshape, unknown_axes=(0,))):
        assert lengths(sharded, f(x, (-1,))) == [18, 0, 6]
        assert lengths(sharded, f(x, (1, -1, 3))) == [6, 0, 2]


def test_concat_and_stack(sharded):
    def f(a, b):
        yield from (xp.concat([a, np.ones((4, 2), "f4"), b], axis=i) for i in (0, -1, None))
        yield from (xp.stack([a, b], axis=i) for i in (0, -1))

    check(sharded, f, numbered(4, 2, dtype="i1"), numbered(4, 2))


@pytest.mark.slow
def test_unstack_roll_and_triangles(sharded):
    def f(x):
        yield from (*xp.unstack(x, axis=1), *xp.unstack(xp.sum(x, axis=(0, 1))))
        yield from (xp.roll(x, 7), xp.roll(x, (1, -6, 2), axis=(1, 2, 1)))
        for k in (-1, 2):
            yield from (xp.tril(x, k=k), xp.triu(x, k=k), xp.linalg.diagonal(x, offset=k))

    check(sharded, f, numbered(2, 3, 4, dtype=ml_dtypes.bfloat16))


def test_tile_and_repeat(sharded):
    def f(x):
        yield from (xp.tile(x, times) for times in [(2, 1), (2, 1, 3), (0,)])
        yield from (xp.repeat(x, 2, axis=axis) for axis in (0, 1, None))

    check(sharded, f, numbered(4, 2))
    check(sharded, lambda x, n: xp.repeat(x, n, axis=0), numbered(4, 3), np.uint8([2, 0, 9, 1]))


def test_what_grows_is_split_evenly(sharded):
    x, n = xp.asarray([1.0, 2.0], device=sharded), 300_000
    for y in (xp.tile(x, (n // 2,)), xp.repeat(x, n // 2), xp.repeat(x, xp.asarray([n, 0]))):
        assert lengths(sharded, y) == [n // 3] * 3


def test_a_negative_count_on_one_shard_is_an_error(ctx, sharded):
    counts = xp.asarray([1, 1, -1], device=sharded)
    with pytest.raises(ValueError, match="negative"):
        xp.repeat(counts, counts).numpy()
    with pytest.raises(ValueError, match="negative"):
        ctx.wait()


def gradients(x, y):
    with rl.GradientTape() as tape:
        tape.watch([x, y])
        z = xp.concat([x * y, xp.roll(x, 3), xp.roll(y, 1, axis=1)])
        z = xp.reshape(xp.stack([z, -z], axis=1), (-1, 2))
        loss = xp.mean(z * z * np.array([1, 2]))
    return [z, *tape.gradient(loss, [x, y])]


@pytest.mark.slow
def test_gradients(sharded):
    check(sharded, gradients, numbered(4, 3), numbered(1, 3))


@pytest.mark.parametrize("rows", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_gradients_with_lengths_that_a_trace_does_not_know(sharded, rows):
    x, y = numbered(4, 3), numbered(rows, 3)
    f, expected = rl.function(gradients, unknown_axes=(0,)), gradients(*map(xp.asarray, (x, y)))
    for inputs in zip(splits(sharded, x), [*splits(sharded, y)][::-1], strict=True):
        for found, wanted in zip(f(*inputs), expected, strict=True):
            assert_same(sharded, found, wanted.numpy())


def test_a_large_reshape_goes_in_rounds(sharded):
    x = np.arange(7 * 60_001, dtype=np.int32).reshape(-1, 7)
    check(sharded, lambda x: [xp.reshape(x.T, (-1,)), xp.reshape(x, (7, -1))], x)


@pytest.mark.parametrize("join", [xp.stack, np.hstack])
def test_joined_slices_do_not_pile_up_where_the_first_is(sharded, join):
    array = np.arange(180_000.0).reshape(-1, 2)
    found = join(np.split(xp.asarray(array, device=sharded), 6))
    assert_same(sharded, found, getattr(np, join.__name__)(np.split(array, 6)))
    assert len({shard.size for shard in sharded.shards(found)}) == 1
