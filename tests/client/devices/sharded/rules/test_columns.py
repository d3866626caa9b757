import ml_dtypes
import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.runtime.ops.sharded.columns import MAX_WHOLE_BYTES
from tests.harness.sharding import assert_same, check, splits

pytestmark = pytest.mark.usefixtures("never_gathers")
rng = np.random.default_rng(0)
# Vectors of this many 8-byte elements are too long for one rank to take.
LONG = MAX_WHOLE_BYTES // 8 + 1


def sorts(x):
    for descending in (False, True):
        yield xp.sort(x, axis=0, descending=descending)
        yield xp.argsort(x, axis=0, descending=descending)


def transforms(x, n=None):
    yield xp.fft.fft(x, n=n, axis=0, norm="ortho")
    yield xp.fft.ifft(x, n=n, axis=0)
    yield xp.fft.rfft(xp.real(x), n=n, axis=0, norm="forward")
    yield xp.fft.irfft(x, n=n, axis=0)


def signal(*shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def ties(length, dtype=float):
    return rng.choice([np.nan, -np.inf, -0.0, 0.0, *range(1, 50)], length).astype(dtype)


def test_short_columns(sharded):
    check(sharded, sorts, ties((5, 4)))
    check(sharded, sorts, np.empty((0, 2)))
    check(sharded, lambda x: transforms(x, 6), signal(5, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: ties(LONG),
        lambda: ties(LONG, "U3"),
        pytest.param(lambda: ties((LONG, 2), complex), marks=pytest.mark.slow),
        pytest.param(lambda: ties(4 * LONG, ml_dtypes.bfloat16), marks=pytest.mark.slow),
        pytest.param(lambda: rng.random(8 * LONG) < 0.5, marks=pytest.mark.slow),
    ],
)
def test_long_sorts(sharded, make):
    check(sharded, sorts, make())


@pytest.mark.parametrize("descending", [False, True])
def test_zeros_keep_their_order(sharded, descending):
    expected = xp.sort(array := ties(LONG), descending=descending).numpy()
    found = xp.sort(xp.asarray(array, device=sharded), descending=descending).numpy()
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("step", [-1, 0, 1])
def test_shards_are_even_whatever_the_keys(sharded, step):
    array = step * np.arange(3 * LONG)
    order = xp.argsort(sharded.from_shards([array[:0], array, array[:0]]))
    assert_same(sharded, order, np.argsort(array, stable=True))
    assert [len(shard) for shard in sharded.shards(order)] == [LONG] * 3


@pytest.mark.parametrize(
    ("shape", "n"),
    [
        ((33_000,), None),
        ((32_771,), 32_771),  # A prime.
        pytest.param((20_000, 2), 2 * 32_771, marks=pytest.mark.slow),
        pytest.param((70_000,), 33_033, marks=pytest.mark.slow),
        pytest.param((2,), 100_003, marks=pytest.mark.slow),
    ],
)
def test_long_transforms_are_as_accurate_as_numpys(sharded, shape, n):
    array = signal(*shape)
    exact = [y.numpy() for y in transforms(xp.asarray(array.astype(np.clongdouble)), n)]
    plain = [y.numpy() for y in transforms(xp.asarray(array), n)]
    for x in splits(sharded, array):
        for found, wanted, numpys in zip(transforms(x, n), exact, plain, strict=True):
            assert_same(sharded, found, numpys)
            bound = 3 * np.linalg.norm(numpys - wanted) + 3e-16 * np.linalg.norm(wanted)
            assert np.linalg.norm(found.numpy() - wanted) <= bound


def test_a_long_row_is_shared_out(sharded):
    y = xp.fft.fft(xp.ones((1, 1), device=sharded), n=3 * LONG)
    assert_same(sharded, y, np.ones((1, 3 * LONG), complex))
    assert [shard.shape for shard in sharded.shards(y)] == [(1, LONG)] * 3


def test_lengths_that_a_trace_does_not_know(ctx, sharded):
    def f(x):
        return [xp.cumulative_sum(x, include_initial=True), *sorts(x), *transforms(x)]

    traced, array = rl.function(f, unknown_axes=(0,)), rng.random(7)
    for found, wanted in zip(traced(sharded.reshard(array, 0)), f(xp.asarray(array)), strict=True):
        assert_same(sharded, found, wanted.numpy())
    with pytest.raises(ValueError, match="cannot transform 0 points"):
        traced(sharded.reshard(array[:1], 0))
        ctx.wait()


def test_gradients(sharded):
    def gradients(x):
        scans = (lambda x: xp.cumulative_sum(x, axis=0), lambda x: xp.cumulative_prod(x, axis=0))
        for f in (*scans, lambda x: xp.sort(x, axis=0), lambda x: sum(transforms(x, 2))):
            with rl.GradientTape() as tape:
                tape.watch(x)
                loss = xp.sum(xp.abs(f(x) - x[0]) ** 2)
            yield tape.gradient(loss, x)

    check(sharded, gradients, rng.random((5, 2)))
