import concurrent.futures

import numpy as np
import pytest

from ringleader.errors import InvalidArgumentError, MismatchError
from tests.harness.groups import ranks_of


@pytest.fixture(scope="module", params=["shm", "python"])
def pair(request):
    with ranks_of(2, request.param) as ranks:
        yield ranks


@pytest.mark.parametrize("length", [2, 50_000])
@pytest.mark.parametrize(
    "call",
    [
        lambda g, x, out: g.broadcast(x, 0, out=out),
        lambda g, x, out: g.sendrecv(x, 1 - g.rank, 1 - g.rank, out=out),
        lambda g, x, out: g.all_gather(x[: len(x) // 2], out=out),
    ],
)
def test_a_view_of_some_fields_leaves_the_others_alone(pair, call, length):
    def fill(g):
        whole = np.zeros(length, [("id", "i8"), ("x", "f8"), ("v", "f8")])
        whole["id"] = 100 + g.rank
        x = np.ones_like(whole)[["x", "v"]]
        call(g, x, whole[["x", "v"]])
        return set(whole.tolist())

    assert pair.results(fill) == [{(100, 1, 1)}, {(101, 1, 1)}]


@pytest.mark.parametrize("length", [0, 3, 50_000])
def test_a_result_owns_its_memory(pair, length):
    for result in pair.results(lambda g: g.all_gather(np.ones(length))):
        assert result.flags.owndata
        result.resize(2 * length + 1, refcheck=False)
        assert result.sum() == 2 * length


def test_a_future_with_a_callback_is_done_for_everyone_once_it_has_a_result(pair):
    def calls(g):
        for _ in range(100):
            future = g.barrier(async_op=True)
            future.add_done_callback(lambda _: None)
            future.result()
            assert future.done() and concurrent.futures.wait([future], 0).done

    pair.results(calls)


def test_keys_that_are_only_equal_do_not_match(pair):
    pair.results(lambda g: g.all_reduce({1: np.ones(1)}))
    for error in pair.errors(lambda g: g.all_reduce({(1, 1.0)[g.rank]: np.ones(1)})):
        assert isinstance(error, MismatchError)


@pytest.mark.parametrize(
    ("x", "reason"),
    [(np.ones((1,) * 64), "cannot be stacked"), (np.array(["a"], "T"), "not supported")],
)
def test_an_array_that_cannot_be_sent_fails_every_rank(pair, x, reason):
    for error in pair.errors(lambda g: g.all_gather(x if g.rank else 1, stack=True)):
        assert isinstance(error, InvalidArgumentError) and reason in str(error)


def test_counts_may_be_of_a_narrow_dtype(pair):
    counts = np.array([200, 100], "u1")
    assert pair.results(lambda g: len(g.scatter(np.ones(300), counts=counts))) == [200, 100]
