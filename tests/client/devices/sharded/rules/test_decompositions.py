import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.array import linalg
from tests.harness.sharding import assert_same, check

pytestmark = pytest.mark.usefixtures("never_gathers")
rng = np.random.default_rng(0)


def reduced(x):
    factors = [*linalg.qr(x), *linalg.svd(x, full_matrices=False)]
    return [*factors, linalg.svdvals(x), linalg.pinv(x, rtol=1e-13)]


def complete(x):
    return [*linalg.qr(x, mode="complete"), *linalg.svd(x)]


@pytest.mark.parametrize(
    "shape",
    [
        (500, 3),
        (4, 300),
        (200, 40),
        *(pytest.param(s, marks=pytest.mark.slow) for s in [(9, 3), (2, 150, 2)]),
    ],
)
def test_factors_have_numpys_signs(sharded, shape):
    check(sharded, reduced, rng.normal(size=shape), rtol=1e-9)


@pytest.mark.parametrize("shape", [(140, 3), (2, 140)])
def test_complex_and_square_factors(sharded, shape):
    x = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    check(sharded, lambda x: reduced(x) + complete(x), x, rtol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_narrow_types(sharded, dtype):
    rtol = 8 * float(np.finfo(dtype).eps)
    check(sharded, reduced, rng.normal(size=(400, 2)).astype(dtype), rtol=rtol)


def test_a_column_that_needs_no_reflection_keeps_its_sign(sharded):
    check(sharded, linalg.qr, np.triu(rng.normal(size=(400, 3))))


def test_many_blocks_of_an_ill_conditioned_matrix(ctx, sharded):
    x = np.linalg.qr(rng.normal(size=(30_000, 8))).Q * np.logspace(0, -14, 8) @ rng.random((8, 8))
    q, r = linalg.qr(sharded.reshard(x, 0))
    assert (sharded.split_axis(q), sharded.split_axis(r)) == (0, None)
    assert_same(sharded, q.T @ q, np.eye(8))
    assert_same(sharded, q @ r, x, rtol=1e-15)


def test_dependent_columns(sharded):
    x = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 4))
    check(
        sharded, lambda x: [linalg.pinv(x), linalg.matrix_rank(x), linalg.matrix_norm(x, ord=2)], x
    )


def test_stacks(sharded):
    def each(x):
        plain = [linalg.inv, linalg.det, linalg.cholesky, linalg.eigvalsh]
        several = [linalg.slogdet, linalg.eigh, linalg.eig, reduced]
        return [f(x) for f in plain] + [y for f in several for y in f(x)]

    x = rng.normal(size=(4, 2, 2))
    check(sharded, each, x @ x.mT + np.eye(2))


@pytest.mark.parametrize("shapes", [((3, 3), (3, 7)), ((4, 2, 2), (2, 1))])
def test_solve(sharded, shapes):
    check(sharded, linalg.solve, *map(rng.random, shapes))


def test_a_failure_on_one_rank_reaches_all(ctx, sharded):
    x = rng.normal(size=(400, 2))
    spoilt = sharded.reshard(np.where(x > 2, np.nan, x), 0)
    with pytest.raises(np.linalg.LinAlgError, match="SVD did not converge"):
        linalg.svdvals(spoilt).numpy()
    ctx.executor.clear_error()
    assert_same(sharded, linalg.svdvals(sharded.reshard(x, 0)), np.linalg.svdvals(x))


def test_rows_that_depend_on_data(sharded):
    x = rng.normal(size=(400, 3))
    traced = rl.function(lambda x, least: reduced(x[xp.max(x, axis=1) > least]))
    for least in (0, np.sort(x.max(1))[-3]):
        found = traced(sharded.reshard(x, 0), xp.asarray(least, dtype=float))
        for y, expected in zip(found, reduced(x[x.max(1) > least]), strict=True):
            assert_same(sharded, y, expected, rtol=1e-9)


@pytest.mark.parametrize("shape", [(150, 3), (3, 150)])
def test_gradients(sharded, shape):
    def gradient(x):
        with rl.GradientTape() as tape:
            tape.watch(x)
            loss = sum(xp.sum(xp.sin(y)) for y in reduced(x))
        return tape.gradient(loss, x)

    x = rng.normal(size=shape)
    assert_same(sharded, gradient(sharded.reshard(x, 0)), gradient(xp.asarray(x)), rtol=1e-9)
