import asyncio
import queue

import numpy as np
import pytest

import ringleader as rl
from ringleader.collective.mesh.mesh_state import GRACE
from ringleader.collective.transport import negotiation
from tests.harness.arrays import assert_same, random_array
from tests.harness.dtypes import DTYPES
from tests.harness.groups import TRANSPORTS, ranks_of
from tests.harness.waiting import PATIENCE


@pytest.fixture(scope="module", params=TRANSPORTS)
def ranks(request):
    with ranks_of(3, request.param) as ranks:
        yield ranks


def test_messages_are_ordered_for_each_source_and_tag(ranks):
    first, second, receiver = ranks.groups
    for number in range(6):
        first.send(number, 2, tag=number % 2)
        second.send(-number, 2)
    assert [int(receiver.recv(0, tag)) for tag in (1, 1, 0, 1, 0, 0)] == [1, 3, 0, 5, 2, 4]
    assert [int(receiver.recv(1)) for _ in range(6)] == [0, -1, -2, -3, -4, -5]


def test_any_array_arrives_as_it_was(ranks):
    for dtype in DTYPES:
        for array in (random_array(0, shape, dtype).T for shape in [(), (0, 2), (3, 4)]):
            ranks.groups[2].send(array, 0)
            assert_same(ranks.groups[0].recv(2), array)


def test_a_ring_of_large_messages_does_not_deadlock(ranks):
    def shift(g):
        return g.sendrecv(np.full(3_000_000, g.rank), (g.rank + 1) % 3, (g.rank - 1) % 3)

    for result, source in zip(ranks.results(shift), [2, 0, 1], strict=True):
        assert_same(result, np.full(3_000_000, source))


def test_a_pending_recv_holds_nothing_up(ranks):
    sender, receiver, _ = ranks.groups
    late, soon = (receiver.recv(0, tag, async_op=True) for tag in (7, -8))
    ranks.results(rl.Group.barrier)
    receiver.send(1, 0)
    sender.send(sender.recv(1), 1, tag=-8)
    sender.send(2, 1)
    assert (receiver.recv(0), soon.result(PATIENCE), late.done()) == (2, 1, False)
    sender.send(3, 1, tag=7)
    assert late.result(PATIENCE) == 3


def test_a_rank_may_send_to_itself(ranks):
    g, x = ranks.groups[1], np.ones(2)
    waiting = g.recv(1, async_op=True)
    g.send(x, 1)
    x[:] = 5
    assert (waiting.result(PATIENCE) == 1).all() and (g.sendrecv(x, 1, 1) == 5).all()


def test_an_out_that_does_not_fit_is_shown_beside_the_message(ranks):
    ranks.groups[1].send(np.ones((3, 2), "f4"), 0)
    with pytest.raises(ValueError, match=r"out is float64\[5\], but .* rank 1 .* float32\[3, 2\]"):
        ranks.groups[0].recv(1, out=np.empty(5))
    assert ranks.groups[0].recv(1).shape == (3, 2)


def test_a_bad_argument_is_raised_here_and_breaks_nothing(ranks):
    g = ranks.groups[0]
    for call in (
        lambda: g.send(1, 3),
        lambda: g.recv(-1),
        lambda: g.recv(1, 0.5),
        lambda: g.send(None, 1),
    ):
        with pytest.raises(rl.errors.InvalidArgumentError):
            call()
    ranks.results(rl.Group.barrier)


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_what_a_rank_sent_before_leaving_arrives_and_no_more(transport):
    with ranks_of(3, transport) as ranks:
        leaver, a, b = ranks.groups
        leaver.send(np.ones(1000), 1)
        leaver.close()
        a.send(a.recv(0).sum(), 2)
        assert b.recv(1) == 1000
        with pytest.raises(rl.errors.PeerLostError, match=r"recv\(src=0, tag=0\).*rank 0 .* left"):
            b.recv(0)


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_a_message_arrives_though_its_link_is_ready_after_the_goaway(transport, monkeypatch):
    answer = negotiation.answer

    async def starved(*arguments):
        await answer(*arguments)
        await asyncio.sleep(2 * GRACE)

    with ranks_of(2, transport) as ranks:
        leaver, receiver = ranks.groups
        monkeypatch.setattr(negotiation, "answer", starved)
        message = receiver.recv(0, async_op=True)
        leaver.send(7, 1)
        leaver.close()
        assert message.result(PATIENCE) == 7


def test_a_timeout_names_the_source_and_wakes_the_others():
    with ranks_of(3) as ranks:
        other = ranks.groups[2].recv(1, async_op=True)
        with pytest.raises(TimeoutError, match="waited 0.1 s for rank 1"):
            ranks.groups[0].recv(1, timeout=0.1)
        assert isinstance(other.exception(PATIENCE), rl.errors.DeadlineExceededError)


@pytest.mark.parametrize(
    "call",
    [
        lambda g, **options: g.recv(1, **options),
        lambda g, **options: g.send(np.ones(4_000_000), 1, **options),
        lambda g, **options: g.barrier(**options),
    ],
)
def test_a_timeout_holds_behind_a_more_patient_call(call):
    with ranks_of(2, timeout=None) as ranks:
        call(ranks.groups[0], async_op=True)
        hasty = call(ranks.groups[0], timeout=0.2, async_op=True)
        assert "waited 0.2 s for rank 1" in str(hasty.exception(PATIENCE))


def test_a_blocking_call_in_a_callback_is_refused_rather_than_stuck(ranks):
    sender, receiver, _ = ranks.groups
    refusals = queue.SimpleQueue()

    def refused(call):
        with pytest.raises(rl.errors.FailedPreconditionError, match="callback"):
            call()
        refusals.put(True)

    sent = sender.send(np.ones(4_000_000), 1, async_op=True)
    sent.add_done_callback(lambda _: refused(lambda: sender.send(1, 1)))
    received = receiver.recv(2, async_op=True)
    received.add_done_callback(lambda _: refused(lambda: receiver.recv(2)))
    receiver.recv(0)
    ranks.groups[2].send(1, 1)
    assert refusals.get(timeout=PATIENCE) and refusals.get(timeout=PATIENCE)


def test_closing_cancels_a_recv_that_nobody_answered():
    with ranks_of(2, timeout=None) as ranks:
        pending = [g.recv(1, async_op=True) for g in ranks.groups]
        for g, future in zip(ranks.groups, pending, strict=True):
            g.close()
            assert isinstance(future.exception(0), rl.errors.CancelledError)
