"""What a worker holds for a client as either of them dies, freezes or is merely busy."""

import asyncio
import concurrent.futures
import contextlib

import numpy as np
import psutil
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.discovery import discover
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import loop
from ringleader.core.deadline import Deadline
from ringleader.server.worker_service import WorkerService
from tests.harness.processes import (
    finish,
    frozen,
    hear,
    python,
    rank_processes,
    servers,
    started,
    tell,
)
from tests.harness.waiting import PATIENCE, eventually

HOLDER = """
    import sys, ringleader as rl, ringleader.array as xp
    ctx = rl.connect(sys.argv[1], mode="sync")
    held = [xp.ones(1000, device="/task:0") for _ in range(100)]
    print("holding")
    input()
    try:
        print(held[0].numpy()[0])
    except rl.errors.PeerLostError as error:
        print(error)
"""


def tensors_on(cluster):
    view = discover(cluster, Settings.resolve(token=cluster.token), Deadline(PATIENCE), 1)
    return loop.run(view.cluster_client.ask(view.peers[cluster.spec.tasks[0]], PATIENCE)).tensors


def holder_on(cluster):
    address = cluster.spec.address(cluster.spec.tasks[0])
    return started([*python(HOLDER), address], RINGLEADER_TOKEN=cluster.token)


def test_a_killed_clients_tensors_are_freed(cluster):
    with holder_on(cluster) as client:
        assert hear(client) == "holding" and tensors_on(cluster) == 100
        client.kill()
        eventually(lambda: tensors_on(cluster) == 0)


@pytest.mark.slow
def test_a_suspended_client_outlasts_the_liveness_timeout_but_not_its_own(monkeypatch):
    monkeypatch.setenv("RINGLEADER_LIVENESS_TIMEOUT", "1")
    with rl.LocalCluster(1) as patient:
        monkeypatch.setenv("RINGLEADER_LIVENESS_TIMEOUT", "30")
        monkeypatch.setenv("RINGLEADER_CLIENT_TIMEOUT", "3")
        with rl.LocalCluster(1) as hasty, holder_on(patient) as kept, holder_on(hasty) as dropped:
            assert hear(kept) == hear(dropped) == "holding"
            with frozen(kept.pid), frozen(dropped.pid):
                eventually(lambda: tensors_on(hasty) == 0)
            assert finish(kept, "\n") == "1.0"
            assert "RINGLEADER_CLIENT_TIMEOUT" in finish(dropped, "\n")


def test_a_frozen_worker_is_lost_and_frees_the_old_tensors_when_it_wakes(monkeypatch):
    monkeypatch.setenv("RINGLEADER_LIVENESS_TIMEOUT", "2")
    with rl.LocalCluster(2) as cluster, rl.connect(cluster) as ctx:
        parts = [xp.ones(3, device=task) for task in ctx.tasks]
        ctx.wait()
        with frozen(cluster.pids[0]):
            ctx.all_reduce(parts)
            with pytest.raises(rl.errors.PeerLostError) as loss:
                ctx.wait()
        assert loss.value.tasks == ctx.tasks[:1]
        fresh = xp.ones(3, device=ctx.tasks[0])
        assert ctx.all_reduce([fresh, parts[1]])[1].numpy().tolist() == [2, 2, 2]
        eventually(lambda: tensors_on(cluster) == 1)


def test_a_worker_that_holds_the_gil_is_alive():
    source = "import ctypes; world = rl.init(); print(input()); ctypes.PyDLL(None).pause()"
    with rank_processes(1, source) as ranks, rl.connect(ranks.addresses[0]) as ctx:
        tell(ranks[0], "busy")
        assert hear(ranks[0]) == "busy" and ctx.is_alive("/task:0")
        ranks[0].kill()
        eventually(lambda: not ctx.is_alive("/task:0"))


def test_memory_is_flat_over_20_000_dropped_tensors(cluster, ctx):
    worker, device = psutil.Process(cluster.pids[0]), ctx.devices[0]

    def churn(count):
        for _ in range(count):
            xp.ones(2**20, dtype=xp.uint8, device=device)
        ctx.wait()
        assert ctx.memory_usage(device).tensors == 0
        return worker.memory_info().rss

    before = churn(2000)
    # A leak of one tensor in a hundred would be 200 MiB.
    assert churn(20_000) - before < 100 << 20
    assert ctx.memory_usage(device).peak < 10 << 20


def test_two_clients_with_many_threads_never_mix_their_data(cluster):
    def work(ctx, mark):
        tasks = ctx.tasks if mark % 2 else ctx.tasks[::-1]
        for step in range(20):
            parts = []
            for task in tasks:
                with ctx.device(task):
                    parts.append(xp.full(5, 100 * mark + step))
            assert {int(t.numpy()[0]) for t in ctx.all_reduce(parts)} == {3 * (100 * mark + step)}

    with (
        rl.connect(cluster) as one,
        rl.connect(cluster) as other,
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        list(pool.map(work, [one, one, other, other] * 2, range(8), timeout=3 * PATIENCE))


def test_an_upload_does_not_overtake_the_opening_of_its_connection(monkeypatch):
    attach, transfer = WorkerService._attach, WorkerService._serve_transfers
    transferring = asyncio.Event()

    async def attach_late(self, *call):
        # It gives an upload every chance to come first, and then to fail.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(transferring.wait(), 0.5)
        await attach(self, *call)

    async def note_the_end(self, line):
        await transfer(self, line)
        transferring.set()

    monkeypatch.setattr(WorkerService, "_attach", attach_late)
    monkeypatch.setattr(WorkerService, "_serve_transfers", note_the_end)
    with servers(1) as (spec, _), rl.connect(spec):
        assert float(xp.sum(xp.asarray(np.ones(300_000), device="/task:0"))) == 300_000
