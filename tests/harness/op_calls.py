"""Calls of every op in the table, for comparing one device's kernels with another's.

Each function here gets `x`, which makes arrays of one dtype, and yields calls of the ops that it
names. It need not mind which dtypes an op takes: a call that the op's rule refuses is left out.
"""

import itertools
import math

import numpy as np

from ringleader.core.dtypes import accumulator, is_inexact, is_string
from ringleader.core.ops.indexing import ALL, ELLIPSIS, TENSOR, numpy_index

CALLS = {}
F32 = np.dtype(np.float32)
SOME_DTYPES = [*map(np.dtype, ["?", "u1", "i4", "u8", "i8", "f2", "f8", "c8"])]


class Arrays:
    """Makes arrays of a dtype. With `is_main`, calls that no dtype should affect are made too."""

    def __init__(self, dtype, is_main):
        self.dtype, self.is_main, self._random = dtype, is_main, np.random.default_rng(0)

    def __call__(self, *shape, dtype=None):
        """Small numbers, with ties, whose sums are exact in any order."""
        dtype = np.dtype(dtype or self.dtype)
        real, imag = self._random.integers(-3 * (dtype.kind != "u"), 4, (2, *shape))
        values = real + 1j * imag if dtype.kind == "c" else real
        return np.asarray(values / 2 if is_inexact(dtype) else values).astype(dtype)

    def special(self):
        """Extremes. None is subnormal, since a GPU takes those for zero."""
        if is_string(self.dtype) or self.dtype.kind == "b":
            return np.array([1, 0, 0, 1], self.dtype)
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            numbers = [limits.min, -7, -1, 0, 1, 2, 7, limits.bits - 1, limits.bits, limits.max]
            return np.array([n for n in numbers if n >= limits.min], self.dtype)
        numbers = [2, np.nan, -np.inf, -2.5, -1, -0.0, 0, -np.nan, 0.1, 0.5, 1, 60000, np.inf]
        if self.dtype.kind == "c":
            parts = [0, -1.5, 2, np.inf, np.nan]
            numbers = [complex(*pair) for pair in itertools.product(parts, parts)]
        return np.array(numbers).astype(self.dtype)


def call(*inputs, **attributes):
    return [np.asarray(x) for x in inputs], attributes


def calls_of(names):
    return lambda function: CALLS.update(dict.fromkeys(names.split(), function))


@calls_of("""
    negative positive reciprocal square sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos
    atan sinh cosh tanh asinh acosh atanh abs sign real imag conj ceil floor trunc round isfinite
    isinf isnan signbit logical_not bitwise_invert identity stop_gradient nonzero variable
""")
def _(x):
    yield call(x.special())
    if x.is_main:
        yield from map(call, [x(), x(2, 0), x(2, 3).T])


@calls_of("""
    add subtract multiply divide floor_divide remainder pow hypot logaddexp atan2 copysign nextafter
    set_real set_imag maximum minimum clip_below clip_above equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
    bitwise_left_shift bitwise_right_shift replace
""")
def _(x):
    special = x.special()
    yield call(special[:, None], special)
    if x.dtype.kind in "iu":
        yield call(special[:, None], special[special != 0])
        yield call(special[:, None], special[special > 0])
    if x.is_main:
        yield from (call(x(), x()), call(x(2, 0), x(2, 1)), call(special, x()))
        yield from (call(special, np.ones((), dtype)) for dtype in SOME_DTYPES)


@calls_of("where")
def _(x):
    yield call(x(3, dtype=bool), x(2, 1), x(3))
    yield call(x.special(), x(), x(dtype=F32))


@calls_of("astype")
def _(x):
    sizes = abs(x(7, dtype=F32)).astype(x.dtype)
    yield call(x(7), dtype=np.dtype("i1"))
    yield call(np.float32([-1, 300]), dtype=np.dtype("u1"))
    yield from (call(sizes, dtype=dtype) for dtype in [*SOME_DTYPES, F32, np.dtype("g")])
    yield from (call(abs(x(7, dtype=dtype)), dtype=x.dtype) for dtype in ["?", "i1", "f2", "f8"])
    yield from (call(x.special(), dtype=np.dtype(code)) for code in "?fD")


@calls_of("full")
def _(x):
    yield from (call(x(), shape=shape) for shape in [(2, 3), (), (0,)])


@calls_of("arange")
def _(x):
    yield call(start=1, step=2, count=5, dtype=x.dtype)
    yield call(start=0.5, step=0.1, count=9, dtype=x.dtype, rows=(2, 7))
    yield call(start=0, step=1, count=0, dtype=x.dtype)


@calls_of("linspace")
def _(x):
    for num, endpoint in [(5, True), (4, False), (1, True), (0, True)][: 4 if x.is_main else 1]:
        yield call(1.0, 9.5, num=num, endpoint=endpoint, dtype=x.dtype)
    yield call(1j, 2 + 0j, num=3, endpoint=True, dtype=x.dtype)
    yield call(2.0, 2.0, num=5, endpoint=True, dtype=x.dtype, rows=(1, 3))


@calls_of("eye")
def _(x):
    yield from (call(shape=(3, 4), k=k, dtype=x.dtype) for k in (1, -2, 1 << 40))
    yield call(shape=(3, 2), k=0, dtype=x.dtype, rows=(1, 1))


@calls_of("constant")
def _(x):
    yield call(value=x(2))


@calls_of("custom_gradient whole_op")
def _(x):
    yield call(x(2), x(3), x(), results=2)


@calls_of("reshape")
def _(x):
    yield from (call(x(2, 3).T, shape=(-1, 2)), call(x(1), shape=()), call(x(0), shape=(2, 0)))


@calls_of("broadcast_to")
def _(x):
    yield from (call(x(2, 1), shape=(3, 2, 2)), call(x(), shape=()), call(x(1), shape=(0,)))


@calls_of("expand_dims squeeze")
def _(x):
    yield from (call(x(1, 2, 1), axis=(0, -1)), call(x(), axis=()))


@calls_of("permute_dims")
def _(x):
    yield from (call(x(2, 3, 4), axes=(-1, 0, 1)), call(x(), axes=()))


@calls_of("concat stack")
def _(x):
    yield from (call(x(2, 3), x(3, 2).T, axis=-1), call(x(0), x(0), axis=0))
    yield from (call(x(2), x(2, dtype="i2"), axis=0), call(x(), x(), axis=0))
    yield call(*[x(1, 2)] * 12, axis=0)


@calls_of("bucket")
def _(x):
    yield call(x(2, 3).T, x(), x(0))


@calls_of("unbucket")
def _(x):
    yield call(x(7), shapes=((2, 3), (), (0,)))


@calls_of("split")
def _(x):
    yield from (call(x(2, 5), lengths=(2, 0, 3), axis=-1), call(x(2), lengths=(2,), axis=0))


@calls_of("split_like")
def _(x):
    yield call(x(3), x(1), x(2), axis=0)


@calls_of("unstack")
def _(x):
    yield from (call(x(2, 3), axis=-1, count=3), call(x(2), axis=0, count=2))


@calls_of("roll")
def _(x):
    yield call(x(2, 3), shift=(4,), axis=None)
    yield call(x(2, 3), shift=(1, -4, 2), axis=(0, 1, -1))
    if x.is_main:
        yield from (call(x(2, 0), shift=(1,), axis=(1,)), call(x(), shift=(1,), axis=None))
        yield from (call(x(0), shift=(1,), axis=None), call(x(2), shift=(), axis=()))


@calls_of("repeat")
def _(x):
    for counts in [[2, 0, 1], 2, [0], [0, 0, 0], [1, -1, 1], -1][: 6 if x.is_main else 2]:
        yield call(x(2, 3), counts, axis=-1, length=None)
    yield call(x(0), np.zeros(0, "u8"), axis=0, length=None)


@calls_of("tile")
def _(x):
    yield from (call(x(2, 3), repetitions=each) for each in [(2, 1, 2), (), (0,)])
    yield call(x(), repetitions=(2,))


@calls_of("tril triu")
def _(x):
    yield from (call(x(2, 3, 4), k=k) for k in (-1, 1 << 40))
    yield from (call(np.stack([x.special()] * 2), k=1), call(x(0, 2), k=0))


@calls_of("linalg.diagonal")
def _(x):
    yield from (call(x(2, 3, 4), offset=offset) for offset in (1, -1, 1 << 40))


@calls_of("sum_to")
def _(x):
    yield from (call(x(4, 2, 3), shape=shape) for shape in [(2, 1), (), (4, 2, 3)])
    yield from (call(x(3), shape=(1, 3)), call(x(0, 2), shape=(2,)))


@calls_of("sum_like reshape_like broadcast_like")
def _(x):
    yield from (call(x(2, 3), x(3)), call(x(2, 3), x(6)), call(x(3), x(2, 3)))


@calls_of("count")
def _(x):
    yield call(x(2, 3), axes=(1,), dtype=accumulator(x.dtype))


def _reductions(x, **attributes):
    yield call(x(2, 3, 2), axis=(1,), keepdims=False, **attributes)
    if x.dtype.kind != "c":
        yield call(np.stack([x.special()] * 2), axis=(-1,), keepdims=True, **attributes)
    if x.is_main:
        yield call(x(3, 2).T, axis=None, keepdims=True, **attributes)
        yield call(x(), axis=None, keepdims=False, **attributes)
        yield from (call(x(2, 0), axis=(i,), keepdims=False, **attributes) for i in (0, 1))


@calls_of("argmax argmin")
def _(x):
    yield from _reductions(x)
    yield call(np.tile(x.special(), 50), axis=None, keepdims=False)
    # Long enough for CUB, and transposed.
    one = np.arange(600).reshape(20, 30) == 7
    yield from (call(y.astype(x.dtype).T, axis=None, keepdims=False) for y in (one, ~one))


@calls_of("max min all any count_nonzero mean")
def _(x):
    yield from _reductions(x)
    if x.is_main:
        yield from (call(x(2, 3, 2), axis=axes, keepdims=False) for axes in [(), (0, -1)])


@calls_of("sum prod")
def _(x):
    yield from _reductions(x, dtype=None)
    yield call(np.ones(4096, x.dtype), axis=None, keepdims=False, dtype=None)
    if x.is_main:
        yield from (call(abs(x(4)), axis=(), keepdims=False, dtype=d) for d in SOME_DTYPES)


@calls_of("var std")
def _(x):
    yield from _reductions(x, correction=0)
    yield call(x(2), axis=None, keepdims=False, correction=2)


@calls_of("linalg.vector_norm")
def _(x):
    for order in [2, math.inf, -math.inf, 0, 1, -1.5][: 6 if x.is_main else 2]:
        yield from _reductions(x, ord=order)


@calls_of("cumulative_sum cumulative_prod")
def _(x):
    yield call(x(2, 5), axis=-1, include_initial=False, dtype=None)
    yield call(x(3, 2), axis=0, include_initial=True, dtype=None)
    if x.is_main:
        yield call(x.special(), axis=0, include_initial=True, dtype=None)
        yield from (call(x(0, 2), axis=i, include_initial=True, dtype=None) for i in (0, 1))
        yield from (call(abs(x(4)), axis=0, include_initial=False, dtype=d) for d in SOME_DTYPES)


@calls_of("sort argsort")
def _(x):
    for descending in (False, True):
        yield call(x.special(), axis=0, descending=descending, stable=True)
    yield call(x(20, 2), axis=0, descending=True, stable=True)
    yield from (call(x(2, 0), axis=axis, descending=False, stable=False) for axis in (0, 1))


@calls_of("searchsorted")
def _(x):
    ordered = x.special()[np.argsort(x.special().astype(complex))]
    yield from (call(ordered, x.special(), side=side) for side in ("left", "right"))
    if x.is_main:
        yield from (call(x(0), x(2, 2), side="left"), call(ordered, x(), side="left"))
        yield call([2**24, 2**24 + 1], np.asarray(2**24, x.dtype), side="right")


@calls_of("isin")
def _(x):
    yield from (call(x(2, 3), x(2), invert=True), call(x.special(), x.special()[1:], invert=False))
    if x.is_main:
        yield from (call(x(), x(0), invert=False), call(x(0), x(), invert=False))


@calls_of("unique")
def _(x):
    for values in [x(3, 4), x(), x(0)][: 3 if x.is_main else 1]:
        yield from (call(values, first=each, inverse=each, counts=each) for each in (True, False))


@calls_of("unless_all_nan")
def _(x):
    yield from (call(x(2), [False, flag]) for flag in (False, True))


def _keys(x):
    """Keys for shape (3, 4, 2), each with its index tensors."""
    rows, mask = np.array([[2, -1, 0], [0, 0, 2]]), x(3, 4, dtype=bool)
    yield (TENSOR,), rows
    yield ((1, None, (None, None, -2)),)
    yield (TENSOR,), mask
    if not x.is_main:
        return
    yield ((),)
    yield ((0, -1, 1),)
    yield (((-(1 << 62), 1 << 62, 1 << 62), (3, 1, None)),)
    yield (ELLIPSIS, TENSOR), np.array([1, 1, -2], "i1")
    yield (None, ALL, TENSOR, TENSOR), rows, np.array([1, 0, 1], "u8")
    yield (TENSOR, ALL, TENSOR), rows, np.array(1)
    yield (1, ALL, TENSOR), np.array([1, 1, 0])
    yield (ALL, 1, TENSOR), np.array([1, 1, 0])
    yield (ALL, TENSOR, ELLIPSIS, 0), rows
    yield (ALL, TENSOR, TENSOR), np.array([True, False, True, False]), np.array([[0], [0]])
    yield (TENSOR,), x(3, 4, 2, dtype=bool)
    yield (TENSOR,), np.zeros(3, bool)
    yield (TENSOR,), np.tile([0, 1, 0], 23)
    yield from (((ALL, TENSOR), np.array(flag)) for flag in (True, False))
    yield from (((TENSOR,), np.array(index, int)) for index in ([], 2, [0, 3], [-4], 3))
    yield (TENSOR, TENSOR), np.array([], int), np.array([9])
    yield (TENSOR, TENSOR), np.ones(3, bool), np.array([0, 1])


@calls_of("getitem last_writes")
def _(x):
    yield from (call(x(3, 4, 2), *indices, key=key) for key, *indices in _keys(x))
    yield from (call(x(), key=()), call(x(0, 2), [0], key=(TENSOR,)))


@calls_of("setitem index_add")
def _(x):
    for key, *indices in _keys(x):
        try:
            shape = np.empty((3, 4, 2))[numpy_index(key, indices)].shape
        except IndexError:
            shape = ()
        yield call(x(3, 4, 2), x(*shape), *indices, key=key)
        if x.is_main:
            yield call(x(3, 4, 2), x(dtype="i1"), *indices, key=key)
    yield call(x(3), x(2), [True, True, True], key=(TENSOR,))
    if x.is_main:
        yield call(x(2, 3), x(1, 3), key=(0,))
        yield from (call(x(2), x(1, 2), index, key=(TENSOR,)) for index in ([1, 0], [True, True]))


@calls_of("take_along_axis")
def _(x):
    yield call(x(2, 3), [[2, -3], [1, 1]], axis=-1)
    if x.is_main:
        yield from (call(x(1, 3), [[0], [i]], axis=1) for i in (2, 3))
        yield call(x(2, 3), np.zeros((0, 1), "u1"), axis=0)


@calls_of("add_along_axis")
def _(x):
    yield from (call(x(2, 3), x(2, 2), [[2, -3], [1, i]], axis=-1) for i in (1, 3))


@calls_of("matmul")
def _(x):
    yield from (call(x(3, 2).T, x(3, 4)), call(x(2, 1, 2, 3), x(2, 3, 2)))
    yield call(np.ones(4096, x.dtype), np.ones(4096, x.dtype))
    if x.is_main:
        shapes = [(3,), (2, 3, 3), (0, 3, 3)]
        yield from (call(x(*a), x(*b)) for a, b in itertools.product(shapes, shapes))
        yield call(x(2, 0), x(0, 3))
        yield from (call(x(2, 3), x(3, dtype=dtype)) for dtype in SOME_DTYPES)


@calls_of("vecdot linalg.cross")
def _(x):
    yield from (call(x(2, 3), x(3)), call(x(3), x(3, dtype="i2")), call(x(2, 0), x(0)))


@calls_of("fft.fft fft.ifft fft.rfft fft.irfft")
def _(x):
    yield call(x(2, 5), n=None, axis=-1, norm="backward")
    if x.is_main or x.dtype.kind == "c":
        yield from (call(x(4, 2), n=n, axis=0, norm="ortho") for n in (1, 3, 4, 9))
        yield from (call(x(0, 2), n=2, axis=axis, norm="forward") for axis in (0, 1))


@calls_of("""
    linalg.inv linalg.det linalg.slogdet linalg.cholesky linalg.eigh linalg.eigvalsh linalg.eig
    linalg.svdvals
""")
def _(x):
    yield from (call(np.eye(2, dtype=x.dtype)), call(np.zeros((2, 2), x.dtype)))


@calls_of("linalg.solve")
def _(x):
    yield call(np.eye(2, dtype=x.dtype), x(2, 1))


@calls_of("linalg.pinv")
def _(x):
    yield call(x(2, 3), 1e-3)


@calls_of("linalg.svd")
def _(x):
    yield call(x(2, 3), full_matrices=False)


@calls_of("linalg.qr")
def _(x):
    yield call(x(2, 3), mode="reduced")


@calls_of("bincount")
def _(x):
    yield from (call(x(5), minlength=2), call([0, 2, 0], x(3), minlength=0))


@calls_of("histogram")
def _(x):
    yield call(x(9), [-1.0, 0, 2])


@calls_of("bin_edges")
def _(x):
    yield call(x(9), bins=3)


@calls_of("ragged.row_splits")
def _(x):
    yield from (call(splits, x(3)) for splits in ([0, 0, 3], [0, 4, 3], [0, 2]))


@calls_of("ragged.row_sums")
def _(x):
    yield call(x(3, 2), [0, 0, 3])


@calls_of("random.uniform random.normal random.permutation")
def _(x):
    yield call([7], shape=(5,), dtype=x.dtype)


@calls_of("random.integers")
def _(x):
    yield call([7], shape=(5,), dtype=x.dtype, low=0, high=9)


@calls_of("variable.read variable.fetch")
def _(x):
    yield call(x(2))


@calls_of("variable.assign variable.assign_add variable.assign_sub")
def _(x):
    yield from (call(x(2, 3), x(2, 3)), call(x(2, 3), x(3, dtype="u8")), call(x(), x(dtype="f8")))


@calls_of("variable.scatter_add")
def _(x):
    yield from (call(x(3, 2), [0, -1, index], x(3, 2)) for index in (0, 3))


@calls_of("variable.apply")
def _(x):
    for op in ("replace", "floor_divide", "pow"):
        yield call(x(2, 3), x(3), key=(1,), op=op, options=())
    yield call(x(2, 3), x(), key=(1, 2), op="multiply", options=())
    for index in (0, 3):
        yield call(x(2, 3), x(2), [0, index], key=(1,), op="setitem", options=(("key", (TENSOR,)),))
