import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.core.graphs.optimiser import PASSES
from tests.harness.calls import Draw

EXACT = ["fold_constants", "merge_duplicates", "fuse_all_reduces", "prune"]


def ops(f, *args):
    return [node.op for node in f.trace(*args)]


def random_program(seed, ctx, variables, devices):
    """Returns a function with duplicates, constants, dead ends, effects, collectives and loops."""

    def program(*inputs):
        d, pool = Draw(seed), list(inputs)

        def some():
            return d.pick(*pool[-6:], *pool)

        def reduced():
            op = d.pick("sum", "sum", "max")
            return ctx.all_reduce([some().to_device(device) for device in devices[:2]], op)

        def branch(x, y, v):
            return [rl.cond(x[0] > 0, lambda: xp.sin(y) + v.assign_add(x), lambda: x * x + x * x)]

        def loop(x, v):
            return rl.while_loop(lambda i, z: i < 2, lambda i, z: (i + 1, xp.tanh(z) + v), (0, x))[
                1:
            ]

        steps = [
            lambda: [d.pick(xp.add, xp.subtract, xp.maximum, xp.copysign)(some(), some())],
            lambda: [xp.tanh(x := some()), xp.tanh(x) * d.pick(0.0, -0.0, 2)],
            lambda: [xp.cos(xp.full(3, d.pick(0.0, -0.0, 1.0), device=d.pick(*devices))) - 1],
            lambda: [some().to_device(d.pick(*devices))],
            lambda: [d.pick(*variables).value()],
            lambda: d.pick(*variables).assign_add(some()).shape[:0],
            lambda: d.pick(*variables).assign(some()).shape[:0],
            lambda: [*reduced(), *reduced()],
            reduced,
            lambda: d.pick(*[lambda: branch(some(), some(), d.pick(*variables)), list])(),
            lambda: d.pick(*[lambda: loop(some(), d.pick(*variables)), list, list])(),
        ]
        for _ in range(20):
            pool += d.pick(*steps)()
        return [some() for _ in range(4)]

    return program


@pytest.mark.slow
@pytest.mark.parametrize(
    "seeds", [range(5), pytest.param(range(5, 20), marks=pytest.mark.seeds)], ids=str
)
def test_random_programs_give_eagers_bits_with_each_pass_on_and_off(ctx, seeds):
    devices, fused = [*ctx.tasks[:2], "/job:localhost"], 0
    variables = [rl.Variable(np.zeros(3), device=task) for task in ctx.tasks[:2]]
    settings = [dict.fromkeys(EXACT, False), {}, *({name: False} for name in EXACT)]
    settings += [settings[0] | {name: True} for name in EXACT]

    def outcome(f):
        for variable in variables:
            variable.assign(0.5)
        results = f(*(xp.asarray([1.0, -2, 3], device=device) for device in devices))
        return [x.numpy().tobytes() for x in (*results, *variables)]

    for seed in seeds:
        program = random_program(seed, ctx, variables, devices)
        expected = outcome(program)
        for number, passes in enumerate(settings):
            f = rl.function(
                program, passes=passes, engine=("reference", "tuned")[(seed + number) % 2]
            )
            assert outcome(f) == expected, (seed, passes)
            fused += any(
                "bucket" in each.concrete.graph for kind in f._traces.values() for each in kind
            )
    assert fused > len(seeds)


def test_each_simple_pass_does_its_work():
    def f(x):
        xp.log(x)
        return xp.exp(x) * xp.exp(x) + xp.sqrt(xp.full((), 4.0))

    x = xp.ones(2)
    assert ops(rl.function(f), x) == ["input", "exp", "multiply", "constant", "add", "identity"]
    for name, op, count in (
        ("prune", "log", 1),
        ("merge_duplicates", "exp", 2),
        ("fold_constants", "sqrt", 1),
    ):
        assert ops(rl.function(f, passes={name: False}), x).count(op) == count
    failing = rl.function(lambda x: rl.cond(x > 0, lambda: 1, lambda: xp.asarray(1) // 0))
    assert int(failing(xp.ones(()))) == 1


def test_all_reduces_fuse_unless_one_needs_another_or_a_write(ctx):
    parallel = rl.ParallelDevice(ctx.tasks[:2])
    with parallel:
        x, vs = xp.ones(3), [rl.Variable(xp.ones(3)) for _ in range(5)]

    def independent():
        for number, v in enumerate(vs):
            v.assign_sub(parallel.all_reduce(x * number))

    def chained():
        return parallel.all_reduce(parallel.all_reduce(x))

    def through_a_variable():
        vs[0].assign(parallel.all_reduce(x))
        return parallel.all_reduce(vs[0] * 1)

    def large():
        return [parallel.all_reduce(xp.tile(x, 10_000) * n) for n in (1, 2)]

    for f, count in ((independent, 1), (chained, 2), (through_a_variable, 2), (large, 2)):
        assert ops(rl.function(f)).count("all_reduce") == count


def test_mixed_precision_is_opt_in_and_keeps_dtypes():
    x = xp.random.normal((20, 20), seed=0, dtype=xp.float32)
    exact = rl.function(lambda x: x @ x)(x).numpy()
    mixed = rl.function(lambda x: x @ x, passes={"mixed_precision": True})
    assert np.array_equal(exact, (x @ x).numpy()) and mixed(x).dtype == xp.float32
    assert 1e-4 < abs(mixed(x).numpy() - exact).max() < 0.2
    assert [n.outputs[0].dtype for n in mixed.trace(x) if n.op == "matmul"] == [xp.bfloat16]


@pytest.fixture
def register():
    yield lambda function: rl.register_pass("mine", function, default=False)
    del PASSES["mine"]


def test_a_users_pass(register):
    def squares(graph, preserve):
        def changed(node):
            twice = node.op == "multiply" and node.inputs[0] == node.inputs[1]
            return node.replace(op="square", inputs=node.inputs[:1]) if twice else node

        return graph.replace(nodes=map(changed, graph))

    register(squares)
    f, x = rl.function(lambda x: x * x, passes={"mine": True}), xp.asarray(3.0)
    assert "square" in ops(f, x) and float(f(x)) == 9
    assert "square" not in ops(rl.function(lambda x: x * x), x)
    with pytest.raises(ValueError, match="no pass 'yours'"):
        rl.function(abs, passes={"yours": True})


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda nodes: nodes[:-1], "did not preserve output"),
        (lambda nodes: [n for n in nodes if n.op != "variable.assign"], "dropped or moved"),
        (lambda nodes: nodes[::-1], "cycle"),
    ],
)
def test_a_pass_that_breaks_the_rules_is_named(register, edit, words):
    v = rl.Variable(0.0)
    register(lambda graph, preserve: graph.replace(nodes=edit(graph.nodes)))
    with pytest.raises(ValueError, match=f"pass 'mine' broke .*{words}"):
        rl.function(lambda: v.assign(1) + 1, passes={"mine": True})()
