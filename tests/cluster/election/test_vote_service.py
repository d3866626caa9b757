import contextlib
import itertools

import pytest

import ringleader as rl
from ringleader.cluster.election.vote import Election, Timing
from ringleader.cluster.election.vote_service import VoteElector
from tests.harness.processes import addresses, frozen, servers
from tests.harness.waiting import eventually


def test_the_server_defs_leader_leads_first():
    with addresses(3) as where, contextlib.ExitStack() as running:
        for index in (2, 0, 1):
            definition = rl.ServerDef({"worker": where}, task_index=index, group_leader="/task:2")
            running.enter_context(rl.Server(definition))
        with rl.connect(where[0]) as ctx:
            assert ctx.leader == ctx.tasks[2]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_workers_start_in_any_order(order):
    with addresses(3) as where, contextlib.ExitStack() as running:
        for index in order:
            running.enter_context(rl.Server(rl.ServerDef({"worker": where}, task_index=index)))
        with rl.connect({"worker": where}) as ctx:
            assert ctx.leader in ctx.tasks


def test_a_majority_elects_without_the_preferred_task():
    with servers(3) as (spec, running):
        running[0].stop()
        with rl.connect(spec, min_tasks=2) as ctx:
            assert ctx.leader in ctx.tasks[1:]


@pytest.mark.slow
def test_a_killed_or_frozen_leader_is_replaced():
    with rl.LocalCluster(3) as cluster, rl.connect(cluster) as ctx:
        first = ctx.leader
        cluster.kill(first)
        second = ctx.leader
        assert second != first
        cluster.restart(first)
        with frozen(cluster.pids[ctx.tasks.index(second)]):
            third = eventually(lambda: ctx.leader != second and ctx.leader)
        assert ctx.leader == third


def test_a_refused_connection_lets_the_voters_elect_another_but_not_name_it_yet(monkeypatch):
    def recovered_at_once(election, *arguments, start=Election.__init__):
        start(election, *arguments)
        election._recovered_at = 0

    async def say_nothing(elector):
        pass

    monkeypatch.setattr(Timing, "promise", 1e6)
    monkeypatch.setattr(Election, "__init__", recovered_at_once)
    monkeypatch.setattr(VoteElector, "resign", say_nothing)
    with servers(3) as (spec, running):
        with rl.connect(spec) as ctx:
            assert ctx.leader == ctx.tasks[0]
        eventually(lambda: all(each._worker.control_plane.describe().leader for each in running))
        running[0].stop()
        planes = [each._worker.control_plane for each in running[1:]]
        (elected,) = eventually(lambda: [plane for plane in planes if plane._leadership.service])
        assert not elected.describe().leader
        assert "the last leader's lease" in elected.describe().no_leader_reason


@pytest.mark.slow
def test_a_large_cluster_elects_through_committees():
    with servers(18) as (spec, running):
        with rl.connect(spec) as ctx:
            first = ctx.tasks.index(ctx.leader)
        running[first].stop()
        with rl.connect(spec, min_tasks=17) as ctx:
            assert ctx.leader != ctx.tasks[first]
