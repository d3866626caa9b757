"""A GPU's troubles are errors on every rank, and a failed call leaves its memory safe."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

from ringleader.collective.staging import pinned
from ringleader.core import cuda
from ringleader.errors import (
    AbortedError,
    DeadlineExceededError,
    InvalidArgumentError,
    ResourceExhaustedError,
)
from tests.harness.gpus import held
from tests.harness.groups import ranks_of
from tests.harness.processes import finish, hear, rank_processes, tell
from tests.harness.waiting import eventually

pytestmark = pytest.mark.gpu

LENGTH = 400_000


@pytest.fixture(params=["shm", "python"])
def pair(request):
    with ranks_of(2, request.param) as ranks:
        yield ranks


@pytest.fixture
def mirrors(monkeypatch):
    """Weak references to the pinned memory that calls take."""
    taken, allocate = [], pinned.pool.allocate

    def note(size):
        taken.append(weakref.ref(memory := allocate(size)))
        return memory

    monkeypatch.setattr(pinned.pool, "allocate", note)
    return taken


def ones(length=LENGTH):
    return cuda.move(np.ones(length), 0)


def test_a_stream_that_never_finishes_ends_at_the_deadline(pair, stream):
    (me, peer), x = pair.groups, ones()
    with held(stream):
        theirs = peer.all_reduce(np.ones(LENGTH), async_op=True)
        with pytest.raises(DeadlineExceededError, match=r"0\.05 s for the work on its own CUDA"):
            me.all_reduce(x, out=x, timeout=0.05)
        assert "rank 0" in str(theirs.exception()) and "CUDA stream" in str(theirs.exception())
    assert (x.get() == 1).all()
    pair.regroup()
    assert [each.get()[-1] for each in pair.results(lambda g: g.all_reduce(x))] == [2, 2]


def test_a_receive_that_times_out_behind_its_stream_never_writes(pair, stream):
    (me, peer), out = pair.groups, ones()
    peer.send(np.zeros(LENGTH), 0)
    me.probe()
    with held(stream), pytest.raises(DeadlineExceededError, match="CUDA stream"):
        me.recv(1, out=out, timeout=0.3)
    assert (out.get() == 1).all()


def test_a_receive_that_waits_for_its_stream_outlasts_its_sender(pair, stream):
    (me, peer), out = pair.groups, ones()
    with held(stream):
        receive = me.recv(1, out=out, async_op=True)
        peer.send(np.zeros(LENGTH), 0)
        peer.close()
        eventually(lambda: 1 in me._communicator.mesh.state.departed)
        with pytest.raises(TimeoutError):
            receive.result(0.05)
    assert (receive.result().get() == 0).all()


def test_memory_outlives_the_copies_of_an_aborted_call(cupy, pair, stream, mirrors):
    me, x = pair.groups[0], ones()
    with held(stream):
        future = me.all_reduce(x, out=x, async_op=True)
        me.abort("enough")
        assert isinstance(future.exception(), AbortedError)
        pair.regroup()
        del future, me
        gc.collect()
        assert mirrors[0]() is not None
    stream.synchronize()
    pair.results(lambda g: g.all_reduce(ones(1)))
    assert mirrors[0]() is None


def test_calls_that_succeed_or_are_cancelled_keep_no_memory(cupy, pair, mirrors):
    def run(g):
        assert g.recv(1 - g.rank, out=ones(), async_op=True).cancel()
        g.all_gather(ones(), async_op=True).result()
        g.all_reduce({"x": ones()})

    used = cupy.get_default_memory_pool().used_bytes
    gc.collect()
    before = used()
    pair.results(run)
    pair.results(run)

    def is_all_freed():
        pair.results(lambda g: g.all_reduce(ones(0)))  # It looks at streams that were draining.
        return used() <= before and not any(each() is not None for each in mirrors)

    eventually(is_all_freed)


def test_a_send_whose_receive_fails_goes_on_with_what_x_held(pair, stream):
    (me, peer), x = pair.groups, ones(2_000_000)
    peer.send(np.ones(5), 0)
    with held(stream):
        x.fill(2)
        with pytest.raises(InvalidArgumentError, match="still waiting"):
            me.sendrecv(x, 1, 1, out=ones(3))
        x.fill(3)
    assert (peer.recv(0) == 2).all()


@contextlib.contextmanager
def no_more_gpu_memory(cupy):
    with contextlib.ExitStack() as undo:
        if getattr(cupy, "IS_FAKE", False):
            undo.enter_context(pytest.MonkeyPatch.context()).setattr(cupy.cuda.memory, "_LIMIT", 0)
        else:
            (pool := cupy.cuda.MemoryPool()).set_limit(1)
            undo.callback(cupy.cuda.set_allocator, cupy.cuda.get_allocator())
            cupy.cuda.set_allocator(pool.malloc)
        yield


def test_a_rank_with_no_room_for_a_sum_refuses_the_call(cupy, pair):
    xs = [ones(), np.ones(LENGTH)]
    with no_more_gpu_memory(cupy):
        errors = pair.errors(lambda g: g.all_reduce(xs[g.rank]))
    assert [*map(type, errors)] == [ResourceExhaustedError] * 2
    assert [each[-1] for each in pair.results(lambda g: g.all_reduce(xs[g.rank]))] == [2, 2]


def test_a_rank_with_no_room_for_what_the_others_send_breaks_the_group(cupy, pair):
    xs = [ones(), np.ones(LENGTH)]
    with no_more_gpu_memory(cupy):
        errors = pair.errors(lambda g: g.all_gather(xs[g.rank]))
    assert [*map(type, errors)] == [ResourceExhaustedError] * 2
    assert "rank 0" in str(errors[1])


RANK = """
    import cupy
    from tests.harness.gpus import held, load_faulting_kernel, start_faulting_kernel
    world = rl.init()
    load_faulting_kernel()
    x, stream = cupy.asarray(np.ones(400_000)), cupy.cuda.get_current_stream()
    print(world.all_reduce(x).get()[-1])
    for line in sys.stdin:
        try:
            exec(line.replace("|", "\\n"))
        except rl.errors.RingleaderError as error:
            print(type(error).__name__, repr(str(error)))
"""


def test_survivors_of_a_killed_rank_regroup():
    with rank_processes(3, RANK) as ranks:
        assert [*map(hear, ranks)] == ["3.0"] * 3
        tell(ranks[0], "future = world.all_reduce(x, async_op=True); print(); future.result()")
        tell(ranks[1], "with held(stream): print(); world.all_reduce(x)")
        assert [*map(hear, ranks[:2])] == [""] * 2
        ranks[2].kill()
        for rank in ranks[:2]:
            assert hear(rank).startswith("PeerLostError")
            tell(rank, "world = world.regroup(); print(world.all_reduce(x).get()[-1])")
        assert [*map(hear, ranks[:2])] == ["2.0"] * 2
        assert [*map(finish, ranks[:2])] == [""] * 2


@pytest.mark.parametrize(
    "call",
    [
        "start_faulting_kernel(); world.all_reduce(x)",
        "with held(stream): start_faulting_kernel(); f = world.all_reduce(x, async_op=True)"
        "|f.result()",
    ],
    ids=["before", "during"],
)
def test_a_faulted_kernel_is_an_error_on_every_rank(call):
    with rank_processes(2, RANK) as ranks:
        assert [*map(hear, ranks)] == ["2.0"] * 2
        tell(ranks[0], call)
        tell(ranks[1], "world.all_reduce(x)")
        for said in map(hear, ranks):
            assert said.startswith("InternalError") and "cudaErrorIllegalAddress" in said
        assert "rank 0" in said
