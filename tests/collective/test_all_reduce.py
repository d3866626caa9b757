import numpy as np
import pytest

import ringleader as rl
from tests.harness.arrays import BFLOAT16, DTYPES, assert_same, folded, ops_for, random_array
from tests.harness.groups import TRANSPORTS, ranks_of

GROUPS = [(1, "shm"), (2, "shm"), (2, "tcp"), *((3, name) for name in TRANSPORTS), (5, "shm")]


@pytest.fixture(scope="module", params=GROUPS, ids=str)
def ranks(request):
    size, transport = request.param
    with ranks_of(size, transport) as ranks:
        assert {group.transport for group in ranks.groups} == {transport}
        yield ranks


def check(ranks, arrays, op="sum"):
    before = [array.copy() for array in arrays]
    # Twice, because a repeated call takes a shorter path.
    for _ in range(2):
        for result in ranks.results(lambda g: g.all_reduce(arrays[g.rank], op)):
            assert_same(result, folded(before, op))
    for array, original in zip(arrays, before, strict=True):
        assert_same(array, original)


def test_ranks_follow_task_order(ranks):
    for rank, g in enumerate(ranks.groups):
        assert (g.rank, g.size, g.local_rank, g.local_size) == (rank, ranks.size) * 2
        assert g.tasks[rank] == f"/job:worker/replica:0/task:{rank}"
    assert ranks.groups[-1].leader in ranks.groups[0].tasks


def test_every_dtype_and_reduction(ranks):
    for dtype in DTYPES:
        for op in ops_for(dtype):
            check(ranks, [random_array(rank, (3, 5), dtype) for rank in range(ranks.size)], op)


@pytest.mark.parametrize(
    "shape", [(), (0,), (1, 0, 2), (2,), (2049,), (65_537,), (700_001,)], ids=str
)
def test_every_size(ranks, shape):
    for dtype in ("f4", "f2", "c8"):
        check(ranks, [random_array(rank, shape, dtype) for rank in range(ranks.size)], "mean")


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


LAYOUTS = {
    "packed": lambda a: a,
    "column": lambda a: a[:, 1],
    "reversed": lambda a: a[::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f4"),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_in_and_out(ranks, layout):
    bases = [random_array(rank, (50, 3), "f4") for rank in range(ranks.size)]
    originals = [base.copy() for base in bases]
    views = [LAYOUTS[layout](base) for base in bases]
    check(ranks, [np.ascontiguousarray(view, "f4") for view in views])
    check(ranks, views)

    expected = folded(views)
    results = ranks.results(lambda g: g.all_reduce(views[g.rank], out=views[g.rank]))
    for result, view, base, original in zip(results, views, bases, originals, strict=True):
        assert result is view
        assert_same(view, expected)
        assert layout != "column" or (base[:, ::2] == original[:, ::2]).all()


def test_read_only_and_overlapping_arrays(ranks):
    check(ranks, [np.broadcast_to(np.float32(rank), (4, 3)) for rank in range(ranks.size)])

    def shifted(g):
        x = np.arange(100_001.0)
        g.all_reduce(x[1:])
        return g.all_reduce(x[:-1], out=x[1:])

    for result in ranks.results(shifted):
        assert_same(result, np.arange(100_000.0) * ranks.size)


def test_numbers_and_lists(ranks):
    assert_same(ranks.results(lambda g: g.all_reduce(2))[0], np.array(2 * ranks.size))
    assert_same(ranks.results(lambda g: g.all_reduce([0.5], "max"))[0], np.array([0.5]))


def test_arithmetic_that_peers_get_wrong(ranks):
    def of(values, dtype, op="sum"):
        values = [*values, *[values[-1]] * ranks.size]
        return ranks.results(lambda g: g.all_reduce(np.array(values[g.rank], dtype), op))[-1]

    assert of([60000], "f2", "mean") == 60000
    assert of([2**-24], "f2", "mean") == 2**-24
    assert of([2**53 + 1, 0], "i8") == 2**53 + 1
    assert of([True], "?").view(np.uint8) == 1
    assert ranks.size < 2 or of([120, 100, 0], "i1") == -36
    assert ranks.size != 5 or of([256, 1], BFLOAT16) == 260
    for holder in range(ranks.size):
        for op in ("min", "max"):
            assert np.isnan(of([*[1] * holder, np.nan, 3], "f4", op))


def test_asynchronous_calls_keep_their_order(ranks):
    def calls(g):
        futures = [g.all_reduce(np.full(n, n), async_op=True) for n in range(1, 20)]
        last = g.all_reduce(np.full(1, 7))
        return [future.result(0)[0] for future in futures] + [last[0]]

    assert ranks.results(calls)[0] == [n * ranks.size for n in [*range(1, 20), 7]]


def test_with_nothing_in_the_environment_the_group_has_one_rank():
    with rl.init() as world:
        assert (world.rank, world.size, world.all_reduce(3)) == (0, 1, 3)
    with pytest.raises(rl.errors.FailedPreconditionError, match="closed"):
        world.barrier()
