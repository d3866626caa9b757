"""When a call's copies run: after the caller's kernels, and beside the transfer."""

import concurrent.futures
import contextlib
import threading

import numpy as np
import pytest

from ringleader.collective.staging import pinned
from ringleader.collective.staging.mirror import Mirror
from ringleader.core import cuda
from tests.harness.gpus import Foreign, held, need_two_gpus
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE, eventually

pytestmark = pytest.mark.gpu

LENGTHS = [3, 400_000]


@pytest.fixture(scope="module", params=["shm", "tcp", "python"])
def pair(request):
    with ranks_of(2, request.param) as ranks:
        yield ranks


def zeros(length):
    return cuda.move(np.zeros(length), 0)


def values(array):
    """Read on another stream, so what a call has left in flight would be missed."""
    with cuda.running_on(0):
        return np.unique(cuda.to_host(array)).tolist()


def test_the_stream_that_the_program_chose_stays_current(pair, cupy):
    def program(group):
        with cupy.cuda.Stream.null:
            chosen = cupy.cuda.Stream(non_blocking=True).use()
            group.all_reduce(cupy.ones((2, 3)).T)
            return cupy.cuda.get_current_stream() == chosen

    assert pair.results(program) == [True, True]


@pytest.mark.parametrize("length", LENGTHS)
def test_calls_wait_for_the_stream_in_order_and_the_caller_does_not(pair, stream, length):
    (me, peer), x, seen = pair.groups, zeros(length), concurrent.futures.Future()
    with held(stream):
        x.fill(1)
        mine = [me.all_reduce(x, async_op=True), me.all_gather(5, async_op=True)]
        mine[0].add_done_callback(lambda done: seen.set_result(values(done.result())))
        theirs = [
            peer.all_reduce(np.ones(length), async_op=True),
            peer.all_gather(6, async_op=True),
        ]
        # Messages have a lane of their own.
        assert pair.results(lambda g: g.sendrecv(g.rank, 1 - g.rank, 1 - g.rank)) == [1, 0]
        assert not any(future.done() for future in mine + theirs)
    assert seen.result(PATIENCE) == values(theirs[0].result()) == [2]
    assert mine[1].result().tolist() == theirs[1].result().tolist() == [5, 6]


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("to", [0, 1])
def test_sends_wait_for_the_stream_in_order(pair, stream, length, to):
    me, x = pair.groups[0], zeros(length)
    with held(stream):
        x.fill(1)
        sends = [me.send(x, to, async_op=True), me.send(2, to, async_op=True)]
        pair.results(lambda g: g.barrier())
        assert pair.groups[to].probe(timeout=0) is None
    assert [values(pair.groups[to].recv(0)) for _ in sends] == [[1], [2]]
    assert [send.result() for send in sends] == [None] * 2


@pytest.mark.parametrize("length", LENGTHS)
def test_a_receive_fills_out_after_the_kernels_that_use_it(pair, stream, length):
    (me, peer), out = pair.groups, zeros(length)
    with held(stream):
        out.fill(1)
        receive = me.recv(1, out=out, async_op=True)
        peer.send(np.full(length, 2.0), 0)
        peer.send(0, 0, tag=1)
        me.recv(1, tag=1)
        assert not receive.done()
        assert not receive.cancel()
    assert receive.result() is out
    assert values(out) == [2]


def test_a_call_does_not_wait_for_later_kernels(pair, stream):
    """As when a backward pass goes on with the next bucket."""
    (me, peer), first, second = pair.groups, zeros(400_000), zeros(400_000)
    futures = [me.all_reduce(first, async_op=True)]
    with held(stream):
        futures.append(me.all_reduce(second, out=second, async_op=True))
        peer.all_reduce(np.ones(400_000))
        assert values(futures[0].result(PATIENCE)) == [1]
    peer.all_reduce(np.ones(400_000))
    assert values(futures[1].result()) == [1]


def test_a_producer_orders_its_own_stream_before_the_call(cupy, pair, stream):
    (me, peer), x, own = pair.groups, zeros(3), cupy.cuda.Stream(non_blocking=True)

    def export(**options):
        with own:
            return x.__dlpack__(**options)

    foreign = Foreign(x)
    foreign.__dlpack__ = export
    with held(own):
        with own:
            x.fill(1)
        future = me.all_reduce(foreign, async_op=True)
    assert values(peer.all_reduce(np.ones(3))) == values(future.result()) == [2]


@pytest.mark.parametrize("transport", ["shm", "python"])
def test_a_lanes_thread_makes_no_context_on_another_gpu(cupy, transport, monkeypatch):
    need_two_gpus()
    if not getattr(cupy, "IS_FAKE", False):
        pytest.skip("it watches the fake's contexts")
    x, bound, bind = cuda.move(np.ones(3), 1), set(), cupy.cuda.driver.bind

    def watch(gpu):
        bound.update([] if threading.current_thread() is threading.main_thread() else [gpu])
        bind(gpu)

    with ranks_of(2, transport) as ranks:
        (me, peer), ended = ranks.groups, threading.Semaphore(0)
        monkeypatch.setattr(cupy.cuda.driver, "bind", watch)
        monkeypatch.setattr(pinned, "pool", pinned.Pool())
        with cupy.cuda.Device(1), held(cupy.cuda.get_current_stream()):
            # A receive pins memory for its result before it has any other use for CUDA.
            for future in me.sendrecv(x, None, 1, async_op=True), me.all_gather(x, async_op=True):
                future.add_done_callback(lambda _: ended.release())
        peer.send(np.ones(3), 0)
        peer.all_gather(np.ones(3))
        assert ended.acquire(timeout=PATIENCE) and ended.acquire(timeout=PATIENCE)
    assert bound == {1}


@contextlib.contextmanager
def last_chunks_held(cupy, monkeypatch):
    """Let only the first three quarters of a download's chunks reach the host."""
    download, queued = Mirror.download, []
    with contextlib.ExitStack() as holds:

        def download_or_hold(mirror, chunks):
            if len(queued) == len(mirror.chunks) * 3 // 4:
                with mirror.copies.current():
                    holds.enter_context(held(cupy.cuda.get_current_stream()))
            queued.append(chunks)
            download(mirror, chunks)

        with monkeypatch.context() as patch:
            patch.setattr(Mirror, "download", download_or_hold)
            yield


TRANSFERS = {
    "all_reduce": lambda g, x, out: g.all_reduce(x, out=out, async_op=True),
    "broadcast": lambda g, x, out: g.broadcast(x, out=out, async_op=True),
    "dict": lambda g, x, out: g.all_reduce(
        {"small": 1, "x": x}, out={"small": np.array(0), "x": out}, async_op=True
    ),
    "message": lambda g, x, out: (
        g.recv(0, out=out, async_op=True) if g.rank else g.send(x, 1, async_op=True)
    ),
}


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("name", TRANSFERS)
def test_the_first_chunks_reach_a_peers_gpu_before_the_last_leave_ours(
    cupy, monkeypatch, transport, name
):
    length = 1 << 21
    x, out, call = cuda.move(np.ones(length), 0), zeros(length), TRANSFERS[name]
    with ranks_of(2, transport) as ranks:
        sender, receiver = ranks.groups
        futures = [call(receiver, np.zeros(length), out)]
        with last_chunks_held(cupy, monkeypatch):
            futures.append(call(sender, x, np.empty(length)))
            eventually(lambda: values(out[:1000]) == [1], "the first chunk")
            assert values(out[-1000:]) == [0]
            assert not any(future.done() for future in futures)
        assert [future.exception() for future in futures] == [None] * 2
        assert values(out) == [1]
