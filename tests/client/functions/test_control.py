import concurrent.futures

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.waiting import eventually


@pytest.fixture(params=["/job:worker/task:0", "/job:localhost"])
def home(ctx, request):
    with ctx.device(request.param) as device:
        yield device


@pytest.mark.parametrize("wrap", [rl.function, lambda f: f], ids=["traced", "eager"])
def test_only_the_chosen_branch_runs(home, wrap):
    taken = rl.Variable([0, 0])

    def branch(number, x):
        taken.scatter_add([number], 1)
        return {"x": x, "n": number} if number else {"n": number, "x": x[:1] // x[:1]}

    f = wrap(lambda x: rl.cond(x[0] == 0, lambda: branch(1, x), lambda: branch(0, x)))
    results = [f(xp.asarray([first, 5])) for first in (0, 3, 0)]
    assert [(int(r["n"]), r["x"].numpy().tolist()) for r in results] == [
        (1, [0, 5]),
        (0, [1]),
        (1, [0, 5]),
    ]
    assert taken.numpy().tolist() == [1, 2] and results[0]["x"].device == home

    pick = wrap(lambda i: rl.case(i, [lambda: 10, lambda: 20, lambda: i * 15]))
    assert [int(pick(xp.asarray(i))) for i in range(3)] == [10, 20, 30]
    with pytest.raises(IndexError, match="no branch 3 among 3"):
        pick(xp.asarray(3)).numpy()


def test_loops_nest_and_may_change_a_length(home):
    def collatz(start):
        def step(n, path):
            n = rl.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
            return n, xp.concat([path, n[None]])

        return rl.while_loop(lambda n, _: n != 1, step, (start, start[None]))[1]

    for f in (collatz, rl.function(collatz, engine="reference")):
        assert f(xp.asarray(6)).numpy().tolist() == [6, 3, 10, 5, 16, 8, 4, 2, 1]
        assert f(xp.asarray(1)).shape == (1,)
    state = rl.while_loop(
        lambda s: s["a"] < 9, lambda s: {"b": s["a"], "a": s["a"] + s["b"]}, {"a": 1, "b": 1}
    )
    assert (int(state["a"]), int(state["b"])) == (13, 8)


def test_mistakes_raise_at_the_call(home):
    yes, one = xp.asarray(True), xp.ones(())
    for mistake, words in [
        (lambda: rl.cond(xp.ones(2) > 0, list, list), "must be one bool"),
        (lambda: rl.cond(yes, lambda: 0.5, lambda: xp.asarray(1)), "float64.*must be like int64"),
        (lambda: rl.cond(yes, lambda: (one, one), lambda: one), "form"),
        (lambda: rl.while_loop(lambda x: x, lambda x: x, [one]), "must be one bool"),
        (lambda: rl.while_loop(lambda x: x < 1, lambda x: x[None], [one]), "item 0"),
    ]:
        with pytest.raises(ValueError, match=words):
            mistake()


@pytest.mark.parametrize("tasks", [0, 1, 2])
def test_a_loop_can_be_cancelled(ctx, tasks):
    devices = ctx.tasks[:tasks] or ["/job:localhost"]
    rounds = rl.Variable(0, device=devices[-1])
    ctx.wait()

    def body(x):
        rounds.assign_add(1)
        return x + 1

    with ctx.use_executor(rl.Executor()) as executor:
        endless = rl.while_loop(lambda x: x >= 0, body, xp.asarray(0, device=devices[0]))
    eventually(lambda: int(rounds.value()) > 10, "the loop to run")
    executor.cancel()
    with pytest.raises(rl.errors.CancelledError):
        endless.numpy(timeout=30)
    ctx.wait()
    with ctx.use_executor(executor):
        assert int(rl.while_loop(lambda x: x < 3, body, xp.asarray(0, device=devices[0]))) == 3


def test_a_loop_keeps_to_the_operation_timeout():
    text = b'cluster { job { name: "w" tasks { key: 0 value: "127.0.0.1:0" } } } job_name: "w"'
    definition = rl.ServerDef.from_bytes(
        text + b" default_session_config { operation_timeout_in_ms: 10 }"
    )
    with (
        rl.Server(definition) as server,
        rl.connect(server.address),
        pytest.raises(TimeoutError, match="loop"),
    ):
        rl.while_loop(lambda x: True, lambda x: x, xp.ones(1, device="/job:w")).numpy()


def test_components_go_their_own_ways_unless_they_exchange(ctx):
    parallel = rl.ParallelDevice(ctx.tasks[:2])
    limits = parallel.pack([3, 5])
    with parallel:
        own = rl.while_loop(lambda n: n < limits, lambda n: n + 1, 0)
        limit = parallel.all_reduce(limits)
        shared = rl.while_loop(lambda n: n < limit, lambda n: parallel.all_reduce(n), 1)
        assert [int(n) for x in (own, shared) for n in parallel.unpack(x)] == [3, 5, 8, 8]
        rl.while_loop(lambda n: n < limits, lambda n: parallel.all_reduce(n), 1)
    with pytest.raises(ValueError, match="different ways"):
        ctx.wait()


@pytest.mark.parametrize("other", ["/job:localhost", "/task:1"])
def test_gradients_with_the_tape_inside_and_outside(ctx, other):
    near = "/job:localhost" if "local" in other else "/task:0"
    w = rl.Variable([0.5, 0.8], device=other)

    def f(x, scale):
        def step(i, x):
            moved = rl.cond(i % 2 == 0, lambda: xp.sin(x.to_device(other) * w), lambda: x * scale)
            return i + 1, moved + x[0]

        return xp.sum(rl.while_loop(lambda i, _: i < 3, step, [0, x])[1])

    def gradients(x, scale):
        with rl.GradientTape() as tape:
            tape.watch([x, scale])
            y = f(x, scale)
        return tape.gradient(y, [x, scale, w])

    arguments = xp.asarray([0.3, 0.4], device=near), xp.asarray(1.5, device=near)
    assert rl.check_gradient(rl.function(f), *arguments)
    for inside, outside in zip(
        rl.function(gradients)(*arguments), gradients(*arguments), strict=True
    ):
        np.testing.assert_allclose(inside.numpy(), outside.numpy(), rtol=1e-12)


def test_a_gradient_that_would_be_wrong_is_refused():
    v = rl.Variable(2.0)

    @rl.function
    def f(x):
        with rl.GradientTape() as tape:
            y = rl.cond(x > 0, lambda: x * v.assign_add(1), lambda: x)
        return tape.gradient(y, v)

    with pytest.raises(NotImplementedError, match="variable.read.*another value"):
        f(xp.ones(()))


def gradient_inside(f, *xs):
    @rl.function
    def gradient(*xs):
        with rl.GradientTape() as tape:
            tape.watch(xs)
            y = f(*xs)
        return tape.gradient(y, xs)

    return [g if g is None else float(g) for g in gradient(*map(xp.asarray, xs))]


def test_a_gradient_ignores_what_is_unused_or_unwatched():
    k, scale = xp.asarray([1.0, 1.0, 2.0]), rl.Variable(5.0)
    scaled = rl.custom_gradient(lambda x: (x * 1, lambda g: g * scale))

    def branch(x, z):
        return rl.cond(
            x >= 0, lambda: (x * xp.sum(xp.unique_values(k)), xp.sqrt(z)), lambda: (0, z)
        )[0]

    def loop(x, z):
        return rl.while_loop(
            lambda i, *_: i < 2, lambda i, a, b, c: (i + 1, b, a * 2, xp.sqrt(c)), (0, x, x, z)
        )[1]

    assert gradient_inside(branch, 0.0, 0.0) == [3, None]
    assert gradient_inside(loop, 0.0, 0.0) == [2, None]
    assert gradient_inside(lambda x: rl.cond(x > 0, lambda: scaled(x), lambda: x), 1.0) == [5]


def test_a_loops_half_precision_gradient_does_not_stall():
    def total(w):
        return rl.while_loop(lambda i, _: i < 400, lambda i, s: (i + 1, s + w), (0, w * 0))[1]

    assert gradient_inside(total, xp.ones((), dtype=xp.bfloat16)) == [400]


def test_a_loop_under_a_tape_can_be_cancelled(ctx):
    w, executor = rl.Variable(1.0, device="/task:0"), ctx.executor

    def cancel_once_running():
        eventually(lambda: float(w.value()) > 10, "the loop to run")
        executor.cancel()

    with concurrent.futures.ThreadPoolExecutor() as threads, rl.GradientTape():
        threads.submit(cancel_once_running)
        with pytest.raises(rl.errors.CancelledError):
            rl.while_loop(lambda x: x > 0, lambda x: x + w.assign_add(1), w.value())
