import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.sharding import assert_same, check

X = np.arange(12.0).reshape(4, 3)


def test_elements_are_read_with_no_op_on_the_workers(ctx, sharded):
    x = xp.asarray(X, device=sharded)
    elements = [x[i, j] for i in range(4) for j in range(-3, 0)]
    assert [*map(float, elements)] == X.ravel().tolist()
    assert [ctx.memory_usage(device).tensors for device in sharded.components] == [1, 1, 1]
    with pytest.raises(IndexError, match="index 4 is out of range"):
        x[4, 0]


def test_an_element_is_a_tensor_like_any_other(sharded):
    def f(x):
        with rl.GradientTape() as tape:
            tape.watch(x)
            outside = x[1, 1]
            y = rl.function(lambda a: a * outside)(x[3, 0]) + x[0, 2][()]
        return x[2, 1], y, tape.gradient(y, x)

    check(sharded, f, X)


def test_a_write_changes_later_elements_only(sharded):
    x = xp.asarray(X, device=sharded)
    read, unread = x[0, 1], x[0, 1]
    assert float(read) == 1
    x[0, 1] = 7
    assert float(x[0, 1]) == 7
    assert_same(sharded, unread, 1.0)
