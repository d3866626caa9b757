"""Calls that go wrong while every process stays alive."""

import numpy as np
import pytest

import ringleader as rl
from ringleader.errors import (
    AbortedError,
    DeadlineExceededError,
    InvalidArgumentError,
    MismatchError,
)
from tests.harness.groups import TRANSPORTS, ranks_of
from tests.harness.processes import addresses, servers
from tests.harness.waiting import PATIENCE


@pytest.fixture(scope="module", params=[*((3, name) for name in TRANSPORTS), (11, "tcp")], ids=str)
def ranks(request):
    with ranks_of(*request.param) as ranks:
        yield ranks


def assert_usable(ranks):
    assert ranks.results(lambda g: int(g.all_reduce(1))) == [ranks.size] * ranks.size


@pytest.mark.parametrize("length", [100, 300_000])
@pytest.mark.parametrize(
    ("odd_call", "shown"),
    [
        (lambda g, x: g.all_reduce(np.ones(7, "f4")), "all_reduce(float32[7], op=sum)"),
        (lambda g, x: g.all_reduce(x.reshape(2, -1)), "all_reduce(float32[2, "),
        (lambda g, x: g.all_reduce(x.view("i4")), "all_reduce(int32["),
        (lambda g, x: g.all_reduce(x, "max", out=x), "op=max"),
        (lambda g, x: g.barrier(), "barrier()"),
        (lambda g, x: g.broadcast(x, 2), "broadcast(root=2)"),
        (lambda g, x: g.all_reduce({"x": x}), "all_reduce({'x': float32["),
        (lambda g, x: g.all_gather(x), "all_gather(float32[*])"),
    ],
)
def test_a_mismatch_shows_each_call_changes_nothing_and_is_survived(ranks, odd_call, shown, length):
    arrays = [np.ones(length, "f4") for _ in range(ranks.size)]

    def call(g):
        x = arrays[g.rank]
        return odd_call(g, x) if g.rank == 2 else g.all_reduce(x, out=x)

    for error in ranks.errors(call):
        assert isinstance(error, MismatchError)
        _, most, odd = str(error).split("\n")
        assert "rank 0" in most and f"all_reduce(float32[{length}], op=sum)" in most
        assert odd.startswith("  rank 2 (/job:worker/replica:0/task:2): ") and shown in odd
    assert all((x == 1).all() for x in arrays)
    assert_usable(ranks)


@pytest.mark.parametrize(
    ("bad_call", "reason"),
    [
        (lambda g: g.all_reduce(np.array([object()])), "not supported"),
        (lambda g: g.all_reduce([[1], [2, 3]]), "inhomogeneous"),
        (lambda g: g.all_reduce(np.ones(1), "avg"), "op must be one of"),
        (lambda g: g.all_reduce(np.ones(1, int), "mean"), "mean of int64"),
        (lambda g: g.all_reduce(np.ones(1), out=np.ones(2)), "out is float64[2]"),
        (lambda g: g.all_reduce(np.ones(1), out=np.broadcast_to(1.0, 1)), "read-only"),
        (lambda g: g.all_reduce(np.ones(1), timeout=-1), "timeout must be"),
        (lambda g: g.broadcast(None, 1), "the root must give an array"),
        (lambda g: g.gather(1, root=99), "root must be a rank from 0"),
        (lambda g: g.reduce_scatter(1), "a scalar cannot be split"),
        (lambda g: g.all_to_all(np.ones(3), counts=[3]), "counts must be"),
        (lambda g: g.all_gather_object({1: 2}), "keys must be strings"),
        (lambda g: g.broadcast_object({"a": {1}}, 1), "cannot send a set"),
        (lambda g: g.split(0.5), "color must be an integer"),
    ],
)
def test_one_ranks_bad_argument_reaches_every_rank(ranks, bad_call, reason):
    ranks.results(lambda g: g.all_reduce(np.ones(1)))
    errors = ranks.errors(lambda g: bad_call(g) if g.rank == 1 else g.all_reduce(np.ones(1)))
    for rank, error in enumerate(errors):
        assert isinstance(error, InvalidArgumentError) and reason in str(error)
        assert rank == 1 or "rank 1 " in str(error)
    assert_usable(ranks)


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (lambda g, odd: g.broadcast(1, root=int(odd)), "broadcast(root=1)"),
        (
            lambda g, odd: g.broadcast(np.ones(2), out=np.ones(2 + odd)),
            "broadcast(float64[3], root=0)",
        ),
        (lambda g, odd: g.all_gather(np.ones((1, 2 + odd))), "all_gather(float64[*, 3])"),
        (lambda g, odd: g.gather(np.ones(2 + odd), stack=True), "gather(float64[3], stack=True"),
        (lambda g, odd: g.scatter([1], counts=np.eye(g.size, dtype=int)[int(odd)]), "counts=[0, 1"),
        (
            lambda g, odd: g.reduce_scatter([1], counts=np.eye(g.size, dtype=int)[int(odd)]),
            "counts=[0, 1",
        ),
        (lambda g, odd: g.all_reduce({"ab"[odd]: 1}), "{'b': int64[]}"),
    ],
)
def test_each_kind_checks_what_it_needs_to_agree_on(ranks, call, shown):
    for error in ranks.errors(lambda g: call(g, g.rank == 2)):
        assert isinstance(error, MismatchError) and shown in str(error).split("\n")[-1]
    assert_usable(ranks)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda x: x.update({"layer.250.weight": np.ones(3)}), "'layer.250.weight': float64[3]"),
        (lambda x: x.update({"layer.99.weight": np.ones(2, "f4")}), "'layer.99.weight': float32"),
        (lambda x: x.pop("layer.77.weight"), "'layer.77.weight': float64[2], and 299 entries"),
    ],
)
def test_a_mismatch_in_a_long_dict_names_the_key(ranks, change, shown):
    def call(g):
        x = {f"layer.{i}.weight": np.ones(2) for i in range(300)}
        if g.rank == 2:
            change(x)
        g.all_reduce(x)

    for error in ranks.errors(call):
        assert isinstance(error, MismatchError) and shown in str(error) and len(str(error)) < 1000
    assert_usable(ranks)


@pytest.mark.slow
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_deadline_names_the_late_rank_and_breaks_the_group(transport):
    with ranks_of(3, transport) as ranks:
        ranks.results(lambda g: g.all_reduce(np.ones(1)))
        (patient,) = ranks.start(lambda g: g.all_reduce(np.ones(1)), [1])
        (hasty,) = ranks.errors(lambda g: g.all_reduce(np.ones(1), timeout=0.5), [0])
        later = ranks.errors(lambda g: [g.barrier() for _ in range(2)], [0, 2])
        for error in [hasty, patient.exception(PATIENCE), later[0]]:
            assert isinstance(error, DeadlineExceededError)
            assert (
                "rank 2 (/job:worker/replica:0/task:2)" in str(error).partition("waited 0.5 s")[2]
            )
        assert later[1] is not None


@pytest.mark.parametrize(("size", "transport"), [(3, "shm"), (3, "grpc"), (11, "tcp")])
def test_an_abort_wakes_every_rank(size, transport):
    with ranks_of(size, transport) as ranks:
        waiting = ranks.start(rl.Group.barrier, range(1, size))
        ranks.groups[0].abort("out of data")
        for future in waiting:
            with pytest.raises(AbortedError, match="rank 0 .* aborted the group: out of data"):
                future.result(PATIENCE)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_rank_that_leaves_fails_only_the_calls_that_it_did_not_make(transport):
    with ranks_of(3, transport) as ranks:
        ranks.results(lambda g: (g.all_reduce(np.ones(500_000)), g.rank == 2 and g.close()))
        for error in ranks.errors(rl.Group.barrier, [0, 1]):
            assert isinstance(error, rl.errors.PeerLostError)
            assert "rank 2" in str(error) and "left the group after 1 of" in str(error)


@pytest.mark.slow
def test_init_says_who_did_not_join():
    with servers(3) as (spec, running):
        running[2].stop()
        with pytest.raises(DeadlineExceededError, match="task:0, .*task:1 did not join"):
            rl.init(rl.ServerDef(spec, task_index=2), timeout=4)


def test_init_says_when_there_is_no_majority():
    with addresses(2) as where, pytest.raises(TimeoutError, match="no leader.*task:1.*refused"):
        rl.init(rl.ServerDef({"worker": where}, task_index=0), timeout=0.2)
