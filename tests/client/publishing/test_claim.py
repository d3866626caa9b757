"""One name for one value, whoever races for it and whichever worker is lost."""

import concurrent.futures
import contextlib
import threading

import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.publishing.claim import survey
from ringleader.cluster.rpc import loop
from ringleader.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    NotFoundError,
    PeerLostError,
)
from tests.client.publishing.test_names import client
from tests.harness.processes import frozen, hear
from tests.harness.waiting import PATIENCE


def holders(ctx):
    result, _ = loop.run(survey(ctx._client.cluster, ctx.tasks))
    return sorted(task[-1] for found in result.found.values() for task in found.holders)


def test_of_clients_that_race_for_a_name_on_different_workers_one_wins(cluster, other):
    start = threading.Barrier(3, timeout=PATIENCE)

    def race(rank):
        with rl.connect(cluster) as ctx, ctx.device(ctx.tasks[rank]):
            mine, won = xp.asarray(rank), []
            for number in range(10):
                start.wait()
                with contextlib.suppress(AlreadyExistsError):
                    ctx.publish(f"prize {number}", mine)
                    won.append((number, rank))
            return won

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        wins = sorted(win for won in pool.map(race, range(3)) for win in won)
    assert wins == [(number, int(other.lookup(f"prize {number}"))) for number in range(10)]


def test_a_claim_ends_with_its_client(cluster, ctx, other):
    source = """
        from ringleader.client.publishing.claim import Claim
        with Claim(ctx._client.cluster, "x"):
            print("claimed")
            input()
    """
    with client(cluster, source) as holder:
        assert hear(holder) == "claimed"
    ctx.publish("x", 1)
    assert int(other.lookup("x")) == 1


def test_a_context_of_fewer_workers_cannot_take_a_name_from_the_others(cluster, ctx, other):
    ctx.publish("x", xp.ones(3, device=rl.ShardedDevice(ctx.tasks)))
    ctx.publish("last", xp.ones(3, device=ctx.tasks[2]))
    ctx.update_cluster({"spare": cluster.spec.as_dict()["worker"][2:]})
    assert ctx.published() == ["last"] and ctx.lookup("last").device == ctx.devices[0]
    with pytest.raises(FailedPreconditionError, match="does not use.*task:0"):
        ctx.lookup("x")
    with pytest.raises(AlreadyExistsError):
        ctx.publish("x", 1)


def test_names_go_with_their_workers_and_need_no_leader():
    with rl.LocalCluster(2) as cluster, rl.connect(cluster) as ctx:
        for name, device in enumerate([*ctx.tasks, *[rl.ShardedDevice(ctx.tasks)] * 2]):
            ctx.publish(str(name), xp.ones(4, device=device))
        cluster.kill(0)
        assert ctx.published() == ["1"] and float(xp.sum(ctx.lookup("1"))) == 4
        with pytest.raises(NotFoundError, match="unless it went with its worker.*task:0"):
            ctx.lookup("0")
        with pytest.raises(PeerLostError, match="'2' has gone with a worker.*task:0") as loss:
            ctx.lookup("2")
        assert loss.value.tasks == ctx.tasks[:1] and holders(ctx) == ["1"] * 3
        for name in "02":
            ctx.publish(name, xp.asarray(7, device="/task:1"))
        cluster.restart(0)
        with pytest.raises(PeerLostError, match="task:0 no longer has its part"):
            ctx.lookup("3")
        assert ctx.published() == ["0", "1", "2"] and holders(ctx) == ["1"] * 3
        assert int(ctx.lookup("2")) == 7


@pytest.mark.slow
def test_a_worker_that_comes_back_does_not_take_back_a_name(monkeypatch):
    monkeypatch.setenv("RINGLEADER_LIVENESS_TIMEOUT", "2")
    with rl.LocalCluster(2) as cluster, rl.connect(cluster) as ctx:
        ctx.publish("reused", "old")
        ctx.publish("untouched", "old")
        with frozen(cluster.pids[0]), ctx.device("/task:1"):
            ctx.publish("reused", "new")
        with rl.connect(cluster) as later:
            assert [str(later.lookup(n).numpy()) for n in later.published()] == ["new", "old"]
            later.unpublish("reused")
            assert holders(later) == ["0"]
