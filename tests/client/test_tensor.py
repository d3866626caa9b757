import operator

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.arrays import DTYPES, assert_same, random_array

M = np.array([[1, 2], [3, 4]], np.float32)
OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt le gt ge".split()  # noqa: SIM905
CALLS = [
    lambda ns: ns.zeros((2, 0)),
    lambda ns: ns.ones(3, dtype=ns.int8),
    lambda ns: ns.full((2,), 7),
    lambda ns: ns.full((), True),
    lambda ns: ns.ones_like(ns.asarray(M)),
    lambda ns: ns.arange(5),
    lambda ns: ns.arange(1, 2, 0.25, dtype=ns.float32),
    lambda ns: ns.linspace(0, 1, 5, endpoint=False),
    lambda ns: ns.linspace(0, 1j, 3),
    lambda ns: ns.eye(2, 3, k=1),
    lambda ns: ns.asarray([[1, 2]], dtype=ns.uint8),
    lambda ns: ns.asarray(M.T[::-1]),
    lambda ns: ns.astype(ns.asarray(M), ns.int16),
    lambda ns: ns.reshape(ns.arange(6), (-1, 2)),
    lambda ns: ns.sum(ns.ones((2, 3), dtype=ns.int8), axis=-1, keepdims=True),
    lambda ns: ns.matmul(ns.asarray(M), ns.ones(2)),
    lambda ns: ns.linalg.inv(ns.asarray(M)),
    lambda ns: ns.maximum(ns.sqrt(abs(-ns.asarray(M))), 1.5),
]


@pytest.fixture(params=["/job:worker/task:0", "/job:localhost"], autouse=True)
def scope(ctx, request):
    with ctx.device(request.param):
        yield


def check(tensor, expected):
    assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
    assert_same(tensor.numpy(), np.asarray(expected))


def test_functions_give_numpys_answers():
    for call in CALLS:
        check(call(xp), call(np))


def test_operators_give_numpys_answers():
    m = xp.asarray(M)
    for function in (getattr(operator, name) for name in OPERATORS):
        for other in (2, 2.5, np.float64(3), M[0]):
            check(function(m, other), function(M, other))
            check(function(other, m), function(other, M))
    check(M @ m @ m, M @ M @ M)


def test_every_dtype_goes_there_and_back():
    for dtype in DTYPES:
        for shape in [(), (0, 2), (70_000,)]:
            array = random_array(0, shape, dtype)
            check(xp.asarray(array), array)
    check(xp.asarray(M.astype(">f4")), M)


def test_half_precision_sums_do_not_stall():
    total = xp.sum(xp.ones(1000, dtype=xp.bfloat16)) * 1.0
    assert (total.dtype, float(total)) == (xp.bfloat16, 1000)


def test_negative_zero_is_not_taken_for_zero():
    one = xp.ones(())
    assert [float(one / zero) for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_tensors_are_values():
    tensor = alias = xp.asarray(M)
    before = xp.reshape(tensor, 4)
    tensor.numpy()[:] = 0
    tensor += 1
    check(alias, M + 1)
    check(before, M.reshape(4))
    with pytest.raises(TypeError, match="in place"):
        tensor += np.float64(1)


@pytest.mark.parametrize(
    ("call", "builtin"),
    [
        (lambda: xp.asarray([object()]), TypeError),
        (lambda: xp.asarray([[1], [2, 3]]), ValueError),
        (lambda: xp.zeros(-1), ValueError),
        (lambda: xp.zeros(1.5), TypeError),
        (lambda: xp.zeros(2**70), ValueError),
        (lambda: xp.zeros(1, dtype="nope"), TypeError),
        (lambda: xp.arange(0, 1, 0), ValueError),
        (lambda: xp.ones(2) + xp.ones(3), ValueError),
        (lambda: xp.ones(2, dtype=xp.int8) + 1000, ValueError),
        (lambda: -xp.ones(2, dtype=xp.bool), TypeError),
        (lambda: xp.sum(xp.ones(2), axis=1), IndexError),
        (lambda: xp.reshape(xp.ones(5), (2, -1)), ValueError),
        (lambda: bool(xp.ones(2)), ValueError),
    ],
)
def test_a_mistake_is_ours_and_the_expected_builtin(call, builtin):
    with pytest.raises(builtin) as raised:
        call()
    assert isinstance(raised.value, rl.errors.InvalidArgumentError)


def test_running_out_of_memory_is_an_error_like_any_other(ctx):
    with pytest.raises(rl.errors.ResourceExhaustedError):
        xp.ones(2**55)
        ctx.wait()
    assert int(xp.asarray(3)) == 3
