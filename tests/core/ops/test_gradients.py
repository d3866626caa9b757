"""Every gradient in the table against finite differences, to second order, real and complex."""

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.gradients import backward
from ringleader.client.tensors import nests
from ringleader.client.tensors.tensor import apply
from ringleader.core.graphs import ops as graph_ops
from ringleader.core.ops import OPS, calculus, elementwise, indexing, manipulation

la, fft = xp.linalg, xp.fft
V, M, T, SQUARE = (3,), (2, 3), (2, 3, 2), (2, 3, 3)
ROWS = np.array([[1, 1, 0], [2, 0, 2]])
MASK = np.array([[True, False, True], [False, False, True]])
TALL, WIDE = (3, 2), (2, 3)

# These take no floats, give none, or say that they have no gradient.
WITHOUT = """
    checkpoint.read checkpoint.write describe_file digest_file identify_file load save
    all any arange argmax argmin argsort barrier bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor call case constant copy count count_nonzero
    custom_gradient equal eye greater greater_equal input isfinite isin isinf isnan last_writes
    less less_equal local_collective logical_and logical_not logical_or logical_xor nonzero
    not_equal nothing ragged.row_splits random.integers random.normal random.permutation
    random.seed random.uniform receive register searchsorted send signbit stop_gradient
    take_part unique variable variable.assign variable.assign_add variable.assign_sub
    variable.apply variable.fetch variable.scatter_add while while_gradient
    bin_edges histogram unless_all_nan whole_op
"""


def written(x, index, value):
    x = xp.asarray(x, copy=True)
    x[index] = value
    return x


def part_written(z, part, value):
    part(z)[0] = xp.real(value)
    return z


def definite(x):
    return x + 9 * xp.eye(3) * xp.asarray([1.0, 2.0, 3.0])


def phaseless(vectors):
    return vectors[..., :, None, :] * xp.conj(vectors)[..., None, :, :]


def svd_products(x):
    u, s, vh = la.svd(x, full_matrices=False)
    return u @ vh, s, phaseless(u), phaseless(vh.mT)


def some(x):
    """A tensor whose length the client does not know, if `x` is remote."""
    return x[xp.asarray(MASK, device=x.device)]


# A function and its inputs' shapes. Inputs lie between 0.2 and 0.9 in magnitude.
REAL = [
    *((f, M) for f in (xp.ceil, xp.floor, xp.trunc, lambda x: xp.round(x + 0.35))),
    *((f, M, V) for f in (xp.atan2, xp.hypot, xp.logaddexp, xp.maximum, xp.minimum, xp.copysign)),
    *((f, M, V) for f in (xp.remainder, xp.floor_divide, xp.nextafter)),
    (lambda x, low, high: xp.clip(x, low - 0.5, high + 0.2), T, (2,), ()),
    *(
        (lambda x, f=f: (f(x), f(x, axis=1), f(x, axis=(0, -1), keepdims=True)), T)
        for f in (xp.max, xp.min)
    ),
    (lambda x: (xp.sort(x), xp.sort(x, axis=0, descending=True)), M),
    (lambda w: xp.bincount(ROWS[1], w), V),
    (lambda x: xp.astype(x, xp.complex128), M),
    (lambda x: abs(x) ** 1.5 + x**3 + 2**x + (x * 0) ** 0 + (x * 0) ** 2, M),
    (lambda x: (fft.rfft(x), fft.rfft(x, n=4, norm="ortho"), fft.rfft(x, n=2, axis=1)), M),
    (lambda x: (fft.ihfft(x), fft.rfftn(x)), M),
]
EITHER = [
    *(
        (getattr(xp, name), M)
        for name in ["abs", "sign", "negative", "positive", "reciprocal", "square", "exp"]
    ),
    *(
        (getattr(xp, name), M)
        for name in ["expm1", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh"]
    ),
    *((getattr(xp, name), M) for name in ["tanh", "asinh", "atanh", "real", "imag", "conj"]),
    *((lambda x, f=f: f(x + 2.5), M) for f in (xp.sqrt, xp.log, xp.log2, xp.log10, xp.acosh)),
    *((f, (2, 1), V) for f in (xp.add, xp.subtract, xp.multiply, xp.divide)),
    (lambda a, b: (a + 2) ** b, M, V),
    (lambda a, b: xp.where(MASK, a, b), V, (2, 1)),
    (lambda a, b: (xp.full(M, a), xp.linspace(a, b, 4), xp.asarray([a, b])), (), ()),
    (lambda x: (xp.reshape(x, -1), xp.broadcast_to(x, (2, *M)), xp.asarray(x, copy=True)), M),
    (lambda x: (xp.squeeze(xp.expand_dims(x, (0, 2)), 2), xp.permute_dims(x, (2, 0, 1))), T),
    (lambda a, b: (xp.concat([a, b, a]), xp.stack([a[0], b[0]], axis=-1)), M, (1, 3)),
    (lambda x: (xp.unstack(x, axis=1)[1], xp.roll(x, 1), xp.roll(x, (1, -1), axis=(0, 1))), M),
    (lambda x: (xp.repeat(x, 2), xp.repeat(x, xp.asarray([2, 0, 1]), axis=1)), M),
    (lambda x: (xp.tile(x, (2,)), xp.tile(x, (2, 1, 2)), xp.tril(x), xp.triu(x, k=1)), M),
    (lambda x: (x[1], x[::-1, None, 1:], x[:, ROWS], x[MASK], xp.diff(x), xp.flip(x)), M),
    (lambda x, v: (written(x, 0, v), written(x, MASK, v), written(x, (1, ROWS), v)), M, V),
    (lambda x, v: written(x, 0, v), M, (1, 1, 3)),
    (lambda x, v: [part_written(x * (2 + 1j), part, v) for part in (xp.real, xp.imag)], M, V),
    (lambda x, y: apply(manipulation.replace, x, y), M, M),
    (lambda x: (xp.take_along_axis(x, ROWS), xp.take_along_axis(x[:1], ROWS)), M),
    *(
        (lambda x, f=f: (f(x), f(x, axis=1), f(x, axis=(0, -1), keepdims=True)), T)
        for f in (xp.sum, xp.prod, xp.mean, xp.var, xp.std, la.vector_norm)
    ),
    (lambda x: (xp.std(x, correction=1), xp.prod(x - rl.stop_gradient(x) * 0, axis=())), M),
    *(
        (lambda x, f=f: (f(x, axis=0), f(x, axis=1, include_initial=True)), (2, 5))
        for f in (xp.cumulative_sum, xp.cumulative_prod)
    ),
    *((xp.matmul, a, b) for a in (V, M, (2, 1, 3)) for b in (V, TALL, T)),
    (
        lambda a, b: (xp.vecdot(a, b), la.cross(a, b), la.outer(b, b), xp.tensordot(a, b, axes=1)),
        M,
        V,
    ),
    (lambda x: (la.diagonal(x, offset=-1), la.trace(x), la.diagonal(x, offset=1)), T),
    (lambda x: [la.vector_norm(x, axis=1, ord=n) for n in (0, 1, 3, -1, np.inf, -np.inf)], M),
    (lambda x: [la.matrix_norm(x, ord=n) for n in ("fro", "nuc", 2, -1, np.inf)], M),
    *((lambda x, f=f: f(definite(x)), SQUARE) for f in (la.inv, la.slogdet, la.cholesky)),
    *((lambda x, f=f: f(definite(x)), (3, 3)) for f in (la.det, la.eigvalsh, la.eigvals)),
    *((lambda x, f=f: phaseless(f(definite(x))[1]), (3, 3)) for f in (la.eigh, la.eig)),
    (lambda x: (la.cholesky(definite(x), upper=True), la.matrix_power(definite(x), -2)), (3, 3)),
    *((lambda a, b: la.solve(definite(a), b), (3, 3), shape) for shape in (V, T)),
    *((f, s) for f in (svd_products, la.svdvals, la.qr, la.pinv) for s in (TALL, WIDE, (2, 2, 2))),
    *(
        (lambda x, f=f: (f(x), f(x, n=5, norm="ortho"), f(x, n=2, axis=0)), (3, 3))
        for f in (fft.fft, fft.ifft, fft.irfft)
    ),
    (lambda x: (fft.hfft(x), fft.fftn(x), fft.irfftn(x), fft.fftshift(x)), M),
    (lambda x: rl.RaggedTensor(x, [0, 0, 2, 3]).row_sums(), TALL),
    # The ops that only gradients and passes use.
    (lambda a, b: apply(graph_ops.bucket, a, b), M, V),
    (lambda x: apply(graph_ops.unbucket, x, shapes=((2, 1), ())), V),
    (lambda x, g: apply(indexing.index_add, x, g, ROWS[0], key=(indexing.TENSOR,)), V, V),
    (lambda x, g: apply(indexing.add_along_axis, x, g, ROWS, axis=1), M, M),
    (lambda x: apply(calculus.sum_to, x, shape=(1, 3)), SQUARE),
    (lambda x: apply(calculus.sum_like, x, np.ones(3)), M),
    (lambda x: apply(calculus.reshape_like, x, np.ones(6)), M),
    (lambda x: apply(calculus.broadcast_like, x, np.ones(M)), V),
    (lambda x: apply(manipulation.split, x, lengths=(2, 1), axis=1), M),
    (lambda x: apply(manipulation.split_like, x, np.ones(1), np.ones(2), axis=0), V),
]
UNKNOWN_LENGTHS = [
    lambda x: (xp.mean(some(x) ** 2), xp.var(some(x)), xp.sum(some(x)[:, None] * x[0])),
    lambda x: (xp.concat([some(x), x[0]])[1:], xp.max(some(x)), xp.cumulative_prod(some(x))),
]


def on_each(ctx, collective):
    def call(*parts):
        return collective([x.to_device(task) for x, task in zip(parts, ctx.tasks, strict=False)])

    return call


def collective_cases(ctx):
    for op in ("sum", "mean", "prod", "min", "max"):
        yield on_each(ctx, lambda parts, op=op: ctx.all_reduce(parts, op)[1:]), (2,), (2,), (2,)
        yield on_each(ctx, lambda parts, op=op: ctx.reduce_scatter(parts, op)), V, V
    for shapes in [((2,), (2,)), ((1,), V)]:
        yield on_each(ctx, ctx.all_gather), *shapes
        yield on_each(ctx, ctx.all_to_all), *shapes
    yield on_each(ctx, ctx.all_gather), (), ()
    yield lambda x: ctx.broadcast(x, ctx.tasks[1:]), V
    yield lambda x: ctx.broadcast(x.to_device(ctx.tasks[0]), ctx.tasks[1:]), V
    yield lambda a, b: ctx.all_reduce([a, b.to_device(ctx.tasks[0])], "prod"), V, V


def inputs(shapes, imaginary):
    random = np.random.default_rng(len(shapes))

    def numbers(shape):
        return random.uniform(0.2, 0.9, shape) * random.choice([-1, 1], shape)

    return [np.asarray(numbers(s) + 1j * numbers(s) if imaginary else numbers(s)) for s in shapes]


def gradient_of(f):
    def gradient(*xs):
        with rl.GradientTape() as tape:
            tape.watch(xs)
            loss = sum(xp.sum(xp.real(xp.sin(y / 4 + 1))) for y in nests.flatten(f(*xs)))
        return [g for g in tape.gradient(loss, xs) if g is not None]

    return gradient


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_every_gradient_in_the_table_is_right(ctx, monkeypatch, order):
    used, step_back = set(), backward._differentiate

    def noting(step, g, leads, pending):
        used.update((step.op.name, index) for index, lead in enumerate(leads) if lead)
        step_back(step, g, leads, pending)

    monkeypatch.setattr(backward, "_differentiate", noting)
    cases = [(case, False) for case in (*REAL, *EITHER, *collective_cases(ctx))]
    failures = []
    for number, ((f, *shapes), imaginary) in enumerate(cases + [(case, True) for case in EITHER]):
        try:
            rl.check_gradient(f if order == 1 else gradient_of(f), *inputs(shapes, imaginary))
        except Exception as error:
            where = getattr(f, "__code__", None) and f.__code__.co_firstlineno
            failures.append(f"case {number}, {f.__name__}:{where}: {error!r}")
    assert not failures, "\n".join(failures)

    variable = rl.Variable(2.0)
    with rl.GradientTape() as tape:
        square = variable * variable
    assert float(tape.gradient(square, variable)) == 4
    # A tape sees the op on whole arrays, and never the kernel that its shards run.
    for name, op in ((name, op) for name, op in OPS.items() if not name.startswith("sharded.")):
        rules = [0] if op.joint_gradient else [i for i, rule in enumerate(op.gradients) if rule]
        assert op.module or bool(rules) != (name in WITHOUT.split()), name
        assert op.module or {(name, index) for index in rules} <= used, name


@pytest.mark.parametrize("f", UNKNOWN_LENGTHS)
def test_gradients_through_lengths_that_depend_on_data(ctx, f):
    with ctx.device("/task:0"):
        assert rl.check_gradient(f, *inputs([M], False))
        assert rl.check_gradient(gradient_of(f), *inputs([M], False))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (xp.prod, [0.0, 2, 3], [6, 0, 0]),
        (xp.cumulative_prod, [2.0, 0, 3], [1, 8, 0]),
        (xp.max, [1.0, 3, 3], [0, 0.5, 0.5]),
        (lambda x: xp.maximum(x, 0), [-1.0, 0, 1], [0, 0.5, 1]),
        (lambda x: xp.clip(x, 0, 1), [-1.0, 0, 2], [0, 1, 0]),
        (la.vector_norm, [0.0, 0], [0, 0]),
        (xp.std, [1.0, 1], [0, 0]),
        (abs, [0.0], [0]),
    ],
)
def test_zeros_and_ties(f, x, expected):
    with rl.GradientTape() as tape:
        tape.watch(x := xp.asarray(x))
        y = f(x)
    assert tape.gradient(y, x).numpy().tolist() == expected


@pytest.mark.parametrize(
    ("f", "name"),
    [(xp.unique_values, "unique"), (lambda x: la.svd(x).Vh, "linalg.svd.*full_matrices=False")],
)
def test_an_op_with_no_gradient_names_itself(f, name):
    with rl.GradientTape() as tape:
        tape.watch(x := xp.asarray(*inputs([M], False)))
        y = f(x)
    with pytest.raises(NotImplementedError, match=name):
        tape.gradient(y, x)


def test_the_checker_catches_a_gradient_that_is_slightly_wrong(monkeypatch):
    wrong = [lambda xp, g, y, x: g * y * 1.001]
    monkeypatch.setitem(vars(elementwise.exp), "gradients", wrong)
    for shape in (V, (40, 40)):
        with pytest.raises(AssertionError, match="argument 0 is wrong"):
            rl.check_gradient(xp.exp, *inputs([shape], False))
    with pytest.raises(AssertionError):
        rl.check_gradient(rl.stop_gradient, 1.0)
    assert rl.check_gradient(lambda x: xp.sin(xp.astype(x, xp.float32)), np.float32([1, 2]))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
@pytest.mark.parametrize("scale", [1, 1e-3])
def test_the_checker_is_as_sharp_as_the_dtype_allows(dtype, scale):
    def square(factor):
        def forward(x):
            return xp.astype(x * x * scale, dtype), lambda g: factor * 2 * scale * x * g

        return rl.custom_gradient(forward)

    assert rl.check_gradient(square(1), np.array([1.0, 2, 3]))
    for factor in (0, -1, 1.5):
        with pytest.raises(AssertionError):
            rl.check_gradient(square(factor), np.array([1.0, 2, 3]))


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: xp.sum(x * x) + 1000, [0, 0.001]),
        (lambda x: x + 1e6, [0.001, 0.5]),
        (xp.log, [1e-6, 1]),
        (xp.sin, [1e4]),
        (lambda x: x**3, [0.0]),
        (lambda x: xp.astype(x, xp.float32) + 100, [0.01]),
    ],
)
def test_the_checker_allows_for_its_own_error(f, x):
    assert rl.check_gradient(f, np.array(x))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_precision_gradients_do_not_stall(half):
    x, rows = xp.ones(1, dtype=half), np.zeros(4096, int)
    uses = [lambda: x[rows], lambda: xp.take_along_axis(x, rows), lambda: [x * 1 for _ in rows]]
    for use in uses:
        with rl.GradientTape() as tape:
            tape.watch(x)
            y = use()
        gradient = tape.gradient(y, x)
        assert (gradient.dtype, float(gradient)) == (x.dtype, 4096)
    assert float(rl.Variable(x * 0).scatter_add(rows, 1)) == 4096
