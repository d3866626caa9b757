import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.sharding import check

# Each split has a trace of its own.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.* has been traced")]
rng = np.random.default_rng(0)
X, V = rng.random((4, 2)) + 0.5, rng.random(2)


@pytest.fixture
def sharded(ctx):
    return rl.ShardedDevice(ctx.tasks)


def with_gradients(f):
    def run(*inputs):
        with rl.GradientTape() as tape:
            tape.watch(list(inputs))
            result = f(*inputs)
            total = xp.sum(result * result)
        return [result, *tape.gradient(total, list(inputs))]

    return run


WRAPS = [
    with_gradients,
    lambda f: rl.function(with_gradients(f)),
]


def standardise(x, v):
    return (x - xp.mean(x, axis=0) * v) / xp.std(x) + xp.max(v)


@pytest.mark.parametrize(
    "f",
    [
        rl.function(with_gradients(standardise)),
        with_gradients(rl.function(standardise)),
        rl.function(with_gradients(rl.function(standardise))),
        with_gradients(rl.function(lambda x, v: xp.sum(x) * rl.function(standardise)(x, v))),
    ],
)
def test_tapes_inside_and_around_traced_functions(sharded, f):
    check(sharded, f, X, V)


def test_second_derivatives_through_a_function(sharded):
    f = with_gradients(rl.function(lambda x: xp.sum(x**2) * xp.mean(x, axis=0)))
    check(sharded, with_gradients(lambda x: f(x)[1]), X)


@pytest.mark.parametrize("axis", [None, 0])
def test_a_variable_in_a_watched_function(sharded, axis):
    v, x = rl.Variable(sharded.reshard(V, axis)), xp.asarray(X, device=sharded)
    with rl.GradientTape() as tape:
        loss = rl.function(lambda: xp.sum(x * v) + xp.sum(v))()
    np.testing.assert_allclose(tape.gradient(loss, v).numpy(), X.sum(0) + 1)


@pytest.mark.parametrize("wrap", WRAPS)
def test_branches_that_split_their_results_differently(sharded, wrap):
    def f(x):
        return [
            rl.cond(xp.sum(x) > bound, lambda: xp.mean(x, axis=0), lambda: xp.max(x.T * 2, axis=1))
            + rl.cond(xp.sum(x) > bound, lambda: 1, lambda: xp.sum(x))
            + rl.cond(
                xp.sum(x) > bound, lambda: xp.ones(2, device=x.device), lambda: xp.sum(x, axis=0)
            )
            for bound in (0, 100)
        ]

    check(sharded, wrap(lambda x: xp.add(*f(x))), X)


@pytest.mark.parametrize("wrap", WRAPS)
def test_a_loop_whose_body_splits_its_variables_differently(sharded, wrap):
    def f(x, v):
        def body(total, v):
            return total + xp.sum(x * v), xp.mean(x * v, axis=0) + 1

        return xp.multiply(*rl.while_loop(lambda total, v: total < 30, body, (0.0, v)))

    check(sharded, wrap(f), X, V)


def test_a_custom_gradient_in_a_watched_function(sharded):
    @rl.custom_gradient
    def scaled(x, v):
        return xp.sum(x, axis=0) * v, lambda g: (xp.ones_like(x) * g * 3, x * g)

    check(sharded, with_gradients(rl.function(scaled)), X, V)
