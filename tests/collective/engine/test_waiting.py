"""Whoever is waiting on a lane, and however its callers come and go, every request goes on."""

import concurrent.futures
import os
import threading

import numpy as np
import pytest

import ringleader as rl
from tests.harness.groups import ranks_of
from tests.harness.processes import finish, hear, rank_processes, tell
from tests.harness.waiting import PATIENCE, eventually

LARGE = 4_000_000


@pytest.fixture(scope="module", params=["shm", "tcp", "python"])
def ranks(request):
    with ranks_of(3, request.param) as ranks:
        yield ranks


def is_waiting(group, count=1):
    eventually(lambda: len(group._communicator.mesh.status().pending) >= count)


def test_a_callback_runs_while_another_thread_is_blocked(ranks):
    ours, theirs, _ = ranks.groups
    ours.recv(1, 1, async_op=True).add_done_callback(lambda _: ours.send(5, 1, async_op=True))
    (blocked,) = ranks.start(lambda g: g.recv(1, 2), [0])
    is_waiting(ours, 2)
    theirs.send(0, 0, 1)
    theirs.send(theirs.recv(0), 0, 2)
    assert blocked.result(PATIENCE) == 5


def test_polling_a_large_call_between_small_ones_lets_it_finish(ranks):
    ours = ranks.groups[0]
    first = ours.recv(1, 1, async_op=True)
    sent = ours.send(np.ones(LARGE), 1, async_op=True)
    last = ours.recv(1, 2, async_op=True)
    (received,) = ranks.start(lambda g: g.recv(0).sum(), [1])
    while not sent.done():
        pass
    assert received.result(PATIENCE) == LARGE and first.cancel() and last.cancel()


def test_a_rank_that_only_sends_still_hears_the_others(ranks):
    ours, stop = ranks.groups[0], threading.Event()
    ours.recv(1, async_op=True).add_done_callback(lambda _: stop.set())

    def chatter(group):
        while not stop.is_set():
            group.send(0, 0, 9)
            group.recv(0, 9)

    (chatting,) = ranks.start(chatter, [0])
    ranks.groups[1].send(np.ones(LARGE // 4), 0)
    try:
        chatting.result(PATIENCE)
    finally:
        stop.set()


def test_a_future_can_be_awaited_while_its_lane_is_in_a_collective(ranks):
    first = ranks.groups[0].barrier(async_op=True)
    (second,) = ranks.start(rl.Group.barrier, [0])
    ranks.results(rl.Group.barrier, [1, 2])
    assert concurrent.futures.wait([first], PATIENCE).done and not second.done()
    ranks.results(rl.Group.barrier, [1, 2])
    second.result(PATIENCE)


def test_ranks_that_share_cores_keep_their_affinity():
    def work(group):
        before = os.sched_getaffinity(0)
        for _ in range(200):
            group.barrier()
        return os.sched_getaffinity(0) == before

    with ranks_of(min(len(os.sched_getaffinity(0)) + 2, 8), "shm") as ranks:
        assert all(ranks.results(work))


def test_a_buffer_is_not_read_after_its_call_has_failed():
    """A receiver may copy straight from the sender's memory, which the sender may now reuse."""
    source = """
        world = rl.init()
        x = np.ones(40_000_000, "f4")
        world.sendrecv(0, 1 - world.rank, 1 - world.rank)
        if world.rank == 0:
            sent = world.send(x, 1, async_op=True)
            world.recv(1)
            world.abort("changed its mind")
            sent.exception()
            x[:] = 2
            print("done")
            sys.stdin.readline()
        else:
            received = world.recv(0, async_op=True)
            world.send(0, 0)
            print("right" if received.exception() or received.result().max() == 1 else "wrong")
    """
    with rank_processes(2, source, RINGLEADER_TRANSPORT="shm") as ranks:
        assert (hear(ranks[0]), finish(ranks[1])) == ("done", "right")
        tell(ranks[0])


def test_large_calls_work_where_a_peers_memory_cannot_be_read():
    source = """
        import ctypes
        world = rl.init()
        # With neither root's rights nor a dumpable process, the kernel refuses process_vm_readv.
        world.all_gather(np.ones(1)), world.sendrecv(0, 1 - world.rank, 1 - world.rank)
        if os.getuid() == 0:
            os.setuid(65534)
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
        world.barrier()
        x = np.arange(1_000_000) + world.rank
        for _ in range(3):
            theirs = world.sendrecv(x, 1 - world.rank, 1 - world.rank)
            assert (theirs == x + 1 - 2 * world.rank).all()
            assert (world.all_gather(x, stack=True)[1] == x + 1 - world.rank).all()
        print("right", flush=True)
        world.barrier()
        os._exit(0)
    """
    with rank_processes(2, source, RINGLEADER_TRANSPORT="shm") as ranks:
        assert [finish(rank) for rank in ranks] == ["right"] * 2
