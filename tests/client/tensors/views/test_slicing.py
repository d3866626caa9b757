import random

import numpy as np

from ringleader.client.tensors import index_keys
from ringleader.client.tensors.views.slicing import joined
from ringleader.core.ops.indexing import numpy_index


def random_index(rng, shape):
    def item(n):
        bounds = [rng.choice([None, *range(-n - 1, n + 2)]) for _ in range(2)]
        part = slice(*bounds, rng.choice([None, 1, 2, -1, -3]))
        return rng.choice([part, slice(None), rng.randrange(-n, n) if n else part])

    index = [*map(item, shape)]
    start = rng.randint(0, len(index))
    index[start : rng.randint(start, len(index))] = [...]
    for _ in range(rng.randint(0, 2)):
        index.insert(rng.randint(0, len(index)), None)
    return tuple(index)


def test_a_joined_key_picks_what_the_two_do():
    rng, x, count = random.Random(0), np.arange(120).reshape(4, 5, 6), 0
    for _ in range(3000):
        first = random_index(rng, x.shape)
        second = random_index(rng, x[first].shape)
        expected = x[first][second]
        key = joined(x.shape, index_keys.split(first)[0], index_keys.split(second)[0])
        if key is None:
            assert not expected.size
        else:
            np.testing.assert_array_equal(x[numpy_index(key, [])], expected, strict=True)
            count += expected.size > 0
    assert count > 1000
