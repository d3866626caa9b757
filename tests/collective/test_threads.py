"""Threads that share a group, and the order of callbacks."""

import concurrent.futures
import queue
import threading

import numpy as np
import pytest

from ringleader.errors import FailedPreconditionError
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE, eventually


@pytest.fixture(scope="module", params=["shm", "python"])
def world(request):
    with ranks_of(2, request.param) as ranks:
        yield ranks


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.mark.parametrize("first", [lambda g: g.all_reduce(1), lambda g: g.all_gather_object(1)])
@pytest.mark.parametrize(
    "second",
    [
        lambda g: g.all_reduce(100),
        lambda g: g.all_reduce({"x": 100}),
        lambda g: g.all_reduce(100, async_op=True).result(),
    ],
)
def test_calls_that_overlap_all_raise(world, pool, first, second):
    mine, theirs = world.results(lambda g: g.split(0))
    with mine, theirs:
        blocked = pool.submit(first, mine)
        eventually(lambda: mine._communicator.lane.pending(1))
        with pytest.raises(FailedPreconditionError, match=r"rank 0 .* two threads .* split\(\)"):
            second(mine)
        assert isinstance(blocked.exception(PATIENCE), FailedPreconditionError)
        with pytest.raises(FailedPreconditionError, match="two threads"):
            theirs.recv(0)


def test_threads_may_take_turns_and_send_meanwhile(world, pool):
    def program(g):
        pending = pool.submit(g.all_reduce, 1, async_op=True).result()
        second = g.all_reduce(10)
        return [pending.result(), second, pool.submit(g.all_reduce, 100).result()]

    assert world.results(program) == [[2, 20, 200]] * 2
    mine, theirs = world.groups
    blocked = pool.submit(mine.all_reduce, 1)
    mine.send(5, 1)
    assert theirs.all_reduce(theirs.recv(0)) == blocked.result(PATIENCE) == 6


def test_threads_with_a_split_each_do_not_mix(world, pool):
    def sums(g, value):
        with g:
            return {int(g.all_reduce(value)) for _ in range(100)}

    def program(g):
        return [*pool.map(sums, [g.split(0), g.split(0)], [1, 100])]

    assert world.results(program) == [[{2}, {200}]] * 2


@pytest.mark.parametrize(
    "call",
    [
        lambda g: g.all_reduce(np.ones(1), async_op=True),
        lambda g: (g.send(1, 1 - g.rank), g.recv(1 - g.rank, async_op=True))[1],
        lambda g: g.sendrecv(1, 1 - g.rank, 1 - g.rank, async_op=True),
    ],
)
def test_callbacks_run_in_the_order_of_their_calls(world, call):
    def program(g):
        order = queue.SimpleQueue()
        for number in range(300):
            call(g).add_done_callback(lambda _, number=number: order.put(number))
        return [order.get(timeout=PATIENCE) for _ in range(300)]

    assert world.results(program) == [[*range(300)]] * 2


def test_a_finished_future_waits_only_for_earlier_callbacks(world):
    mine, theirs = world.groups
    order, gate = queue.SimpleQueue(), threading.Event()
    futures = [mine.barrier(async_op=True) for _ in range(4)]
    futures[0].add_done_callback(lambda _: (gate.wait(PATIENCE), futures[2].result(), order.put(0)))
    for _ in futures:
        theirs.barrier()
    futures[3].result()
    for number in (3, 2, 1):
        futures[number].add_done_callback(lambda _, number=number: order.put(number))
    assert futures[3].done() and order.empty()
    gate.set()
    assert [order.get(timeout=PATIENCE) for _ in futures] == [0, 1, 2, 3]


def test_a_pending_receive_holds_up_no_callback(world):
    g, ran = world.groups[0], []
    pending = g.recv(1, 99, async_op=True)
    pending.add_done_callback(ran.append)
    (sent := g.send(1, 0, async_op=True)).result()
    sent.add_done_callback(ran.append)
    assert ran == [sent] and g.recv(0) == 1 and pending.cancel()
    eventually(lambda: ran == [sent, pending])
