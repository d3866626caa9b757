"""Limits, and tidying up: the worker and its other clients carry on."""

import concurrent.futures
import contextlib
import tracemalloc

import grpc
import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.cluster.config import user_secret
from ringleader.cluster.rpc import channels, handshake
from ringleader.cluster.rpc.handshake import Identity
from ringleader.errors import ResourceExhaustedError
from ringleader.proto.core_pb2 import Tensor
from ringleader.proto.worker_pb2 import Batch, Op, Progress
from ringleader.runtime import op_runner
from ringleader.server import worker_service
from tests.harness.processes import servers
from tests.harness.waiting import PATIENCE, eventually

MIB = 1 << 20


def block(mebibytes, device):
    return xp.ones(mebibytes * MIB, dtype=xp.uint8, device=device)


def used(server):
    return server._worker.service.budget.used


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setenv("RINGLEADER_MEMORY_LIMIT", "10M")
    with servers(2) as started:
        yield started


@pytest.mark.parametrize(
    "greed",
    [
        lambda ctx: xp.zeros((2**20, 2**20), device="/task:0"),
        lambda ctx: block(5, "/task:0"),
        lambda ctx: xp.asarray(np.ones(50 * MIB, "u1"), device="/task:0"),
        lambda ctx: block(5, "/task:1").to_device("/task:0"),
        lambda ctx: ctx.all_gather([block(1, "/task:0"), block(3, "/task:1")], timeout=1e6)[1],
    ],
    ids=["8 TiB", "an op", "an upload", "a copy", "a collective"],
)
def test_the_memory_limit_is_shared_by_all_clients(small, greed):
    spec, running = small
    with rl.connect(spec, mode="sync"):
        held = block(6, "/task:0")
        with rl.connect(spec) as greedy:
            with pytest.raises(ResourceExhaustedError, match="no room.*RINGLEADER_MEMORY_LIMIT"):
                greed(greedy).numpy()
            with pytest.raises(ResourceExhaustedError):
                greedy.wait()
            assert block(1, "/task:0").numpy().all()
        eventually(lambda: used(running[0]) == 6 * MIB)
        assert held.numpy().all()
    eventually(lambda: used(running[0]) == used(running[1]) == 0)


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: xp.reshape(x, (-1,)), lambda x: xp.expand_dims(x.T, axis=0)],
    ids=["a transpose", "a reshape", "a view of a view"],
)
def test_a_view_shares_its_bases_room(small, view):
    spec, (server, _) = small
    with rl.connect(spec, mode="sync") as ctx:
        x = xp.ones((6, MIB), dtype=xp.uint8, device="/task:0")
        y = view(x)
        assert bool(xp.all(y))
        ctx.publish("view", y)
        assert used(server) // MIB == 6
    eventually(lambda: not server._worker.service._connections and used(server) == 6 * MIB)
    with rl.connect(spec, mode="sync") as ctx:
        assert (found := ctx.lookup("view")).shape == y.shape
        ctx.unpublish("view")
        assert bool(xp.all(xp.expand_dims(found, axis=0)))
    eventually(lambda: used(server) == 0)


def picked(mebibytes, device):
    """A block whose length depends on data."""
    return xp.repeat(block(1, device), xp.asarray([mebibytes]))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    "greed",
    [
        lambda ctx, x: xp.nonzero(x),
        lambda ctx, x: xp.repeat(x, xp.asarray([100])),
        lambda ctx, x: xp.reshape(x, (2, -1))[np.zeros((50, 1), int), x[::2] > 0],
        lambda ctx, x: xp.unique_counts(xp.arange(MIB, dtype=xp.int32, device=x.device)),
    ],
    ids=["nonzero", "repeat", "a mask", "unique"],
)
def test_a_size_that_depends_on_data_is_refused_before_it_is_allocated(small, greed, traced):
    with rl.connect(small[0], mode="sync") as ctx:
        x = block(2, "/task:0")
        assert most_allocated(rl.function(greed) if traced else greed, ctx, x) < 14 * MIB


@pytest.mark.parametrize(
    "greed",
    [
        lambda ctx, x, y: y.to_device(x.device),
        lambda ctx, x, y: ctx.all_gather([x, y]),
        rl.function(lambda ctx, x, y: ctx.all_gather([x, y])),
    ],
)
def test_so_is_one_that_comes_from_another_worker(small, greed):
    with rl.connect(small[0], mode="sync") as ctx:
        x, y = picked(6, "/task:0"), picked(6, "/task:1")
        assert most_allocated(greed, ctx, x, y) < 2 * MIB


def most_allocated(call, *arguments):
    """The workers are in this process, and NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    try:
        with pytest.raises(ResourceExhaustedError, match="no room"):
            call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_few_distinct_elements_need_little_room(small):
    with rl.connect(small[0], mode="sync"):
        assert xp.unique_counts(block(6, "/task:0")).counts.numpy().tolist() == [6 * MIB]


def test_dropped_tensors_make_room_at_once(small):
    with rl.connect(small[0], mode="sync"):
        for _ in range(10):
            block(6, "/task:0")
            xp.asarray(np.ones(6 * MIB, "u1"), device="/task:0")


def test_an_op_that_outlives_its_client_leaves_nothing(small, gate):
    spec, running = small
    with contextlib.closing(rl.connect(spec)):
        gate.block("/task:0")
    service = running[0]._worker.service
    eventually(lambda: not service._connections)
    gate.open()
    eventually(lambda: service.op_counts()[0] == 1)
    assert used(running[0]) == 0


@pytest.mark.slow
def test_links_between_workers_close_once_the_last_client_has_gone():
    with servers(2) as (spec, (source, _)):
        for _ in range(2):
            with rl.connect(spec) as ctx:
                assert block(1, ctx.tasks[0]).to_device(ctx.tasks[1]).numpy().all()
                assert source._worker.service._transfers
            eventually(lambda: not source._worker.service._transfers, "the links to close")


@pytest.mark.parametrize("limit", ["MAX_CONTEXTS", "MAX_STREAMS"])
def test_one_client_too_many_is_refused(small, monkeypatch, limit):
    monkeypatch.setattr(worker_service, limit, 1)
    with rl.connect(small[0], mode="sync"):
        held = xp.ones(1, device="/task:0")
        with rl.connect(small[0]), pytest.raises(ResourceExhaustedError, match="at most 1 "):
            xp.ones(1, device="/task:0").numpy()
        assert (held + 1).numpy() == [2]


def test_too_long_a_queue_is_refused(small, monkeypatch, gate):
    monkeypatch.setattr(op_runner, "MAX_QUEUED_OPS", 50)
    with rl.connect(small[0]) as ctx:
        x = gate.block("/task:0")
        with pytest.raises(ResourceExhaustedError, match="lower its max_in_flight"):
            for _ in range(60):
                x = x + 1
            ctx.wait()
        gate.open()


@pytest.mark.parametrize(
    ("make", "refusal"),
    [
        (lambda s: bytes(channels.MAX_MESSAGE_BYTES + 1), "RESOURCE_EXHAUSTED"),
        (lambda s: b"\xff" * 9, "INVALID_ARGUMENT"),
        (lambda s: Batch(connection=s, ops=[Op()] * 5000).SerializeToString(), "at most 4,096 ops"),
        (
            lambda s: Batch(connection=s, ops=[Op()], program=[1, 7, 9]).SerializeToString(),
            "damaged",
        ),
        (lambda s: with_constant(s, dtype="int8", shape=[1] * 65, data=b"1"), "at most 64 dim"),
        (lambda s: with_constant(s, dtype="int8", shape=[2**40], data=b"1"), "1 bytes cannot be"),
        (lambda s: with_constant(s, dtype="object", shape=[1], data=bytes(8)), "object"),
    ],
    ids=["message", "garbage", "batch", "program", "rank", "shape", "object array"],
)
def test_a_bad_message_harms_only_its_own_stream(small, make, refusal):
    spec, running = small
    with (
        rl.connect(spec, mode="sync") as ctx,
        grpc.insecure_channel(running[0].address, [("grpc.enable_http_proxy", 0)]) as channel,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        held, done = xp.ones(1, device="/task:0"), concurrent.futures.Future()

        def requests():
            yield make(held._value.connection.id)
            done.result(PATIENCE)

        execute = channel.stream_stream("/ringleader.v1.Worker/Execute", None, Progress.FromString)
        bearer = ("authorization", f"Bearer {user_secret.load()}")
        greeting = handshake.greeting(Identity(), Identity())
        call = execute(requests(), metadata=[bearer, *greeting.items()])
        first = pool.submit(next, call)
        assert refusal in str(first.exception(PATIENCE) or first.result())
        done.set_result(None)
        assert ctx.all_reduce([held])[0].numpy() == [1]


def with_constant(connection, **tensor):
    op = Op(name="negative", constants=[Tensor(**tensor)], devices=[0])
    return Batch(connection=connection, ops=[op], program=[1, 2**40, 1, 0]).SerializeToString()
