import operator
import pickle

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.core.arrays.dlpack import as_array
from tests.harness.arrays import assert_same, random_array
from tests.harness.dtypes import DTYPES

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


def test_a_write_reaches_no_earlier_result():
    tensor = alias = xp.asarray(M)
    before = xp.reshape(tensor, 4, copy=True)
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
        (lambda: xp.fft.irfft(xp.zeros(0, dtype=xp.complex64), n=50), ValueError),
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


def test_item_assignment_reaches_views_and_no_earlier_result():
    tensor = xp.asarray(M)
    row, same, pending = tensor[0], xp.asarray(tensor), tensor * 1
    tensor[0, :] = 0
    tensor[tensor > 3] -= 1
    check(tensor, np.float32([[0, 0], [3, 3]]))
    check(xp.stack([row, list(same)[1]]), np.float32([[0, 0], [3, 3]]))
    check(pending, M)
    with pytest.raises(TypeError, match="cannot hold"):
        xp.arange(2)[0] = 0.5


def test_a_shape_that_depends_on_data_waits_only_when_asked_for(ctx):
    large = xp.arange(100_000)
    odd = large[large % 2 == 1].to_device("/task:1") * 2
    assert odd.ndim == 1 and odd.dtype == xp.int64
    both = ctx.all_gather([odd, odd[:5].to_device("/task:2")])[1]
    assert (both.shape, len(odd), int(both[-1])) == ((50_005,), 50_000, 18)


def test_strings_are_stored_moved_indexed_and_gathered(ctx):
    words = xp.asarray(["één", "", "a\0b"])
    words[1] = "a much longer one"
    other = xp.asarray(np.array(["日本"] * 20_000, np.dtypes.StringDType()), device="/task:2")
    gathered = ctx.all_gather([words[::-1].to_device("/task:1"), other])[1]
    assert gathered[:4].numpy().tolist() == ["a\0b", "a much longer one", "één", "日本"]
    assert int(xp.count_nonzero(gathered == "日本")) == 20_000
    assert xp.take(xp.asarray([b"x", b"yz"]), [1, 1]).numpy().tolist() == [b"yz"] * 2
    for mistake in (
        lambda: words + words,
        lambda: xp.asarray(["a", 1]),
        lambda: xp.asarray(["ends in\0"]),
        lambda: xp.astype(words, "U1"),
        lambda: xp.concat([words, xp.ones(1)]),
        lambda: ctx.all_reduce([words]),
    ):
        with pytest.raises(rl.errors.InvalidArgumentError):
            mistake()


def test_a_pickle_holds_just_the_elements():
    t = xp.asarray(M)
    for original in (t, t.T[0], t[t > 1], xp.astype(t, xp.bfloat16), rl.Variable(t)):
        restored = pickle.loads(pickle.dumps(original))
        assert type(restored) is type(original) and restored.device is t.device
        restored *= 2
        assert_same(restored.numpy(), (original * 2).numpy())


def test_dlpack_carries_every_dtype_and_layout():
    for dtype in DTYPES:
        if dtype.char not in "gG":
            array = random_array(0, (4, 3), dtype)
            assert_same(as_array(xp.asarray(array).T), array.T)
            check(xp.from_dlpack(array[::-2, 1:]) * True, array[::-2, 1:] * True)
    with pytest.raises(BufferError):
        np.from_dlpack(xp.asarray(["text"]))


def test_dlpack_shares_only_local_memory():
    source = np.arange(6.0)
    if "worker" in xp.ones(1).device:
        with pytest.raises(BufferError):
            np.from_dlpack(xp.asarray(source), copy=False)
        with pytest.raises(BufferError):
            xp.from_dlpack(source, copy=False)
        return
    shared, copied = xp.from_dlpack(source[::2]), xp.from_dlpack(source, copy=True)
    earlier = xp.reshape(shared, (3, 1), copy=True)
    source[0] = 9
    assert [float(x[0]) for x in (shared, copied, earlier)] == [9, 0, 0]
    assert np.shares_memory(np.from_dlpack(shared), source)
    assert np.shares_memory(np.from_dlpack(copied), np.from_dlpack(copied))
    assert not np.from_dlpack(copied).flags.writeable


def test_integers_in_a_list_beside_tensors_are_not_rounded():
    large = 2**64 - 59
    assert xp.asarray([xp.asarray(large), 3]).numpy().tolist() == [large, 3]
    for items in ([xp.asarray(1), large], [xp.asarray(large), -1], [xp.ones(()), 2**53 + 1]):
        with pytest.raises(rl.errors.InvalidArgumentError):
            xp.asarray(items)
