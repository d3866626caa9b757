import numpy as np
import pytest

import ringleader as rl
from tests.harness.arrays import assert_same, folded, needs_memory, ops_for, random_array
from tests.harness.cases import LAYOUTS
from tests.harness.dtypes import BFLOAT16, DTYPES
from tests.harness.groups import TRANSPORTS, ranks_of

GROUPS = [(1, "shm"), (2, "shm"), (2, "tcp"), *((3, name) for name in TRANSPORTS), (5, "shm")]


@pytest.fixture(scope="module", params=GROUPS, ids=str)
def ranks(request):
    size, transport = request.param
    with ranks_of(size, transport) as ranks:
        assert {group.transport for group in ranks.groups} == {ranks.transport}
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


@pytest.mark.slow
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


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "read-only"])
def test_any_layout_in_and_out(ranks, layout):
    arrays = [random_array(rank, (50, 3), "f4") for rank in range(ranks.size)]
    views = [LAYOUTS[layout](array) for array in arrays]
    check(ranks, arrays)
    check(ranks, views)
    results = ranks.results(lambda g: g.all_reduce(views[g.rank], out=views[g.rank]))
    for result, view in zip(results, views, strict=True):
        assert result is view and (view == folded(arrays)).all()
        assert layout != "strided" or not view.base[..., 1].any()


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


@pytest.mark.large
@needs_memory
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_over_two_gibibytes(transport):
    def call(g):
        x = np.zeros(2**28 + 1, np.int64)
        x[:: 2**20] = np.arange(257) * (g.rank + 1)
        return g.all_reduce(x, out=x)[:: 2**20].tolist()

    with ranks_of(2, transport, timeout=100) as pair:
        assert [f.result() for f in pair.start(call)] == [list(range(0, 3 * 257, 3))] * 2
