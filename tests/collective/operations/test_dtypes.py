"""What is moved but never reduced: records, times, strings and objects."""

import numpy as np
import pytest

from ringleader.errors import InvalidArgumentError, MismatchError
from tests.harness.arrays import assert_same
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE

POINT = [("x", "f4"), ("y", "f4")]
MOVABLE = {
    "record": np.dtype([("id", "i8"), ("mass", "f4"), ("alive", "?")]),
    "nested": np.dtype([("at", POINT), ("about", [("name", "U3"), ("seen", "M8[s]")])]),
    "subarrays": np.dtype([("spin", "f8", (2, 3)), ("corners", POINT, 2), ("tag", "S3")]),
    "aligned": np.dtype([("flag", "u1"), ("value", "f8"), ("count", "i2")], align=True),
    "big-endian fields": np.dtype([("a", ">i4"), ("b", "<f8"), ("c", [("d", ">u2", 2)])]),
    "many fields": np.dtype([(f"the field numbered {n}", "i2") for n in range(40)]),
    **{
        code: np.dtype(code)
        for code in ["M8[ns]", "M8[D]", ">M8[s]", "m8[25us]", "S5", "U7", ">U2"]
    },
}


@pytest.fixture(scope="module", params=["shm", "tcp", pytest.param("grpc", marks=pytest.mark.slow)])
def ranks(request):
    with ranks_of(3, request.param) as ranks:
        yield ranks


@pytest.fixture(params=MOVABLE)
def dtype(request):
    return MOVABLE[request.param]


def leaves(array):
    if array.dtype.names is None:
        return [array]
    return [leaf for name in array.dtype.names for leaf in leaves(array[name])]


def sample(shape, dtype):
    rng, array = np.random.default_rng(0), np.zeros(shape, dtype)
    for leaf in leaves(array):
        if leaf.dtype.kind in "SU":
            words = ["", "a", "b\0c", "longest", "é☃" if leaf.dtype.kind == "U" else "xy"]
            leaf[...] = rng.choice(words, leaf.shape)
        else:
            leaf[...] = rng.integers(0, 2 if leaf.dtype.kind == "b" else 30_000, leaf.shape)
    return array


def assert_moved(actual, expected, gave_an_array=True):
    """A rank that gave no array may get its own byte order."""
    assert type(actual) is np.ndarray and actual.shape == expected.shape
    assert actual.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")
    assert actual.dtype == expected.dtype or not gave_an_array
    assert all(map(np.array_equal, leaves(actual), leaves(expected)))


@pytest.mark.parametrize("size", [0, 100, 50_000], ids=["empty", "small", "large"])
def test_every_moving_call_takes_them(ranks, dtype, size):
    rows = -(-size // dtype.itemsize)
    whole = sample((9 * rows, 2), dtype)
    parts, blocks = np.split(whole, 3), whole.reshape(3, 3, rows, 2)
    ragged = np.split(whole, [rows, rows])

    def check(g):
        x, only_root = parts[g.rank], whole if g.rank == 1 else None
        assert_moved(g.broadcast(only_root, 1), whole, g.rank == 1)
        assert_moved(g.scatter(only_root, 1), x, g.rank == 1)
        assert_moved(g.scatter(only_root, 1, counts=[*map(len, ragged)]), ragged[g.rank], False)
        assert_moved(g.all_gather(ragged[g.rank]), whole)
        assert_moved(g.all_gather(x, stack=True), whole.reshape(3, 3 * rows, 2))
        assert_moved(g.all_gather(x[:, 1]), whole[:, 1])
        assert_moved(g.all_to_all(x), blocks[:, g.rank].reshape(3 * rows, 2))
        if (gathered := g.gather(ragged[g.rank], 2)) is not None or g.rank == 2:
            assert_moved(gathered, whole)
        assert_moved(g.sendrecv(x, (g.rank + 1) % 3, (g.rank - 1) % 3), parts[g.rank - 1], False)

    ranks.results(check)


def test_they_fill_an_out(ranks, dtype):
    whole = sample(9, dtype)
    parts = np.split(whole, 3)

    def check(g):
        x, right, left = parts[g.rank], (g.rank + 1) % 3, (g.rank - 1) % 3
        for call, arguments, expected in [
            (g.broadcast, [None if g.rank else whole], whole),
            (g.scatter, [None if g.rank else whole], x),
            (g.all_gather, [x], whole),
            (g.all_to_all, [x], whole[g.rank :: 3]),
            (g.sendrecv, [x, right, left], parts[left]),
        ]:
            for step in (1, 2):
                out = np.zeros(step * len(expected), dtype)[::step]
                assert call(*arguments, out=out) is out
                assert_moved(out, expected)

    ranks.results(check)


def test_a_message_keeps_their_dtype(ranks, dtype):
    sender, receiver, _ = ranks.groups
    for x in (sample(shape, dtype).T for shape in [(), (0,), (4, 3)]):
        sender.send(x, 1)
        message, received = receiver.probe(), receiver.recv(0)
        assert (message.dtype, message.shape) == (received.dtype, x.shape)
        assert_moved(received, x, False)


def test_not_a_time_arrives(ranks):
    x = np.array(["NaT", "2024-02-29"], "M8[D]")
    for result in ranks.results(lambda g: g.broadcast(None if g.rank else x)):
        assert_same(result, x)


def test_reductions_refuse_them(ranks, dtype):
    def check(g):
        for call in (g.all_reduce, g.reduce, g.reduce_scatter, g.scan):
            for op in ("sum", "max", "or"):
                with pytest.raises(InvalidArgumentError):
                    call(sample(3, dtype), op)
        assert g.all_reduce(1) == 3

    ranks.results(check)


@pytest.mark.parametrize(
    "dtype", ["O", [("a", "i4"), ("b", "O")], [("a", [("b", "O", 2)])]], ids=str
)
def test_arrays_that_hold_objects_are_refused(ranks, dtype):
    x = np.zeros(3, dtype)

    def check(g):
        for call in (g.broadcast, g.all_gather, g.gather, g.scatter, g.all_to_all):
            with pytest.raises(InvalidArgumentError):
                call(x)
        with pytest.raises(InvalidArgumentError):
            g.send(x, 0)
        assert g.all_reduce(1) == 3

    ranks.results(check)


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (POINT, [("x", "f4"), ("z", "f4")]),
        (POINT, POINT[::-1]),
        ([("at", POINT)], [("at", [("x", "f4"), ("z", "f4")])]),
        (MOVABLE["many fields"], [*MOVABLE["many fields"].descr[:-1], ("another", "i2")]),
        (POINT, [("x", "f4"), ("y", "i4")]),
        ([("a", "f4", (2, 3))], [("a", "f4", (3, 2))]),
        ("M8[s]", "M8[ms]"),
        ("M8[s]", "m8[s]"),
        ("m8[s]", "i8"),
        ("S4", "U1"),
    ],
    ids=lambda dtype: str(dtype)[:30],
)
def test_dtypes_of_one_size_are_told_apart(ranks, usual, odd):
    def check(g):
        for call in (g.all_gather, g.gather, g.all_to_all):
            call(np.zeros(3, usual))
            with pytest.raises(MismatchError):
                call(np.zeros(3, odd if g.rank == 2 else usual))
        g.send(x := np.zeros(3, usual), (g.rank + 1) % 3)
        with pytest.raises(InvalidArgumentError):
            g.recv((g.rank - 1) % 3, out=np.zeros(3, odd))
        assert_moved(g.recv((g.rank - 1) % 3), x)

    ranks.results(check)


@pytest.mark.parametrize("root", [0, 2])
def test_objects_are_gathered_and_scattered(ranks, root):
    values = [None, {"é": [True, 1.5, 10**30, {}]}, b"\0" * 300_000]

    def check(g):
        gathered = values if g.rank == root else None
        assert g.gather_object(values[g.rank], root) == gathered
        assert g.scatter_object(gathered, root) == values[g.rank]
        assert g.gather_object(values[g.rank], root, async_op=True).result(PATIENCE) == gathered
        assert g.scatter_object(values, root, async_op=True).result(PATIENCE) == values[g.rank]

    ranks.results(check)


def test_gathered_and_scattered_objects_are_copies_and_may_hold_arrays(ranks):
    values = [{"rows": np.ones((rank, 2), "f4")} for rank in range(3)]
    scattered = ranks.results(lambda g: g.scatter_object(None if g.rank else tuple(values)))
    gathered, *_ = ranks.results(lambda g: g.gather_object(values[g.rank]))
    for copy, value in zip(scattered + gathered, values * 2, strict=True):
        assert copy is not value and copy["rows"] is not value["rows"]
        assert_same(copy["rows"], value["rows"])


@pytest.mark.parametrize(
    "call",
    [
        lambda g: g.scatter_object(None if g.rank else [1, 2]),
        lambda g: g.scatter_object(None if g.rank else [1, 2, 3, 4]),
        lambda g: g.scatter_object(None),
        lambda g: g.scatter_object(None if g.rank else [1, 2, object()]),
        lambda g: g.gather_object(object() if g.rank == 2 else 1),
    ],
    ids=["too few", "too many", "none", "cannot be scattered", "cannot be gathered"],
)
def test_bad_objects_on_one_rank_are_an_error_on_every_rank(ranks, call):
    assert all(isinstance(error, InvalidArgumentError) for error in ranks.errors(call))
    assert ranks.results(lambda g: g.scatter_object([4, 5, 6])) == [4, 5, 6]
