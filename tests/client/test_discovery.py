"""`update_cluster`."""

import contextlib

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    PeerLostError,
)
from tests.harness.processes import addresses, servers


def assert_all_work_together(ctx):
    parts = [xp.full(50_000, index + 1.0, device=task) for index, task in enumerate(ctx.tasks)]
    total = len(parts) * (len(parts) + 1) / 2
    assert [each.numpy()[0] for each in ctx.all_reduce(parts)] == [total] * len(parts)
    for index, part in enumerate(parts):
        assert [part.to_device(task).numpy()[0] for task in ctx.tasks] == [index + 1] * len(parts)


@pytest.mark.parametrize("started_as", ["the next task", "a task alone"])
def test_an_added_worker_shares_tensors_with_the_old_ones(started_as):
    with servers(2) as (spec, _), addresses(1) as [extra], rl.connect(spec) as ctx:
        larger = {"worker": [*spec.as_dict()["worker"], extra]}
        definition = rl.ServerDef(larger, "worker", 2, cpu_count=2)
        if started_as == "a task alone":
            definition = rl.ServerDef({"localhost": [extra]}, cpu_count=2)
        kept, leader = xp.arange(3, device="/task:0"), ctx.leader
        with rl.Server(definition), rl.connect(spec) as other:
            ctx.update_cluster(larger)
            assert (len(ctx.tasks), len(ctx.devices), len(other.tasks)) == (3, 4, 2)
            with ctx.device("/task:2/device:CPU:1"):
                assert (kept + 1).numpy().tolist() == [1, 2, 3]
            other.close()
            assert_all_work_together(ctx)
            assert ctx.leader == leader and ctx.is_alive("/task:2")
        with pytest.raises(PeerLostError) as loss:
            xp.ones(1, device="/task:2").numpy()
        assert loss.value.tasks == ["/job:worker/replica:0/task:2"]


def test_a_removed_worker_takes_only_its_own_tensors_and_may_come_back():
    with servers(3) as (spec, _), rl.connect(spec) as ctx:
        where = spec.as_dict()["worker"]
        gone, device = xp.ones(100_000, device="/task:2"), ctx.devices[2]
        pending = [xp.sum(gone.to_device("/task:0")) for _ in range(10)]
        ctx.update_cluster({"worker": where[:2]})
        assert [float(total) for total in pending] == [100_000] * 10
        assert not ctx.is_alive(gone)
        with pytest.raises(PeerLostError, match="update_cluster removed .*task:2"):
            gone.numpy()
        for name in ("/task:2", device):
            with pytest.raises(InvalidArgumentError, match="there is no"):
                xp.ones(1, device=name)
        ctx.update_cluster(spec)
        assert ctx.is_alive(pending[0])
        assert_all_work_together(ctx)


def test_workers_may_change_names():
    with servers(3) as (spec, _), rl.connect(spec) as ctx:
        first, second, third = spec.as_dict()["worker"]
        ctx.update_cluster({"chief": [third], "worker": [second, first]})
        assert_all_work_together(ctx)
        assert ctx.leader in ctx.tasks


def test_a_worker_that_was_restarted_from_another_definition_is_taken_as_it_is():
    with servers(2) as (spec, running), rl.connect(spec) as ctx:
        stale = xp.ones(1, device="/task:1")
        ctx.wait()
        running[1].stop()
        ctx.update_cluster(spec)
        with rl.Server(rl.ServerDef({"solo": [running[1].address]})):
            ctx.update_cluster(spec)
            assert not ctx.is_alive(stale)
            assert_all_work_together(ctx)


def test_a_bad_update_changes_nothing():
    with servers(1) as (spec, [server]), addresses(1) as [nobody], rl.connect(spec) as ctx:
        kept = xp.asarray(np.arange(3), device="/task:0")
        with pytest.raises(DeadlineExceededError, match="task:1 .*connection refused"):
            ctx.update_cluster({"worker": [server.address, nobody]}, timeout=0.5)
        twice = [server.address, server.address.replace("127.0.0.1", "localhost")]
        with pytest.raises(InvalidArgumentError, match="are one worker"):
            ctx.update_cluster({"worker": twice})
        for wrong in (None, 3, server.address):
            with pytest.raises(TypeError):
                ctx.update_cluster(wrong)
        assert ctx.tasks == spec.tasks and int(xp.sum(kept)) == 3
    with contextlib.closing(rl.Context()) as local, pytest.raises(FailedPreconditionError):
        local.update_cluster(spec)


def test_a_copy_from_a_restarted_worker_blames_it_by_the_clients_name(gate):
    with servers(1) as (_, [first]), servers(1) as (_, [second]), rl.connect(first.address) as ctx:
        ctx.update_cluster({"worker": [first.address, second.address]})
        source = xp.ones(100_000, device="/task:1")
        ctx.wait()
        gate.block("/task:0")
        copy = source.to_device("/task:0")
        second.stop()
        second.start()
        gate.open()
        with pytest.raises(PeerLostError, match="task:1 .* no longer holds") as loss:
            copy.numpy()
        assert loss.value.tasks == ctx.tasks[1:]
