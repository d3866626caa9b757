"""Collectives with `flat=True`."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from ringleader.errors import InvalidArgumentError, MismatchError
from tests.harness.groups import ranks_of

FORMS = {
    "apart": lambda arrays: arrays,
    "strided": lambda arrays: [np.asfortranarray(array) for array in arrays],
    "big-endian": lambda arrays: [array.astype(">f8") for array in arrays],
    "adjacent": lambda arrays: np.split(
        np.concatenate(arrays, axis=None).astype(ml_dtypes.bfloat16),
        np.cumsum([array.size for array in arrays[:-1]]),
    ),
}


@pytest.fixture(scope="module", params=["shm", "python"])
def ranks(request):
    with ranks_of(3, request.param) as ranks:
        yield ranks


def share(sender, receiver, width):
    """Rank 0 gets nothing, and the others get shares of different sizes."""
    return (np.arange(receiver * 2 * width) % 5 + sender + 1.0).reshape(receiver * 2, width)


def values(arrays):
    return [array.astype(float).ravel().tolist() for array in arrays]


@pytest.mark.parametrize("width", [3, 20_000])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_lists_have_a_share_for_each_rank(ranks, form, width):
    def check(call, x, expected, *arguments):
        is_list = isinstance(expected, list)
        out = form([np.zeros_like(each) for each in (expected if is_list else [expected])])
        call(x, *arguments, out=out if is_list else out[0], flat=True, async_op=True).result()
        assert values(out) == values(expected if is_list else [expected])

    def calls(group):
        me, everyone = group.rank, range(3)
        going = form([share(me, rank, width) for rank in everyone])
        own = [share(rank, rank, width) for rank in everyone]
        check(group.all_to_all, going, [share(rank, me, width) for rank in everyone])
        check(group.reduce_scatter, going, sum(share(rank, me, width) for rank in everyone))
        check(group.scatter, going if me == 1 else None, share(1, me, width), 1)
        check(group.all_gather, going[me], own)
        # Off the root, `out` is left alone.
        check(group.gather, going[me], own if me == 2 else np.zeros(1), 2)

    ranks.results(calls)


def test_shapes_do_not_matter_and_a_new_result_is_a_vector(ranks):
    def calls(group):
        x, out = np.full([(2, 3), (6,), (3, 1, 2)][group.rank], group.rank), np.zeros((6, 1), int)
        assert group.all_to_all(x, out=out, flat=True) is out
        return out.ravel().tolist(), group.scatter(x, counts=[1, 2, 3], flat=True).shape

    assert ranks.results(calls) == [([0, 0, 1, 1, 2, 2], (rank + 1,)) for rank in range(3)]


def test_the_parts_of_one_array_need_no_stand_in(ranks):
    xs, outs = np.ones((2, 3, 3 << 17))
    tracemalloc.start()
    ranks.results(lambda g: g.all_to_all(np.split(xs[g.rank], 3), out=outs[g.rank], flat=True))
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated < xs[0].nbytes


@pytest.mark.parametrize(
    ("wrong", "error", "text"),
    [
        ({"x": [np.ones(1)] * 2}, InvalidArgumentError, "x has 2 arrays for 3 ranks"),
        ({"x": [np.ones(1), np.ones(1), [1]]}, InvalidArgumentError, "mixes the dtypes"),
        ({"counts": [1, 1, 1]}, InvalidArgumentError, "takes no counts"),
        ({"out": [np.ones(1), np.ones(1), [1.0]]}, InvalidArgumentError, "must be an array"),
        ({"out": [np.ones(size) for size in (2, 0, 1)]}, MismatchError, "does not fit"),
    ],
)
def test_one_ranks_mistake_is_every_ranks_error(ranks, wrong, error, text):
    def call(group):
        right = {"x": [np.ones(1)] * 3, "out": [*(out := np.zeros((3, 1)))]}
        with pytest.raises(error, match=text):
            group.all_to_all(**right | (wrong if group.rank == 1 else {}), flat=True)
        return out.any()

    assert not any(ranks.results(call))
