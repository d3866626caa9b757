import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.client.array import agnostic


@pytest.mark.parametrize("size", [3, 200])
def test_a_library_catches_what_it_would_from_numpy(ctx, home, size):
    for matrix in (np.eye(size), np.zeros((size, size)), np.full((3, 3), np.nan)):
        x = xp.asarray(matrix, device=home) * 1
        for name in ("cholesky", "inv", "eigvalsh", "eigh", "eig", "svd", "svdvals", "pinv"):
            assert agnostic.fails(name, x) == agnostic.fails(name, matrix), name
        assert agnostic.fails("solve", x, x[0]) == agnostic.fails("solve", matrix, matrix[0])
    ctx.wait()


def test_what_follows_a_caught_failure_is_right(ctx, home):
    counter, x = rl.Variable(0, device=home), rl.Variable(np.ones((2, 2)), device=home)
    counter.assign_add(1)
    nearest = agnostic.inverse_or_nearest(x)
    counter.assign_add(1)
    nearest[0] *= 2
    np.testing.assert_allclose(nearest.numpy(), [[0.5, 0.5], [0.25, 0.25]])
    assert (int(counter), nearest.device) == (2, x.device)
    ctx.wait()


def test_a_library_is_still_differentiated_and_traced(home):
    x = xp.asarray([[2.0]], device=home)
    with rl.GradientTape() as tape:
        tape.watch(x)
        y = agnostic.inverse_or_nearest(x)
    assert float(tape.gradient(y, x)) == -0.25
    assert float(rl.function(agnostic.inverse_or_nearest)(x)) == 0.5


def test_a_library_does_not_clear_the_programs_own_failure(ctx, home):
    failed = xp.linalg.inv(xp.zeros((2, 2), device=home))
    assert agnostic.fails("cholesky", failed)
    with pytest.raises(np.linalg.LinAlgError, match="linalg.inv"):
        ctx.wait()
