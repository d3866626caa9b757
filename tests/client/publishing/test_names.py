import contextlib

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from ringleader.server import publications
from tests.harness.processes import finish, hear, python, servers, started, tell
from tests.harness.waiting import eventually

MIB = 1 << 20


def client(cluster, source):
    address = cluster.spec.address(cluster.spec.tasks[0])
    prelude = "\n        import ringleader as rl, ringleader.array as xp"
    prelude += f"\n        ctx = rl.connect({address!r})"
    return started(python(prelude + source), RINGLEADER_TOKEN=cluster.token)


def test_a_name_outlives_a_client_that_is_killed(cluster, ctx):
    source = """
        ctx.publish("kept", xp.arange(5, device="/task:2") * 2)
        print("published")
        input()
    """
    with client(cluster, source) as publisher:
        assert hear(publisher) == "published"
    assert ctx.published() == ["kept"]
    with pytest.raises(AlreadyExistsError, match="'kept' is already published, on .*task:2"):
        ctx.publish("kept", xp.ones(1, device="/task:0"))
    kept = ctx.lookup("kept")
    ctx.unpublish("kept")
    assert kept.numpy().tolist() == [0, 2, 4, 6, 8] and ctx.published() == []
    for call in (ctx.lookup, ctx.unpublish):
        with pytest.raises(NotFoundError, match="^nothing is published as 'kept'$"):
            call("kept")


def test_no_write_changes_a_published_tensor(ctx, other):
    mine = xp.zeros(MIB, device="/task:0")  # Large enough to be written in place.
    ctx.publish("x", mine)
    theirs = other.lookup("x")
    with other.device("/task:0"):
        theirs[1] = 2
        assert float(xp.sum(theirs)) == 2
    with ctx.device("/task:0"):
        mine[0] = 1
        mine += 1
        rl.Variable(ctx.lookup("x")).assign_add(1)
    assert (float(xp.sum(mine)), float(xp.sum(ctx.lookup("x")))) == (MIB + 1, 0)


def test_processes_that_share_a_variable_lose_no_addition(cluster, ctx, other):
    source = """
        total = ctx.lookup("total")
        step = rl.function(lambda: total.assign_add(1))
        print("ready")
        input()
        for _ in range(100):
            total.assign_add(1)
            step()
            total.scatter_add([0], [1])
            total[1:2] += 1
            total[2] = 0
            total *= 1
    """
    ctx.publish("total", total := rl.Variable(np.zeros(50_000, int), device="/task:1"))
    with contextlib.ExitStack() as running:
        trainers = [running.enter_context(client(cluster, source)) for _ in range(2)]
        assert [*map(hear, trainers)] == ["ready"] * 2
        for step in (tell, finish):
            [*map(step, trainers)]
    assert total.numpy().tolist() == [600, 600, 0] + [400] * 49_997


def test_a_variable_is_published_after_its_writes_and_is_one_variable_to_a_tape(ctx, other):
    v = rl.Variable(0.0, device="/task:1")
    for _ in range(1000):
        v.assign_add(1)
    ctx.publish("v", v)
    ctx.publish("again", v)
    assert float(other.lookup("v")) == 1000
    with rl.GradientTape() as tape:
        y = ctx.lookup("v") * ctx.lookup("again")
    assert float(tape.gradient(y, v)) == 2000


def test_a_value_that_fails_takes_no_name(ctx, other):
    with pytest.raises(InvalidArgumentError, match="Singular"):
        ctx.publish("x", xp.linalg.inv(xp.asarray(np.zeros((2, 2)), device="/task:0")))
    ctx.executor.clear_error()
    assert ctx.published() == []


@pytest.mark.parametrize("name", ["", "x" * 257, "\udc80", b"x", 1, None])
def test_a_bad_name_is_refused(ctx, name):
    for call in (ctx.lookup, ctx.unpublish, lambda name: ctx.publish(name, 1)):
        with pytest.raises(InvalidArgumentError, match="a name must be"):
            call(name)


def test_names_need_an_open_context_with_workers_and_no_trace(ctx):
    with pytest.raises(FailedPreconditionError, match="traced function"):
        rl.function(lambda: ctx.lookup("x"))()
    with rl.Context() as alone, pytest.raises(FailedPreconditionError, match="no cluster"):
        alone.publish("x", 1)
    ctx.close()
    with pytest.raises(FailedPreconditionError, match="closed"):
        ctx.published()


def test_memory_is_counted_once_until_the_last_holder_lets_go(monkeypatch):
    monkeypatch.setenv("RINGLEADER_MEMORY_LIMIT", "10M")
    with servers(1) as (spec, [server]):
        budget = server._worker.service.budget
        with rl.connect(spec) as ctx:
            ctx.publish("big", xp.ones(6 * MIB, dtype=xp.uint8, device="/task:0"))
        with rl.connect(spec, mode="sync") as ctx:
            held = [ctx.lookup("big"), ctx.lookup("big")]
            ctx.publish("again", held[0])
            assert budget.used == 6 * MIB
            ctx.unpublish("big")
            ctx.unpublish("again")
            held.pop()
            assert ctx.memory_usage("/task:0").current == 6 * MIB
            with pytest.raises(ResourceExhaustedError, match="no room"):
                xp.ones(5 * MIB, dtype=xp.uint8, device="/task:0")
            held.pop()
            eventually(lambda: budget.used == 0)


def test_a_long_list_comes_in_pages(monkeypatch):
    monkeypatch.setattr(publications, "_PAGE_BYTES", 200)
    names = ["B", "a", "a/b", "z" * 256, "ż", "\U0001f600"]
    with servers(1) as (spec, _), rl.connect(spec) as ctx:
        for name in reversed(names):
            ctx.publish(name, 1)
        assert ctx.published() == names


def test_a_publication_that_one_worker_refuses_leaves_nothing(monkeypatch):
    monkeypatch.setattr(publications, "MAX_PUBLICATIONS", 1)
    with servers(2) as (spec, running), rl.connect(spec) as ctx:
        ctx.publish("first", 1)
        with pytest.raises(ResourceExhaustedError, match="at most 1 names"):
            ctx.publish("second", xp.ones(4, device=rl.ShardedDevice(ctx.tasks)))
        assert [len(server._worker.service.publications) for server in running] == [1, 0]
