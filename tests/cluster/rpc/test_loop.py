"""A well-behaved process: any wait can be interrupted, and starting and stopping leaks nothing."""

import gc
import os
import threading

import psutil
import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.groups import ranks_of
from tests.harness.processes import addresses, finish, hear, python, rank_processes, started
from tests.harness.waiting import PATIENCE, eventually

pytestmark = pytest.mark.slow

INTERRUPT = """
import signal, threading, concurrent.futures, numpy as np, ringleader as rl, ringleader.array as xp
signal.signal(signal.SIGALRM, signal.default_int_handler)

def interrupt(*waits):
    for wait in waits:
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.15)
            wait()
        except KeyboardInterrupt:
            print("interrupted")
"""


def test_ctrl_c_ends_each_of_a_clients_waits_and_the_program_goes_on():
    source = f"""{INTERRUPT}
import os, sys
with rl.LocalCluster(1) as cluster, rl.connect(cluster) as ctx, ctx.device("/task:0"):
    large = xp.ones(100_000)
    ctx.wait()
    os.kill(cluster.pids[0], signal.SIGSTOP)
    os.waitid(os.P_PID, cluster.pids[0], os.WSTOPPED)
    small = xp.ones(1)
    with rl.Server(rl.ServerDef({{"worker": ["127.0.0.1:0"]}})) as server:
        interrupt(
            lambda: rl.connect(sys.argv[1]),
            lambda: ctx.update_cluster({{"worker": [sys.argv[1]]}}),
            small.numpy, large.numpy, ctx.wait, ctx.executor.wait, server.join,
            lambda: ctx.leader, lambda: ctx.memory_usage("/task:0"), lambda: ctx.is_alive(large),
        )
    os.kill(cluster.pids[0], signal.SIGCONT)
    print((small + large).numpy()[0])
"""
    with (
        addresses(1) as [nobody],
        started([*python(source), nobody], RINGLEADER_LIVENESS_TIMEOUT="100") as client,
    ):
        assert finish(client).split() == ["interrupted"] * 10 + ["2.0"]


def test_ctrl_c_ends_each_of_a_ranks_waits_and_the_program_goes_on():
    source = f"""{INTERRUPT}
world = rl.init()
if world.rank == 0:
    pending = world.barrier(async_op=True)
    interrupt(rl.init, pending.result, world.regroup, world.regroup)
else:
    input()
world = world.regroup()
if world.rank == 0:
    interrupt(lambda: world.send(np.ones(10**7), 1))
else:
    input()
print(world.regroup().all_reduce(1))
"""
    with rank_processes(2, source) as (first, second):
        assert [hear(first) for _ in range(4)] == ["interrupted"] * 4
        print(file=second.stdin, flush=True)
        assert hear(first) == "interrupted"
        assert finish(second, "\n") == finish(first) == "2"


def test_a_rank_that_finishes_late_disturbs_nobody_and_nothing_is_logged():
    source = "world = rl.init(); world.barrier(); world.rank or input(); print('done')"
    with rank_processes(3, source) as ranks:
        assert [finish(rank) for rank in ranks[1:]] == ["done"] * 2
        assert finish(ranks[0], "\n") == "done"


def test_nothing_is_left_after_sigkill(tmp_path):
    source = "world = rl.init(); print(world.all_reduce(np.ones(10**7))[0]); input()"
    with rank_processes(2, source, TMPDIR=str(tmp_path)) as ranks:
        assert [hear(rank) for rank in ranks] == ["2.0"] * 2
        processes = [psutil.Process(rank.pid) for rank in ranks]
        mapped = {each.path for process in processes for each in process.memory_maps()}
        assert not [path for path in mapped if path.startswith(("/dev/shm", "/SYSV"))]
        assert not any(process.children() for process in processes)
        sockets = {each.laddr for process in processes for each in process.net_connections("unix")}
        for rank in ranks:
            rank.kill()
            rank.wait(PATIENCE)
    assert not [path for path in sockets if os.path.exists(path)] and not os.listdir(tmp_path)


def serve_a_client(address):
    with rl.Server(rl.ServerDef({"worker": [address]})) as server, rl.connect(address) as ctx:
        assert ctx.all_reduce([xp.ones(100_000, device="/task:0")])[0].numpy()[0] == 1
    server.join(PATIENCE)


def form_a_group(address):
    with ranks_of(2) as ranks:
        ranks.regroup()


@pytest.mark.parametrize("cycle", [serve_a_client, form_a_group])
def test_starting_and_stopping_50_times_leaks_no_thread_or_descriptor(cycle):
    def footprint():
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds()

    with addresses(1) as [address]:
        cycle(address)
        threads, descriptors = footprint()
        for _ in range(50):
            cycle(address)
    eventually(lambda: (now := footprint())[0] <= threads and now[1] <= descriptors + 2)


def test_an_interrupt_at_any_moment_leaves_the_loop_working():
    source = f"""{INTERRUPT}
import asyncio, random, warnings
from ringleader.cluster.rpc import loop
warnings.simplefilter("ignore", RuntimeWarning)  # A coroutine may be made and never started.
loop.run(asyncio.sleep(0))
rng = random.Random(0)
for _ in range(3000):
    try:
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-4))
        while True:
            loop.run(asyncio.sleep(0))
    except KeyboardInterrupt:
        pass
print(loop.run(asyncio.sleep(0, "working")))
"""
    with started(python(source)) as program:
        assert program.communicate(timeout=PATIENCE)[0] == "working\n"


def test_a_signal_handler_may_close_a_context_whatever_its_thread_holds(cluster):
    with rl.connect(cluster) as ctx:
        xp.ones(1, device="/task:0")
        with ctx.executor._scheduler.lock, ctx._client._lock:
            xp.ones(1, device="/task:0")
            ctx.close()
        with pytest.raises(rl.errors.FailedPreconditionError, match="closed"):
            ctx.barrier()
