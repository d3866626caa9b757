"""Every collective against NumPy, over real links, with tiny segments."""

import copy

import numpy as np
import pytest

import ringleader as rl
from ringleader.collective.algorithms import tuning
from tests.harness.arrays import assert_same, folded, random_array
from tests.harness.cases import KINDS, LAYOUTS, TINY_TUNING, random_case
from tests.harness.dtypes import BFLOAT16
from tests.harness.groups import TRANSPORTS, ranks_of

GROUPS = [(1, "shm"), (2, "shm"), (2, "tcp"), *((3, name) for name in TRANSPORTS)]
GROUPS += [(4, "shm"), (4, "mixed"), (7, "tcp"), (9, "shm")]


@pytest.fixture(scope="module", params=GROUPS, ids=str)
def ranks(request):
    size, transport = request.param
    with pytest.MonkeyPatch.context() as patch:
        # Each segment is a gRPC call's worth of time, so that transport keeps larger ones.
        for name, value in TINY_TUNING.items():
            patch.setattr(tuning, name, value * (16 if transport == "grpc" else 1))
        with ranks_of(size, transport) as ranks:
            yield ranks


@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_give_numpys_answers(ranks, kind):
    for seed in range(30):
        case = random_case(kind, ranks.size, seed, any_order=ranks.size > 8 and "_scatter" in kind)
        before = copy.deepcopy(case.inputs)
        results = ranks.results(case.call)
        case.check(results)
        for x, original, result in zip(case.inputs, before, results, strict=True):
            assert x is None or x.tobytes() == original.tobytes() or x.dtype.char in "gG"
            assert result is None or (result.flags.writeable and not np.shares_memory(result, x))


@pytest.mark.parametrize("length", [2, 500])
def test_a_broadcast_fills_any_out(ranks, length):
    source, root = random_array(0, (length, 2), "f4"), ranks.size - 1
    for name, layout in LAYOUTS.items():
        if name != "read-only":
            outs = [layout(source * (rank == root)) for rank in range(ranks.size)]
            results = ranks.results(lambda g, o=outs: g.broadcast(o[g.rank], root, out=o[g.rank]))
            for result, out in zip(results, outs, strict=True):
                assert result is out and (out == source).all()


def test_a_dict_is_reduced_in_one_call_whatever_its_order(ranks):
    layouts = {
        "w": ((30, 2), "f4"),
        "b": (3, "f4"),
        7: ((), "i8"),
        "h": (2, BFLOAT16),
        "e": (0, "f4"),
    }
    dicts = [
        {key: random_array(rank, *layouts[key]) for key in [*layouts][:: 1 - 2 * (rank % 2)]}
        for rank in range(ranks.size)
    ]
    expected = {key: folded([each[key] for each in dicts]) for key in layouts}
    fresh = ranks.results(lambda g: g.all_reduce(dicts[g.rank]))
    ranks.results(lambda g: g.all_reduce(dicts[g.rank], out=dicts[g.rank]))
    for result, given in zip(fresh, dicts, strict=True):
        assert list(result) == list(given)
        for key in layouts:
            assert_same(result[key], expected[key])
            assert_same(given[key], expected[key])
    assert ranks.results(lambda g: g.all_reduce({})) == [{}] * ranks.size


@pytest.mark.parametrize("length", [2, 500])
def test_arrays_that_a_dict_holds_twice_are_summed_once(ranks, length):
    def call(g):
        tied, a, b = np.ones(length), np.ones(length), np.full(length, 10.0)
        g.all_reduce(
            {"x": tied, "y": tied, "a": a, "b": b}, out={"x": tied, "y": tied, "a": b, "b": a}
        )
        return [set(each / g.size) for each in (tied, a, b)]

    assert ranks.results(call)[0] == [{1}, {10}, {1}]


def test_objects(ranks):
    def value(rank):
        return {"rank": rank, "é\ud800": [None, True, 1.5, 10**30, b"\0" * rank * 99, {"dict": {}}]}

    assert ranks.results(lambda g: g.all_gather_object(value(g.rank)))[-1] == [
        *map(value, range(ranks.size))
    ]
    array = random_array(0, (40, 3), BFLOAT16).T
    sent = (array, np.float64(2), np.array(1))
    for result in ranks.results(lambda g: g.broadcast_object(object() if g.rank else sent)):
        assert_same(result[0], array)
        assert [type(each) for each in result[1:]] == [np.float64, np.ndarray]
    assert ranks.results(lambda g: g.broadcast_object(None)) == [None] * ranks.size


def test_every_call_can_be_asynchronous(ranks):
    cases = [random_case(kind, ranks.size, 0) for kind in KINDS]

    def calls(g):
        futures = [
            getattr(g, c.kind)(c.inputs[g.rank], **c.options[g.rank], async_op=True) for c in cases
        ]
        assert not futures[-1].cancel()
        return [future.result() for future in futures]

    for case, results in zip(cases, zip(*ranks.results(calls), strict=True), strict=True):
        case.check(results)


def test_a_split_orders_by_key_and_leaves_out_none(ranks):
    def split(g):
        part = g.split(None if g.rank == 3 else g.rank % 2, key=-g.rank)
        if part is None:
            return None
        with part, part.split("all") as again:
            assert again.tasks == part.tasks and part.tasks[part.rank] == g.tasks[g.rank]
            return again.all_gather(g.rank).tolist()

    for rank, members in enumerate(ranks.results(split)):
        alike = [r for r in reversed(range(ranks.size)) if r % 2 == rank % 2 and r != 3]
        assert members == (None if rank == 3 else alike)


def test_a_split_outlives_its_parent():
    with ranks_of(2) as pair:
        parts = pair.results(lambda g: g.split(0))
        pair.results(rl.Group.close)
        pair.groups = parts
        assert pair.results(lambda g: int(g.all_reduce(1))) == [2, 2]
