import contextlib
import operator
import signal
import threading

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import DataLossError, InvalidArgumentError, OutOfRangeError, PeerLostError
from ringleader.runtime.ops.sharded.ranks import Ranks
from tests.harness.processes import finish, hear, python, started, tell
from tests.harness.sharding import assert_same, splits
from tests.harness.waiting import PATIENCE, eventually

GRID = np.arange(20.0).reshape(5, 4)


def update(op, key):
    return lambda v, x: op(v[key], x)


def put(key, view=None):
    return lambda v, x: operator.setitem(v if view is None else v[view], key, x)


WRITES = [
    (operator.imul, GRID),
    (operator.imatmul, GRID[:4]),
    (put(3), GRID[0]),
    (put((-1, 2)), GRID[0, 1]),
    (put(np.s_[::-2, 1:]), GRID[None, :3, :3]),
    (put(np.s_[2:2]), GRID[0]),
    (put([4, 0, 4]), GRID[:3]),
    (put(GRID % 3 == 0), GRID.ravel()[:7]),
    (put(1, np.s_[::-1]), GRID[0]),
    (update(operator.iadd, np.s_[1:4]), GRID[:3]),
    (update(operator.isub, np.s_[None, ::-1, 1]), GRID[:, 0]),
    (update(operator.imul, 2), GRID[1]),
]


def check_writes(sharded, wrap, pairs):
    for write, operand in WRITES:
        write(expected := GRID.copy(), operand)
        for initial, x in pairs([*splits(sharded, GRID)], [*splits(sharded, operand)]):
            wrap(write)(v := rl.Variable(initial), x)
            assert_same(sharded, v.value(), expected)


def test_a_write_through_an_index_gives_numpys_result(sharded, never_gathers):
    check_writes(sharded, lambda f: f, lambda a, b: [(a[0], b[-1]), (a[1], b[-1]), (a[4], b[0])])


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda f: f, rl.function])
def test_writes_with_a_shard_on_the_client(ctx, wrap):
    for devices in (["/job:localhost", *ctx.tasks[:2]], ["/job:localhost"] * 2):
        check_writes(rl.ShardedDevice(devices), wrap, lambda a, b: [(a[1], b[-1]), (a[3], b[0])])


@pytest.mark.parametrize("wrap", [lambda f: f, rl.function])
def test_a_write_that_one_shard_refuses_reaches_none(ctx, sharded, wrap):
    v = rl.Variable(np.full(6, 2), device=sharded)
    for write, x, error in [
        (operator.ipow, [2, 2, 2, 2, 2, -1], InvalidArgumentError),
        (lambda v, x: v.scatter_add(x, 1), [0, 3, 6], OutOfRangeError),
        (lambda v, x: operator.setitem(v, x, 1), [0, 3, 6], OutOfRangeError),
    ]:
        with pytest.raises(error):
            wrap(write)(v, xp.asarray(x, device=sharded))
            ctx.wait()
        with contextlib.suppress(error):
            ctx.wait()
        assert v.numpy().tolist() == [2] * 6


@pytest.mark.parametrize("cut_off", [[0], [1], [0, 1]])
def test_a_write_that_reached_only_some_shards_is_found(monkeypatch, cut_off):
    v = rl.Variable(np.zeros(4), device=rl.ShardedDevice(["/job:localhost"] * 2))
    all_reduce, began = Ranks.all_reduce, threading.Barrier(2)

    def lose_the_start(rank, ranks, x):
        total = all_reduce(ranks, x)
        if len(x) == 2:
            began.wait(PATIENCE)
            if ranks.rank == rank:
                raise PeerLostError("cut off")
        return total

    for rank in cut_off:
        with monkeypatch.context() as patch, pytest.raises((PeerLostError, DataLossError)):
            patch.setattr(Ranks, "all_reduce", lambda *call, rank=rank: lose_the_start(rank, *call))
            v.assign_add(1 + rank)
    for use in [v.numpy, lambda: v.assign_add(1), v.numpy]:
        with pytest.raises(DataLossError, match="shard 1 of this variable is out of step"):
            use()
    assert v.assign(0).assign_add(1).tolist() == [1] * 4


@pytest.mark.parametrize("axis", [None, 1])
def test_a_branch_under_a_tape_reads_all_the_shards_at_once(sharded, axis):
    v = rl.Variable(sharded.reshard(GRID, axis))

    @rl.function
    def gradient(flag):
        with rl.GradientTape() as tape:
            y = rl.cond(flag, lambda: xp.sum(v * v), lambda: xp.sum(v))
        return tape.gradient(y, v)

    assert_same(sharded, gradient(flag := xp.asarray(True)), 2 * GRID)
    reads = [node.op for node in gradient.trace(flag).nodes if node.op.endswith(".read")]
    assert reads == ["sharded.read"]


@pytest.fixture
def shared(ctx, sharded):
    """Published variables: two that are split and one that is replicated."""
    axes = {"split": 0, "rows": 0, "replicated": None}
    made = {name: rl.Variable(sharded.reshard(np.zeros(6), axis)) for name, axis in axes.items()}
    for name, variable in made.items():
        ctx.publish(name, variable)
    yield made
    for name in made:
        ctx.unpublish(name)


def client(cluster, source):
    address = cluster.spec.address(cluster.spec.tasks[0])
    prelude = f"""
        import ringleader as rl
        ctx = rl.connect({address!r})
        split, rows, replicated = map(ctx.lookup, ["split", "rows", "replicated"])
        print("ready")
        me = int(input())"""
    return started(python(prelude + source), RINGLEADER_TOKEN=cluster.token)


def test_calls_from_several_processes_are_atomic(cluster, sharded, shared):
    source = """
        def step():
            split.assign(me).assign_add(10).scatter_add([*range(6)], 100)
            replicated.assign(me)
            rows[:4] += 1
            rows[4 + me] = 7
            rows[[4 + me]] = 8
            rows.__imul__(1)
            return split.value(), replicated.value()

        steps = [step, rl.function(step)] * 10
        for x, y in [each() for each in steps]:
            replicas = y.device.custom.shards(y)
            assert len(set(x.tolist())) == len({float(each[0]) for each in replicas}) == 1
    """
    with client(cluster, source) as first, client(cluster, source) as second:
        assert hear(first) == hear(second) == "ready"
        tell(first, "0")
        tell(second, "1")
        finish(first)
        finish(second)
    assert shared["rows"].tolist() == [40] * 4 + [8, 8]


@pytest.mark.parametrize("blow", [signal.SIGSTOP, signal.SIGKILL])
def test_a_client_that_stops_neither_tears_a_variable_nor_keeps_it(cluster, shared, blow):
    source = """
        while True:
            split.assign_add(1)
    """
    split = shared["split"]
    with client(cluster, source) as writer:
        assert hear(writer) == "ready"
        tell(writer, "0")
        eventually(lambda: split.numpy()[0] > 5)
        writer.send_signal(blow)
        for _ in range(10):
            assert len(set(split.assign_add(1).numpy(timeout=10))) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, rl.function])
@pytest.mark.parametrize("then", [lambda y: y, xp.sum])
@pytest.mark.parametrize("exponents", [[-1, -1, -1], [1, 1, -1]])
def test_a_failure_is_reported_once(cluster, wrap, then, exponents):
    with rl.connect(cluster) as ctx:
        x = xp.asarray(exponents, device=rl.ShardedDevice(ctx.tasks))
        with pytest.raises(InvalidArgumentError, match="negative"):
            wrap(lambda x: then(x**x))(x).numpy()
