"""Runs a function on sharded arrays, split in every way, and compares it with an unsplit run."""

import itertools

import numpy as np

import ringleader as rl
import ringleader.array as xp


def splits(sharded, array):
    """Yield `array` replicated, and split along each axis: evenly, and with empty shards."""
    array, size = np.asarray(array), len(sharded.components)
    yield sharded.reshard(array, None)
    for axis, length in enumerate(array.shape):
        yield sharded.reshard(array, axis)
        cuts = [0, *[min(1, length)] * size][: size - 1]
        yield sharded.from_shards(np.split(array, cuts, axis), axis)


def assert_same(sharded, found, expected, rtol=1e-12):
    """Check a tensor's dtype, shape and elements, and that its shards are where they should be."""
    assert found.device == sharded.name
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    shards = sharded.shards(found)
    assert [shard.device for shard in shards] == sharded.components
    replicas = shards if sharded.split_axis(found) is None else []
    for whole in (each.numpy() for each in [found, *replicas]):
        if expected.dtype.kind in "biuSU":
            np.testing.assert_array_equal(whole, expected, strict=True)
        else:
            wide = whole.astype(complex), expected.astype(complex)
            np.testing.assert_allclose(*wide, rtol=rtol, atol=rtol)


def check(sharded, f, *arrays, rtol=1e-12):
    """Check `f`, which returns a tensor or several, for every combination of its inputs' splits."""
    expected = listed(f(*map(xp.asarray, arrays)))
    for inputs in itertools.product(*(splits(sharded, array) for array in arrays)):
        for found, wanted in zip(listed(f(*inputs)), expected, strict=True):
            assert_same(sharded, found, wanted.numpy(), rtol)


def listed(result):
    return [result] if isinstance(result, rl.Tensor) else list(result)
