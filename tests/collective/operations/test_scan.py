"""Scans, and the bitwise ops in every reduction."""

import functools

import numpy as np
import pytest

from ringleader.errors import InvalidArgumentError, MismatchError
from tests.harness.arrays import assert_same, folded, ops_for, random_array
from tests.harness.cases import LAYOUTS
from tests.harness.dtypes import BFLOAT16, DTYPES
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE

BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
GROUPS = [(1, "shm"), (4, "shm"), (3, "tcp"), pytest.param((3, "grpc"), marks=pytest.mark.slow)]
SMALL, LARGE = 40, 150_000  # Bytes, about.


@pytest.fixture(scope="module", params=GROUPS, ids=str)
def ranks(request):
    with ranks_of(*request.param) as ranks:
        yield ranks


def every_op(dtype):
    return [*ops_for(dtype), *(BITWISE if dtype.kind in "biu" else ())]


def fold(arrays, op):
    return (
        np.asarray(functools.reduce(BITWISE[op], arrays)) if op in BITWISE else folded(arrays, op)
    )


def identity(op, like):
    if like.dtype.kind == "b":
        least, most = False, True
    elif like.dtype.kind in "iu":
        least, most = np.iinfo(like.dtype).min, np.iinfo(like.dtype).max
    else:
        # NumPy orders complex numbers by their real parts, and then by their imaginary ones.
        most = complex(np.inf, np.inf) if like.dtype.kind == "c" else np.inf
        least = -most
    if op == "and":
        return np.asarray(~np.zeros_like(like))
    return np.full_like(like, {"prod": 1, "min": most, "max": least}.get(op, 0))


def inputs(size, shape, dtype):
    return [random_array(rank, shape, dtype) for rank in range(size)]


def assert_same_bits(actual, expected):
    """Long doubles have bytes of padding, so only their values count."""
    assert (type(actual), actual.dtype, actual.shape) == (
        np.ndarray,
        expected.dtype,
        expected.shape,
    )
    if expected.dtype.char in "gG":
        assert np.array_equal(actual, expected)
    else:
        assert np.array_equal(*(np.frombuffer(a.tobytes(), "u1") for a in (actual, expected)))


def check_scans(ranks, arrays, op):
    folds = [fold(arrays[: rank + 1], op) for rank in range(ranks.size)]
    for result, expected in zip(
        ranks.results(lambda g: g.scan(arrays[g.rank], op)), folds, strict=True
    ):
        assert_same_bits(result, expected)
    if op != "mean":
        first, *rest = ranks.results(lambda g: g.scan(arrays[g.rank], op, exclusive=True))
        assert_same(first, identity(op, arrays[0]))
        for result, expected in zip(rest, folds[:-1], strict=True):
            assert_same_bits(result, expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_scan_is_the_left_fold_bit_for_bit(ranks, dtype):
    for size in (SMALL, LARGE):
        arrays = inputs(ranks.size, size // dtype.itemsize + 1, dtype)
        for op in every_op(dtype):
            check_scans(ranks, arrays, op)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3, 5), (600_001,)], ids=str)
@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_a_scan_keeps_any_shape(ranks, shape, dtype):
    check_scans(ranks, inputs(ranks.size, shape, dtype), "sum")


def test_a_scan_takes_any_layout_and_leaves_it_alone(ranks):
    arrays = inputs(ranks.size, (5, 3), "f4")

    def check(g):
        for layout in LAYOUTS.values():
            x = layout(arrays[g.rank].copy())
            result = g.scan(x, async_op=True).result(PATIENCE)
            assert_same(result, folded(arrays[: g.rank + 1]).astype(x.dtype))
            assert (x == arrays[g.rank]).all() and not np.shares_memory(result, x)

    ranks.results(check)


def test_an_exclusive_scan_of_lengths_gives_offsets(ranks):
    offsets = ranks.results(lambda g: int(g.scan(g.rank + 1, exclusive=True)))
    assert offsets == [0, 1, 3, 6][: ranks.size]


@pytest.mark.parametrize("length", [1, LARGE])
@pytest.mark.parametrize(("dtype", "big"), [(np.dtype("f2"), 2048), (BFLOAT16, 256)], ids=str)
def test_halves_are_rounded_once(ranks, dtype, big, length):
    """Adding 1 to `big` changes nothing in these dtypes, but adding 2 does."""
    results = ranks.results(lambda g: g.scan(np.full(length, 1 if g.rank else big, dtype)))
    for result, more in zip(results, [0, 0, 2, 4], strict=False):
        assert_same(result, np.full(length, big + more, dtype))


@pytest.mark.parametrize("op", ["min", "max"])
def test_a_nan_reaches_only_the_later_ranks(ranks, op):
    results = ranks.results(lambda g: g.scan(np.where(np.arange(4) == g.rank, np.nan, 1), op))
    for rank, result in enumerate(results):
        assert_same(result, np.where(np.arange(4) <= rank, np.nan, 1))


def test_an_ordered_scan_of_many_ranks_is_the_left_fold():
    with ranks_of(9, ordered=True) as ranks:
        for length, dtype in [(7, "f4"), (7, "f2"), (40_000, "f4")]:
            check_scans(ranks, inputs(9, length, dtype), "sum")


@pytest.mark.parametrize("dtype", [each for each in DTYPES if each.kind in "biu"], ids=str)
def test_the_bitwise_ops_work_in_every_reduction(ranks, dtype):
    cases = [
        (op, inputs(ranks.size, size // dtype.itemsize, dtype))
        for op in BITWISE
        for size in (SMALL, LARGE)
    ]

    def check(g):
        for op, arrays in cases:
            x, expected = arrays[g.rank], fold(arrays, op)
            assert_same_bits(g.all_reduce(x, op), expected)
            assert_same_bits(g.reduce_scatter(x, op), np.array_split(expected, g.size)[g.rank])
            total = g.reduce(x, op)
            assert total is None if g.rank else np.array_equal(total, expected)

    ranks.results(check)


def test_the_bitwise_ops_take_python_numbers_and_dicts(ranks):
    def check(g):
        assert g.all_reduce(1 << g.rank, "or") == 2**g.size - 1
        assert g.all_reduce(True, "xor") == g.size % 2
        result = g.all_reduce({"mask": ~(1 << g.rank), "all": True}, "and")
        assert result == {"mask": -(2**g.size), "all": True}

    ranks.results(check)


def test_an_op_that_has_no_meaning_is_refused_and_breaks_nothing(ranks):
    def check(g):
        for call in (g.all_reduce, g.reduce, g.reduce_scatter, g.scan):
            for op, dtype in [("and", "f4"), ("or", "f8"), ("xor", "c8"), ("or", BFLOAT16)]:
                with pytest.raises(InvalidArgumentError):
                    call(np.ones(4, dtype), op)
        for x, op, exclusive in [(1.0, "mean", True), (1, "mean", False), (1, "nand", False)]:
            with pytest.raises(InvalidArgumentError):
                g.scan(x, op, exclusive=exclusive)
        assert g.scan(1) == g.rank + 1

    ranks.results(check)


@pytest.mark.parametrize(
    "odd",
    [
        lambda g: g.scan([1, 2], exclusive=True),
        lambda g: g.scan([1, 2], "xor"),
        lambda g: g.scan([1, 2, 3]),
        lambda g: g.scan([1.0, 2.0]),
        lambda g: g.all_reduce([1, 2]),
    ],
    ids=["exclusive", "op", "shape", "dtype", "call"],
)
def test_a_scan_that_differs_on_the_last_rank_fails_on_the_first_too(ranks, odd):
    if ranks.size > 1:
        errors = ranks.errors(lambda g: odd(g) if g.rank == g.size - 1 else g.scan([1, 2]))
        assert all(isinstance(error, MismatchError) for error in errors)
    assert ranks.results(lambda g: g.scan(1)) == [1, 2, 3, 4][: ranks.size]
