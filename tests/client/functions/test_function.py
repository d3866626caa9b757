import dataclasses
import gc

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.functions.function import MAX_TRACES
from tests.harness.processes import servers
from tests.harness.waiting import eventually


@pytest.fixture(params=["/job:worker/task:0", "/job:localhost"])
def home(ctx, request):
    with ctx.device(request.param) as device:
        yield device


def counting(f, **options):
    def counted(*args, **kwargs):
        traced.count += 1
        return f(*args, **kwargs)

    traced = rl.function(counted, **options)
    traced.count = 0
    return traced


def test_one_trace_for_each_set_of_dtypes_shapes_scope_and_python_values(ctx, home):
    f = counting(lambda parts, scale=1: {"sum": (parts["a"] + parts["b"][0]) * scale, "n": 7})
    same = [(1, np.ones(2), 1), (1, xp.zeros(2), 1)]
    others = [(np.ones(2, "f4"), 1), (np.ones((1, 2)), 1), (np.ones(2), 2), (np.ones(2), 2.0)]
    for count, a, scale in same + [(n, *call) for n, call in enumerate(others, 2)]:
        result = f({"a": a, "b": [xp.arange(2)]}, scale=scale)
        assert np.array_equal(result["sum"].numpy(), (np.asarray(a) + np.arange(2)) * scale)
        assert (f.count, result["n"], result["sum"].device) == (count, 7, home)
    with ctx.device("/task:1") as other:
        assert f({"a": np.ones(2), "b": [xp.arange(2)]}, scale=1)["sum"].device == other


def test_the_cache_is_bounded_and_warns():
    f = counting(lambda n: xp.asarray(n))
    with pytest.warns(RuntimeWarning, match="traced 8 times") as caught:
        assert [int(f(n)) for n in range(MAX_TRACES + 1)] == list(range(MAX_TRACES + 1))
    assert len(caught) == 1 and caught[0].filename == __file__
    f(MAX_TRACES), f(0)
    assert f.count == MAX_TRACES + 2


def test_variables_by_reference_and_effects_in_order(home):
    class Model:
        def __init__(self):
            self.v = rl.Variable(1.0)

        @rl.function
        def step(self, other):
            before = self.v.value()
            self.v.assign(self.v * 10)
            other.assign_add(self.v)
            return before, self.v + other

    model, others = Model(), [rl.Variable(0.0), rl.Variable(5.0)]
    assert [[float(x) for x in model.step(v)] for v in others] == [[1, 20], [10, 205]]
    assert [float(x) for x in model.step(model.v)] == [100, 4000]


def test_mistakes_are_explained(home):
    leaked = []
    for body, kind, words in [
        (lambda x: 1 if x > 0 else 2, TypeError, "rl.cond"),
        (lambda x: x.numpy(), TypeError, "has no value yet"),
        (lambda x: rl.Variable(x), RuntimeError, "cannot make a variable"),
        (lambda x: leaked.append(x) or x @ x, ValueError, "matmul"),
    ]:
        with pytest.raises(kind, match=words):
            rl.function(body)(xp.ones(()))
    for use in (lambda: leaked[0] + 1, leaked[0].numpy, rl.function(lambda: leaked[0] * 2)):
        with pytest.raises(RuntimeError, match="does not exist outside"):
            use()
    recursive = rl.function(lambda: recursive())
    with pytest.raises(RuntimeError, match="calls itself"):
        recursive()
    assert float(xp.ones(()) + 1) == 2


def test_an_error_names_the_node_and_both_lines(ctx, home):
    @rl.function
    def f(x):
        return xp.linalg.inv(x)

    line = f.__wrapped__.__code__.co_firstlineno
    words = f"call on .*:{line + 7}: linalg.inv on .*:{line + 2}: Sing"
    with pytest.raises(np.linalg.LinAlgError, match=words):
        f(xp.zeros((2, 2)))
        ctx.wait()


def test_unknown_lengths(home):
    def positive_mean(x):
        with rl.GradientTape() as tape:
            tape.watch(x)
            chosen = x[x > 0]
            assert x.shape == (None, 2) and chosen.shape == (None,)
            y = xp.mean(chosen**2)
        return chosen, tape.gradient(y, x)

    f = counting(positive_mean, unknown_axes=[0])
    for rows in (1, 4):
        chosen, gradient = f(np.tile([3.0, -1.0], (rows, 1)))
        assert chosen.shape == (rows,) and gradient.numpy().tolist() == [[6 / rows, 0]] * rows
    assert f.count == 1


@rl.custom_gradient
def clipped_exp(x):
    y = xp.exp(x)
    return y, lambda g: xp.minimum(g * y, 5)


def test_calls_are_differentiable_and_nest(home):
    w, outside = rl.Variable(2.0), xp.asarray(3.0)
    inner = counting(lambda x: x**3 * w + rl.stop_gradient(x) * outside)
    outer = rl.function(lambda x: inner(x) + inner(x * 1) + clipped_exp(x))
    x = xp.asarray(2.0)
    with rl.GradientTape() as second:
        second.watch(x)
        with rl.GradientTape() as tape:
            tape.watch([x, outside])
            y = outer(x)
        found = tape.gradient(y, [x, w, outside])
    assert float(y) == float(outer(x)) == pytest.approx(44 + np.exp(2))
    assert [float(g) for g in found] == [53, 16, 4] and inner.count == 1
    assert float(second.gradient(found[0], x)) == 48


def test_a_function_over_several_tasks_and_this_process(ctx):
    a, b = (rl.Variable(n, device="/task:2") for n in (0.0, 10.0))
    calls = rl.Variable(0)

    @rl.function
    def f(x):
        a.assign_add(1), b.assign_sub(2), calls.assign_add(1)
        with ctx.device("/task:0"):
            left = xp.ones(100_000) * (a + b)
        here = xp.sum(left).to_device("/job:localhost") * x
        ctx.barrier()
        with ctx.device("/task:1"):
            return left, here, xp.mean(left) + here + calls

    for total, count in ((9, 1), (8, 2)):
        left, here, right = f(xp.asarray(2.0))
        assert (left.device, here.device, right.device) == (
            ctx.devices[0],
            calls.device,
            ctx.devices[2],
        )
        assert float(right) == total + total * 200_000 + count


@pytest.mark.parametrize("mode", ["async", "sync"])
@pytest.mark.parametrize("warm", [False, True])
def test_a_failure_on_one_task_fails_the_call_on_all(cluster, mode, warm):
    with rl.connect(cluster, mode=mode) as ctx:

        @rl.function
        def f(x):
            inverse = xp.linalg.inv(x)
            waiting = ctx.all_reduce([inverse.to_device(task) for task in ctx.tasks[:2]])
            return waiting[1], xp.ones(1, device=ctx.tasks[2]) * x[0, 0].to_device(ctx.tasks[2])

        good, bad = (xp.eye(2, device="/task:0") * n for n in (1, 0))
        if warm:
            f(good)
        outputs = []
        with pytest.raises(ValueError, match="Singular"):
            outputs += f(bad)
            ctx.wait()
        for output in outputs:
            with pytest.raises(ValueError, match="Singular"):
                output.numpy()
        assert float(f(good)[0][0, 0]) == 2


@pytest.mark.parametrize(
    "devices", [["/task:0", "/task:1"], ["/task:1"] * 2, ["CPU:0", "/task:0"], ["CPU:0"] * 2]
)
def test_on_the_parallel_device(ctx, devices):
    parallel = rl.ParallelDevice(devices)
    x = parallel.pack([np.float64([7]), np.float64([4, 5])])
    with parallel:
        w = rl.Variable(1.0)
    product = rl.function(lambda x: parallel.all_reduce(xp.sum(x * w), "prod"))

    @rl.function
    def step(x):
        with rl.GradientTape() as tape:
            y = product(x)
        w.assign_add(tape.gradient(y, w))
        return y

    with parallel, rl.GradientTape() as tape:
        y = product(x)
    assert [float(g) for g in parallel.unpack(tape.gradient(y, w))] == [126, 126]
    with parallel:
        assert [float(part) for part in parallel.unpack(step(x))] == [63, 63]
    assert [float(part) for part in parallel.unpack(w)] == [127, 127]


def test_a_function_is_sent_once_shared_and_freed():
    with servers(1) as (spec, running), rl.connect(spec) as ctx, ctx.device("/task:0"):
        service, x = running[0]._worker.service, xp.ones(3)

        def body(x):
            for _ in range(50):
                x = x + 1
            return x

        twins = [rl.function(body), rl.function(body)]
        ctx.wait()
        before = service.op_counts()[0]
        assert [float(f(x).numpy()[0]) for f in twins * 3] == [51] * 6
        ctx.wait()
        (connection,) = service._connections.values()
        assert service.op_counts()[0] - before == 1 + 6
        assert connection.store.functions.usage.tensors == 1
        twins.clear()
        gc.collect()
        eventually(
            lambda: connection.store.functions.usage.tensors == 0, "the function to be freed"
        )


def test_it_reaches_a_restarted_worker_and_a_kill_does_not_hang_it():
    with rl.LocalCluster(2) as cluster, rl.connect(cluster) as ctx:

        @rl.function
        def f(limit):
            def both(n):
                return ctx.all_reduce([n.to_device(task) for task in ctx.tasks], "max")[0] + 1

            return rl.while_loop(lambda n: n < limit, both, xp.asarray(0, device=ctx.tasks[0]))

        assert int(f(np.int64(3))) == 3
        endless = f(np.int64(2**62))
        cluster.restart(1)
        with pytest.raises(rl.errors.PeerLostError, match="task:1"):
            endless.numpy(timeout=30)
        with pytest.raises(rl.errors.PeerLostError):
            ctx.wait()
        assert int(f(np.int64(4))) == 4


def test_intermediate_values_are_freed_and_counted(ctx):
    @rl.function
    def f(x):
        for _ in range(40):
            x = xp.sqrt(x)
        return xp.sum(x)

    assert float(f(xp.ones(1 << 17, device="/task:0"))) == 1 << 17
    assert 2 << 20 < ctx.memory_usage("/task:0").peak < 4 << 20
    huge = rl.function(lambda x: xp.sum(xp.broadcast_to(x, (2**45,))))
    with pytest.raises(MemoryError, match="RINGLEADER_MEMORY_LIMIT"):
        huge(xp.ones(1, device="/task:0")).numpy()


def test_unseeded_random_numbers_are_new_at_each_call(home):
    f = rl.function(lambda: (xp.random.uniform(), xp.random.uniform()))
    assert len({float(x) for _ in range(3) for x in f()}) == 6


def test_a_variable_that_arrives_by_two_routes_is_one():
    w, other = rl.Variable(3.0), rl.Variable(5.0)

    @rl.function
    def f(a, b):
        with rl.GradientTape() as tape:
            y = a * b * w
        return tape.gradient(y, a)

    calls = [
        (other, rl.Variable(2.0)),
        (w, other),
        (other, other),
        (w, w),
        (rl.Variable(1.0), other),
    ]
    assert [float(f(*call)) for call in calls] == [6, 30, 30, 27, 15]


def test_a_tape_cannot_cross_into_a_trace():
    with rl.GradientTape() as tape, pytest.raises(RuntimeError, match="tape from outside"):
        rl.function(tape.watch)(xp.ones(1))


def test_fusion_does_not_give_a_tape_zeros_for_nothing(ctx):
    x, z = (xp.asarray([0.0, 1.0], device=task) for task in ctx.tasks[:2])
    f = rl.function(lambda x: [ctx.all_reduce([y, z])[0] for y in (x, xp.sqrt(x))])
    with rl.GradientTape() as tape:
        tape.watch(x)
        plain, _ = f(x)
    assert tape.gradient(plain, x).numpy().tolist() == [1, 1]


def test_frozen_dataclasses_are_nests():
    pair = dataclasses.make_dataclass("pair", ["scale", "x"], frozen=True)
    f = rl.function(lambda p: pair(p.scale, p.x * p.scale))
    assert [f(pair(n, xp.asarray(3))).x.dtype for n in (1, 1.0)] == [xp.int64, xp.float64]


def test_nothing_waits_for_the_collector():
    class Model:
        step = rl.function(lambda self: self.v + 1)

    with rl.Context(mode="sync") as ctx:
        gc.disable()
        try:
            model = Model()
            model.v = rl.Variable(1.0)
            assert float(rl.cond(model.step() > 0, model.v.value, lambda: 0.0)) == 1
            model = None
            assert ctx.memory_usage("CPU:0").tensors == 0
        finally:
            gc.enable()
