"""Wildcards, probes, `out`, futures and flow control, as a user of `Group` sees them."""

import asyncio
import concurrent.futures
import queue
import random

import numpy as np
import pytest

import ringleader as rl
from ringleader.errors import InvalidArgumentError, PeerLostError
from tests.harness.arrays import assert_same, random_array
from tests.harness.cases import LAYOUTS
from tests.harness.groups import TRANSPORTS, ranks_of
from tests.harness.processes import finish, hear, rank_processes, tell
from tests.harness.waiting import PATIENCE, eventually

CREDIT, OVERHEAD = 8 << 20, 128
LARGE = 4_000_000  # Elements, which make 32 MB.
FLUSH = 1000  # A tag that only `deliver` uses.


@pytest.fixture(scope="module", params=TRANSPORTS)
def ranks(request):
    with ranks_of(3, request.param) as ranks:
        yield ranks


@pytest.fixture(scope="module", params=["shm", "tcp", pytest.param("grpc", marks=pytest.mark.slow)])
def pair(request):
    """For the tests that move many bytes."""
    with ranks_of(2, request.param) as pair:
        yield pair


def deliver(sender, receiver, x, tag=0):
    """Send a message and see that it has arrived, without looking at it."""
    sender.send(x, receiver.rank, tag)
    sender.send(0, receiver.rank, FLUSH)
    receiver.recv(sender.rank, FLUSH)


def described(message):
    return message.src, message.tag, message.dtype, message.shape


def results_of(futures):
    return [future.result(PATIENCE) for future in futures]


def test_any_source_keeps_to_its_tag(ranks):
    first, second, receiver = ranks.groups
    deliver(first, receiver, 10, tag=1)
    for g in ranks.groups:
        g.send(g.rank, 2, tag=-1)
    assert sorted(int(receiver.recv(rl.ANY, -1)) for _ in range(3)) == [0, 1, 2]
    waiting = receiver.recv(rl.ANY, async_op=True)
    second.send(11, 2)
    assert (waiting.result(PATIENCE), receiver.recv(rl.ANY, 1)) == (11, 10)


def test_any_tag_keeps_to_its_source_and_to_the_order_sent(ranks):
    first, second, receiver = ranks.groups
    deliver(second, receiver, 10)
    tags = [5, -1, 0, 5, 2]
    for tag in tags:
        first.send(tag, 2, tag)
    assert [int(receiver.recv(0, rl.ANY)) for _ in tags] == tags
    assert receiver.recv(rl.ANY, rl.ANY) == 10


def test_pending_recvs_match_in_the_order_made(ranks):
    sender, receiver, _ = ranks.groups
    patterns = [(0, 3), (rl.ANY, rl.ANY), (0, 3), (rl.ANY, 3), (0, rl.ANY), (0, 3)]
    pending = [receiver.recv(src, tag, async_op=True) for src, tag in patterns]
    for number in range(6):
        sender.send(number, 1, tag=3)
    assert results_of(pending) == [*range(6)]


def test_a_wildcard_takes_nothing_from_a_collective(ranks):
    pending = ranks.groups[0].recv(rl.ANY, rl.ANY, async_op=True)
    assert ranks.results(lambda g: g.all_reduce(1)) == [3] * 3
    assert ranks.results(lambda g: g.probe(timeout=0)) == [None] * 3
    ranks.groups[1].send(7, 0)
    assert pending.result(PATIENCE) == 7


@pytest.mark.parametrize(
    "take",
    [
        lambda g: g.recv(rl.ANY),
        lambda g: g.recv(rl.ANY, rl.ANY),
        lambda g: g.recv(g.probe().src),
        lambda g: g.recv(rl.ANY, g.probe().tag),
    ],
    ids=["any source", "any source and tag", "the probed source", "the probed tag"],
)
def test_no_sender_starves(ranks, take):
    receiver, served = ranks.groups[1], []
    for src in (0, 0, 2, 2):
        deliver(ranks.groups[src], receiver, src)
    for _ in range(16):
        served.append(src := int(take(receiver)))
        deliver(ranks.groups[src], receiver, src)
    assert sorted(int(take(receiver)) for _ in range(4)) == [0, 0, 2, 2]
    assert min(served.count(0), served.count(2)) >= 4


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_any_source_fails_only_once_every_other_rank_has_left(transport):
    with ranks_of(3, transport) as ranks:
        receiver, early, late = ranks.groups
        first, second, third = (receiver.recv(rl.ANY, async_op=True) for _ in range(3))
        early.send(1, 0)
        early.close()
        assert first.result(PATIENCE) == 1
        late.send(2, 0)
        late.close()
        assert second.result(PATIENCE) == 2
        assert isinstance(third.exception(PATIENCE), PeerLostError)
        with pytest.raises(PeerLostError):
            receiver.recv(rl.ANY)


def test_a_bad_peer_or_tag_is_refused_and_sends_nothing(ranks):
    g = ranks.groups[0]
    for call in (
        lambda: g.send(1, rl.ANY),
        lambda: g.send(1, 1, rl.ANY),
        lambda: g.send_object(1, rl.ANY),
        lambda: g.send_object(1, 1, rl.ANY),
        lambda: g.sendrecv(1, rl.ANY, 1),
        lambda: g.sendrecv(1, 1, 1, rl.ANY),
        lambda: g.sendrecv(1, 1, -1),
        lambda: g.send(1, -1),
        lambda: g.recv(-1),
        lambda: g.recv(-2),
        lambda: g.recv_object(-1),
        lambda: g.probe(-1),
        lambda: g.probe(3),
        lambda: g.send_object(object(), 1),
    ):
        with pytest.raises(InvalidArgumentError):
            call()
    g.send(7, 1)
    assert ranks.groups[1].recv(0, rl.ANY) == 7


def test_a_probe_describes_a_message_and_leaves_it(ranks):
    _, sender, receiver = ranks.groups
    for shape, dtype in [((), "i8"), ((0, 2), "?"), ((3, 4), "f2"), ((50_000,), "c8")]:
        (waiting,) = ranks.start(rl.Group.probe, [2])
        sender.send(x := random_array(0, shape, dtype), 2, tag=-4)
        patterns = [(), (1,), (1, -4), (rl.ANY, -4)]
        for message in (waiting.result(PATIENCE), *(receiver.probe(*each) for each in patterns)):
            assert described(message) == (1, -4, x.dtype, shape)
        out = np.empty(message.shape, message.dtype)
        assert_same(receiver.recv(message.src, message.tag, out=out), x)
        assert receiver.probe(timeout=0) is None


def test_a_probe_that_finds_nothing_gives_none_and_breaks_nothing(ranks):
    sender, receiver, _ = ranks.groups
    pending = receiver.recv(2, async_op=True)
    assert receiver.probe(timeout=0.02) is None
    sender.send(1, 1, tag=5)
    assert eventually(lambda: receiver.probe(timeout=0)).tag == 5
    assert receiver.probe(0, 6, timeout=0) is None and receiver.probe(2, timeout=0.02) is None
    ranks.groups[2].send(2, 1)
    assert (receiver.recv(0, 5), pending.result(PATIENCE)) == (1, 2)
    ranks.results(rl.Group.barrier)


@pytest.mark.parametrize("order", [(0, 2), (2, 0)])
def test_recv_takes_the_probed_message_whatever_came_since(ranks, order):
    (early, late), receiver = order, ranks.groups[1]
    ranks.groups[early].send(early, 1, tag=8)
    assert receiver.probe().src == early
    deliver(ranks.groups[late], receiver, late, tag=7)
    assert receiver.probe().src == early
    assert [int(receiver.recv(rl.ANY, rl.ANY)) for _ in order] == [early, late]


def test_none_is_no_peer(ranks):
    g, out = ranks.groups[0], np.ones(3)
    for call in (
        lambda **options: g.send(out, None, **options),
        lambda **options: g.recv(None, **options),
        lambda **options: g.recv(None, out=out, **options),
        lambda **options: g.sendrecv(np.zeros(3), None, None, out=out, **options),
        lambda **options: g.send_object("lost", None, **options),
        lambda **options: g.recv_object(None, **options),
    ):
        assert call() is None and call(async_op=True).result(PATIENCE) is None
    assert (out == 1).all()
    ranks.results(rl.Group.barrier)
    assert ranks.results(lambda g: g.probe(timeout=0)) == [None] * 3


def test_a_shift_along_a_line_leaves_the_first_out_alone(ranks):
    outs = np.full((3, 2), -1)

    def shift(g):
        dst, src = [1, 2, None][g.rank], [None, 0, 1][g.rank]
        return g.sendrecv(np.full(2, g.rank), dst, src, out=outs[g.rank])

    assert [result is None for result in ranks.results(shift)] == [True, False, False]
    assert outs.tolist() == [[-1, -1], [0, 0], [1, 1]]


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2), (20_000, 2)], ids=str)
def test_recv_fills_any_out_whether_it_or_the_message_is_first(ranks, shape):
    sender, _, receiver = ranks.groups
    x = random_array(0, shape, "f4")
    for name in sorted(LAYOUTS.keys() - {"read-only"}):
        early, late = (LAYOUTS[name](np.zeros_like(x)) for _ in range(2))
        pending = receiver.recv(0, out=early, async_op=True)
        sender.send(x, 2)
        deliver(sender, receiver, LAYOUTS[name](x))
        assert pending.result(PATIENCE) is early and receiver.recv(0, out=late) is late
        assert (early == x).all() and (late == x).all(), name


@pytest.mark.parametrize("length", [5, 100_000, CREDIT // 8 + 1])
@pytest.mark.parametrize(
    "places",
    [
        lambda buffer, n: (buffer[:n],) * 2,
        lambda buffer, n: (buffer[:n], buffer[1 : n + 1]),
        lambda buffer, n: (buffer[1 : n + 1], buffer[:n]),
        lambda buffer, n: (buffer[:n], buffer[::2]),
        lambda buffer, n: (buffer[:n], buffer[:n].view(">i8")),
    ],
    ids=["identical", "ahead", "behind", "strided", "big-endian"],
)
def test_sendrecv_may_receive_over_what_it_sends(pair, places, length):
    def swap(g):
        x, out = places(np.empty(2 * length, "i8"), length)
        for peer in (1 - g.rank, g.rank):
            x[:] = np.arange(length) + 7 * g.rank
            assert g.sendrecv(x, peer, peer, out=out) is out
            assert (out == np.arange(length) + 7 * peer).all()

    pair.results(swap)


@pytest.mark.parametrize("length", [4, LARGE])
def test_an_out_that_does_not_fit_leaves_the_message(pair, length):
    sender, receiver = pair.groups
    x = np.arange(length)
    misfits = [np.zeros(shape, x.dtype) for shape in (length - 1, length + 1, (2, length // 2))]
    misfits.append(np.zeros(length, "f8"))
    pending = receiver.recv(0, out=misfits[0], async_op=True)
    sent = [sender.send(each, 1, async_op=True) for each in (x, 7)]
    assert isinstance(pending.exception(PATIENCE), InvalidArgumentError)
    for out in (*misfits, np.broadcast_to(np.zeros_like(x), length)):
        with pytest.raises(InvalidArgumentError, match="out"):
            receiver.recv(0, out=out)
        assert not out.any()
    assert_same(receiver.recv(0, out=np.empty_like(x)), x)
    assert receiver.recv(0) == 7
    results_of(sent)


def test_a_message_that_one_pending_recv_refuses_goes_to_the_next(ranks):
    sender, receiver, _ = ranks.groups
    wrong, right = (receiver.recv(0, out=np.zeros(n), async_op=True) for n in (2, 3))
    sender.send(np.ones(3), 1)
    assert isinstance(wrong.exception(PATIENCE), InvalidArgumentError)
    assert_same(right.result(PATIENCE), np.ones(3))


@pytest.mark.parametrize("length", [4, LARGE])
@pytest.mark.parametrize("wrong", [[1], [0, 1]], ids=["one side", "both sides"])
def test_a_sendrecv_whose_out_does_not_fit_still_sends_and_leaves_the_message(pair, wrong, length):
    def swap(g):
        x, peer = np.full(length, g.rank), 1 - g.rank
        if g.rank not in wrong:
            return g.sendrecv(x, peer, peer)
        with pytest.raises(InvalidArgumentError, match="out"):
            g.sendrecv(x, peer, peer, out=np.zeros(3, x.dtype))
        return g.recv(peer)

    for result, source in zip(pair.results(swap), [1, 0], strict=True):
        assert result.shape == (length,) and (result == source).all()


def test_a_cancelled_recv_takes_nothing(ranks):
    sender, receiver, _ = ranks.groups
    out = np.array(0)
    cancelled = [receiver.recv(src, out=out, async_op=True) for src in (0, rl.ANY)]
    cancelled.append(receiver.recv_object(0, async_op=True))
    kept = receiver.recv(0, async_op=True)
    assert all(future.cancel() and future.cancelled() for future in cancelled)
    assert not concurrent.futures.wait(cancelled, PATIENCE).not_done
    with pytest.raises(concurrent.futures.CancelledError):
        cancelled[0].result(PATIENCE)
    sender.send(1, 1)
    sender.send(2, 1)
    assert (kept.result(PATIENCE), receiver.recv(0), out) == (1, 2, 0)
    assert not kept.cancel() and not kept.cancelled()


def test_a_cancel_that_races_with_the_message_loses_nothing(ranks):
    sender, receiver, _ = ranks.groups
    for number in range(50):
        pending = receiver.recv(0, async_op=True)
        sender.send(number, 1)
        assert (receiver.recv(0) if pending.cancel() else pending.result(PATIENCE)) == number


def test_futures_work_with_wait_and_as_completed(ranks):
    receiver = ranks.groups[0]
    slow, fast = pending = [receiver.recv(src, async_op=True) for src in (1, 2)]
    assert all(isinstance(future, concurrent.futures.Future) for future in pending)
    ranks.groups[2].send(2, 0)
    done, left = concurrent.futures.wait(pending, PATIENCE, concurrent.futures.FIRST_COMPLETED)
    assert (done, left) == ({fast}, {slow})
    with pytest.raises(TimeoutError):
        slow.result(0.01)
    completed = concurrent.futures.as_completed(pending, PATIENCE)
    assert next(completed) is fast
    sent = ranks.groups[1].send(1, 0, async_op=True)
    assert next(completed) is slow and results_of([slow, fast, sent]) == [1, 2, None]


def test_a_callback_runs_with_nobody_waiting_and_may_post_the_next_recv(ranks):
    sender, receiver, _ = ranks.groups
    heard = queue.SimpleQueue()

    def listen(previous=None):
        if previous is not None:
            heard.put(int(previous.result()))
        if previous is None or previous.result() < 4:
            receiver.recv(0, async_op=True).add_done_callback(listen)

    listen()
    for number in range(5):
        sender.send(number, 1)
    assert [heard.get(timeout=PATIENCE) for _ in range(5)] == [*range(5)]


def test_asyncio_awaits_and_cancels_futures(ranks):
    async def main():
        unanswered = asyncio.wrap_future(pending := ranks.groups[0].recv(1, 9, async_op=True))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(unanswered, 0.01)
        shifts = [
            g.sendrecv(g.rank, (g.rank + 1) % 3, (g.rank - 1) % 3, async_op=True)
            for g in ranks.groups
        ]
        sums = [g.all_reduce(1, async_op=True) for g in ranks.groups]
        everything = asyncio.gather(*map(asyncio.wrap_future, shifts + sums))
        assert await asyncio.wait_for(everything, PATIENCE) == [2, 0, 1, 3, 3, 3]
        assert pending.cancelled()

    asyncio.run(main())


def test_objects_arrive_as_copies(ranks):
    _, sender, receiver = ranks.groups
    values = [None, 0, "é", b"\0" * 100_000, {"a": [True, 1.5, 10**30, {}]}]
    pending = receiver.recv_object(1, 3, async_op=True)
    for value in values:
        sender.send_object(value, 2)
    sender.send_object((x := random_array(0, (4, 3), "f4").T, "x"), dst=2, tag=3)
    array, name = pending.result(PATIENCE)
    assert_same(array, x)
    assert name == "x" and [receiver.recv_object(rl.ANY, rl.ANY) for _ in values] == values


def test_an_object_is_not_received_as_an_array_nor_an_array_as_an_object(ranks):
    sender, receiver, _ = ranks.groups
    pending = receiver.recv(0, 2, async_op=True)
    sender.send_object([1, 2], 1, tag=2)
    sender.send(np.zeros(8, "u1"), 1, tag=2)
    assert isinstance(pending.exception(PATIENCE), InvalidArgumentError)
    with pytest.raises(InvalidArgumentError):
        receiver.recv(0, 2)
    assert described(receiver.probe()) == (0, 2, np.dtype(object), ())
    assert receiver.recv_object(0, 2) == [1, 2]
    with pytest.raises(InvalidArgumentError):
        receiver.recv_object(0, 2)
    assert_same(receiver.recv(0, 2), np.zeros(8, "u1"))


def test_threads_send_and_receive_at_once(ranks):
    lengths = [1, 30_000, 10, 2000] * 5

    def send(g, tag):
        for number, length in enumerate(lengths):
            g.send(np.full(length, 100 * tag + number), (g.rank + 1) % 3, tag)

    def receive(g, tag):
        for number, length in enumerate(lengths):
            x = g.recv(rl.ANY if tag else (g.rank - 1) % 3, tag)
            assert x.shape == (length,) and (x == 100 * tag + number).all()

    jobs = [(job, g, tag) for job in (receive, send) for g in ranks.groups for tag in range(3)]
    with concurrent.futures.ThreadPoolExecutor(len(jobs)) as threads:
        running = [threads.submit(*job) for job in jobs]
        assert ranks.results(lambda g: sum(g.all_reduce(1) for _ in range(10))) == [30] * 3
        results_of(running)


def test_threads_that_share_a_wildcard_get_each_message_once(ranks):
    def receive():
        return [int(ranks.groups[2].recv(rl.ANY)) for _ in range(20)]

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        shares = [threads.submit(receive) for _ in range(4)]
        ranks.results(lambda g: [g.send(n, 2) for n in range(g.rank, 80, 2)], [0, 1])
        assert sorted(n for share in results_of(shares) for n in share) == [*range(80)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_random_traffic_arrives_whole_and_in_order(ranks, seed):
    rng = random.Random(seed)
    lengths = [CREDIT // 8 + 1, *(rng.randint(1, 2 ** rng.randrange(16)) for _ in range(200))]
    rng.shuffle(lengths)
    # Each is a source, a destination and a tag. A message starts with its number.
    routes = [[rng.randrange(3) for _ in range(3)] for _ in lengths]

    def message(number):
        return np.arange(number, number + lengths[number])

    def play(g):
        rng = random.Random(f"{seed} {g.rank}")
        sent = [
            g.send(message(number), dst, tag, async_op=True)
            for number, (src, dst, tag) in enumerate(routes)
            if src == g.rank
        ]
        due = {n: (src, tag) for n, (src, dst, tag) in enumerate(routes) if dst == g.rank}
        while due:
            src, tag = (rng.choice([each, rl.ANY]) for each in rng.choice([*due.values()]))
            if probed := rng.random() < 0.3:
                seen = g.probe(src, tag)
                x = g.recv(src, tag, out=np.empty(seen.shape, seen.dtype))
            else:
                x = g.recv(src, tag, async_op=True).result() if len(due) % 2 else g.recv(src, tag)
            sender = due[number := int(x[0])][0]
            assert src is rl.ANY or src == sender
            assert not probed or (seen.src, seen.tag) == due[number]
            matching = [n for n in due if due[n][0] == sender and tag in (rl.ANY, due[n][1])]
            assert number == matching[0] and np.array_equal(x, message(number))
            del due[number]
        results_of(sent)

    ranks.results(play)
    assert ranks.results(lambda g: g.probe(timeout=0)) == [None] * 3


@pytest.mark.parametrize(
    "sizes",
    [[8] * 1000 + [1000] * 2000 + [1_000_000] * 5, [1_000_000] * 8, [CREDIT - OVERHEAD]],
    ids=["thousands", "megabytes", "one"],
)
def test_sends_within_the_credit_do_not_wait_for_their_recv(pair, sizes):
    assert sum(sizes) + OVERHEAD * len(sizes) <= CREDIT
    sender, receiver = pair.groups
    buffer = np.empty(max(sizes), "u1")
    for _ in range(2):  # Receiving gives the credit back.
        for number, size in enumerate(sizes):
            buffer[:size] = number % 251
            sender.send(buffer[:size], 1)
        buffer[:] = 255
        for number, size in enumerate(sizes):
            x = receiver.recv(0)
            assert x.shape == (size,) and (x == number % 251).all()


def test_a_large_send_waits_for_its_recv(pair):
    sender, receiver = pair.groups
    sent = sender.send(x := np.arange(LARGE), 1, async_op=True)
    assert described(receiver.probe()) == (0, 0, x.dtype, x.shape)
    pair.results(rl.Group.barrier)
    assert not sent.done() and not sent.cancel()
    assert_same(receiver.recv(0), x)
    assert sent.result(PATIENCE) is None


def test_a_recv_on_another_tag_is_served_from_behind_large_sends(pair):
    sender, receiver = pair.groups
    x, out = np.arange(LARGE + 3), np.empty(LARGE, int)
    sent = [sender.send(x[n : n + LARGE], 1, tag, async_op=True) for n, tag in enumerate([0, 0, 1])]
    sender.send(7, 1, tag=2)
    assert receiver.recv(0, 2) == 7
    assert not any(future.done() for future in sent)
    for n, tag in [(2, 1), (0, 0), (1, 0)]:
        assert np.array_equal(receiver.recv(0, tag, out=out), x[n : n + LARGE])
    results_of(sent)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_flood_of_sends_does_not_fill_the_receivers_memory(transport):
    source = f"""
        import psutil
        with rl.init(transport={transport!r}, timeout={PATIENCE}) as g:
            x, lengths = np.ones({LARGE}), [{LARGE}] * 8 + [125_000] * 128
            g.sendrecv(0, 1 - g.rank, 1 - g.rank)
            before = psutil.Process().memory_info().rss
            pending = g.recv(1 - g.rank, tag=1, async_op=True)
            g.barrier()
            if g.rank == 0:
                sent = [g.send(x[:length], 1, async_op=True) for length in lengths]
            g.barrier()
            assert g.probe(tag=2, timeout=0.2) is None
            print(psutil.Process().memory_info().rss - before)
            if g.rank == 1:
                assert all(g.recv(0, out=x[:length])[-1] == 1 for length in lengths)
            g.send(0, 1 - g.rank, tag=1)
            pending.result()
    """
    with rank_processes(2, source) as ranks:
        assert max(int(finish(rank)) for rank in ranks) < 48 << 20


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_asynchronous_calls_finish_on_the_peer_while_this_rank_holds_the_gil(transport):
    source = f"""
        import ctypes
        with rl.init(transport={transport!r}, timeout={PATIENCE}) as g:
            peer = 1 - g.rank
            g.sendrecv(g.all_reduce(0), peer, peer)
            x = np.full({LARGE}, g.rank + 1.0)
            if g.rank == 1:
                input()
            sums = [g.all_reduce(x[n : n + 1_000_000 + n], async_op=True) for n in range(3)]
            sent = [g.send(x, peer, async_op=True) for _ in range(2)]
            received = [g.recv(peer, out=out, async_op=True) for out in (np.empty_like(x), None)]
            if g.rank == 0:
                libc = ctypes.PyDLL(None)
                libc.write(1, b"holding\\n", 8)
                libc.read(0, ctypes.c_buffer(1), 1)
            assert all((future.result() == 3).all() for future in sums)
            assert all((future.result() == peer + 1).all() for future in received)
            assert all(future.result() is None for future in sent)
            print("finished")
    """
    with rank_processes(2, source) as (holder, peer):
        assert hear(holder) == "holding"
        tell(peer)
        assert hear(peer) == "finished"
        tell(holder)
        assert (finish(holder), finish(peer)) == ("finished", "")


def test_recv_into_takes_what_fits_and_says_who_sent_it(ranks):
    receiver, sender, _ = ranks.groups
    sender.send(np.ones((2, 2)), 0, 7)
    for unfit in (np.zeros(3), np.zeros(4, int)):
        with pytest.raises(InvalidArgumentError, match="still waiting"):
            receiver.recv_into(unfit, 1, 7)
    out = np.full(6, 5.0)
    assert receiver.recv_into(out, rl.ANY, rl.ANY) == (1, 7)
    assert out.tolist() == [1, 1, 1, 1, 5, 5]
    pending = receiver.recv_into(out[::2], rl.ANY, 8, async_op=True)
    sender.send(np.zeros(2), 0, 8)
    assert pending.result(PATIENCE) == (1, 8) and out.tolist() == [0, 1, 0, 1, 5, 5]


def test_a_groups_timeout_can_be_set():
    with ranks_of(2) as ranks:
        group = ranks.groups[0]
        with pytest.raises(InvalidArgumentError, match="timeout"):
            group.timeout = -1
        assert group.timeout == PATIENCE
        group.timeout = 0.05
        with pytest.raises(rl.errors.DeadlineExceededError, match="0.05 s"):
            group.recv(1)
