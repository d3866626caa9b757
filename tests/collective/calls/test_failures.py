"""Asynchronous calls whose failures nobody reads."""

import concurrent.futures
import subprocess

import numpy as np
import pytest

import ringleader as rl
from ringleader.errors import AbortedError, InvalidArgumentError, MismatchError, PeerLostError
from tests.harness.groups import ranks_of
from tests.harness.processes import python
from tests.harness.waiting import PATIENCE, eventually


@pytest.fixture(scope="module", params=["shm", "python"])
def world(request):
    with ranks_of(2, request.param) as ranks:
        yield ranks


@pytest.fixture
def pair(world):
    """Two ranks of a group that the test may break and close."""
    groups = world.results(lambda g: g.split(0))
    yield groups
    for group in groups:
        group.close()


def mismatch(g):
    return g.all_reduce(np.ones(1 + g.rank), async_op=True)


def ended(future):
    assert concurrent.futures.wait([future], PATIENCE).done
    return future


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (mismatch, MismatchError),
        (lambda g: mismatch(g).add_done_callback(id), MismatchError),
        (lambda g: g.all_reduce({1}, async_op=True), InvalidArgumentError),
        (lambda g: g.split(0.5, async_op=True), InvalidArgumentError),
        (
            lambda g: ended(g.sendrecv(1, g.rank, g.rank, out=np.ones(2), async_op=True)),
            InvalidArgumentError,
        ),
    ],
)
def test_leaving_raises_once(world, call, kind):
    def program(parent):
        with pytest.raises(kind, match="an asynchronous call failed"), parent.split(0) as g:
            call(g)
        g.close()

    world.results(program)


def test_what_was_read_or_cancelled_is_not_raised(world):
    def program(parent):
        with parent.split(0) as g:
            assert isinstance(mismatch(g).exception(), MismatchError)
            with pytest.raises(MismatchError):
                mismatch(g).result()
            mismatch(g).add_done_callback(lambda future: future.exception())
            assert g.split(0.5, async_op=True).exception()
            assert g.sendrecv(1, g.rank, g.rank, out=np.ones(2), async_op=True).exception()
            assert g.recv(1 - g.rank, 7, async_op=True).cancel()
            return g.recv(1 - g.rank, 8, async_op=True)

    for pending in world.results(program):
        assert isinstance(pending.exception(), rl.errors.CancelledError)


def test_reading_one_mismatch_does_not_excuse_another(pair):
    for first, _ in [(mismatch(g), mismatch(g)) for g in pair]:
        assert first.exception()
    for group in pair:
        with pytest.raises(MismatchError, match="call 2"):
            group.close()


def test_a_broken_group_need_be_heard_of_once(pair):
    futures = [pair[0].barrier(async_op=True), pair[0].recv(1, async_op=True)]
    pair[1].recv(0, async_op=True)
    pair[1].abort("enough")
    with pytest.raises(AbortedError):
        pair[0].barrier()
    ended(futures[1])
    for group in pair:
        group.close()
    assert all(isinstance(future.exception(), AbortedError) for future in futures)


def test_a_call_that_a_peer_never_makes_is_raised(pair):
    pair[0].barrier(async_op=True)
    pair[1].close()
    with pytest.raises(PeerLostError, match="nobody read"):
        pair[0].close()


@pytest.mark.parametrize("gives_up", [False, True])
def test_a_receive_that_lost_its_sender_is_raised_unless_cancelled(pair, gives_up):
    pending = pair[0].recv(1, async_op=True)
    pair[1].send(0, 0, tag=1)
    pair[1].close()
    ended(pending)
    if gives_up:
        assert not pending.cancel()
    else:
        with pytest.raises(PeerLostError, match="nobody read"):
            pair[0].close()


def test_a_spare_receive_is_not_raised_whichever_rank_leaves_first(pair):
    spare = pair[0].recv(1, async_op=True)
    assert not spare.done()
    pair[1].close()
    eventually(lambda: pair[0]._communicator.mesh.failure)
    pair[0].close()
    assert isinstance(spare.exception(), PeerLostError)


def test_an_exception_that_leaves_the_block_gets_a_note(pair):
    for future in [*map(mismatch, pair)]:
        ended(future)
    for group in pair:
        with pytest.raises(KeyError, match="Also, an asynchronous call failed"), group:
            raise KeyError


def test_regrouping_passes_on_only_what_is_still_unheard():
    with ranks_of(2) as ranks:
        splits = ranks.results(lambda g: g.split(0))
        futures = [*map(mismatch, ranks.groups)]
        ended(futures[0]), ended(futures[1])
        splits[0].barrier(async_op=True)
        ranks.groups[1].abort("enough")
        assert isinstance(*ranks.errors(rl.Group.barrier, [0]), AbortedError)
        ranks.regroup()
        assert futures[0].exception()
        read, unread = ranks.errors(rl.Group.close)
    assert read is None and isinstance(unread, MismatchError)


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 120), ("with g: raise SystemExit(0)", 1), ("future.exception()", 0)],
)
def test_the_exit_status(ending, status):
    source = f"""
        import ringleader as rl
        g = rl.init()
        future = g.all_reduce(1, "avg", async_op=True)
        {ending}
    """
    run = subprocess.run(python(source), capture_output=True, timeout=PATIENCE, check=False)
    assert run.returncode == status
    assert (b"nobody read its future: op must be" in run.stderr) == bool(status)
