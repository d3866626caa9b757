import concurrent.futures
import itertools

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import InvalidArgumentError, MismatchError, PeerLostError
from tests.harness.arrays import OPS, assert_same, folded, random_array
from tests.harness.cases import random_case
from tests.harness.processes import frozen, servers


def spread(devices, shape=(2,), dtype="f4"):
    arrays = [random_array(seed, shape, dtype) for seed in range(len(devices))]
    return arrays, [xp.asarray(a, device=d) for a, d in zip(arrays, devices, strict=True)]


def check_all_reduce(ctx, devices, op="sum", shape=(2,)):
    arrays, tensors = spread(devices, shape)
    results = ctx.all_reduce(tensors, op)
    assert [result.device for result in results] == [tensor.device for tensor in tensors]
    for result in results:
        assert_same(result.numpy(), folded(arrays, op))


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_every_reduction_on_every_transport(monkeypatch, transport):
    monkeypatch.setenv("RINGLEADER_TRANSPORT", transport)
    with rl.LocalCluster(3) as cluster, rl.connect(cluster) as ctx:
        for op in OPS:
            check_all_reduce(ctx, ctx.devices, op)
        check_all_reduce(ctx, ctx.devices, shape=(1_100_001,))


@pytest.mark.parametrize("picks", [[4], [1, 0], [5, 0, 4, 2, 1], [0, None, 2]], ids=str)
def test_any_devices_in_any_order(ctx, picks):
    check_all_reduce(ctx, ["/job:localhost" if i is None else ctx.devices[i] for i in picks])


@pytest.mark.parametrize("picks", [[0, 2, 4], [3, 2, 0, 1], [None, 5], [None]], ids=str)
@pytest.mark.parametrize("kind", ["all_gather", "reduce_scatter", "all_to_all"])
def test_the_other_collectives_give_numpys_answers_and_know_their_shapes(ctx, kind, picks):
    devices = ["/job:localhost" if i is None else ctx.devices[i] for i in picks]
    cases = (random_case(kind, len(picks), seed) for seed in itertools.count())
    plain = (c for c in cases if not any(o.get("counts") or o.get("stack") for o in c.options))
    for case in itertools.islice(plain, 8):
        tensors = [xp.asarray(x, device=d) for x, d in zip(case.inputs, devices, strict=True)]
        options = {"op": case.options[0]["op"]} if kind == "reduce_scatter" else {}
        results = getattr(ctx, kind)(tensors, **options)
        for result, tensor, expected in zip(results, tensors, case.expected, strict=True):
            assert (result.device, result.shape) == (tensor.device, expected.shape)
            assert_same(result.numpy(), expected)


@pytest.mark.parametrize("source", ["/task:0", "/task:1", "/task:1/cpu:1", "/job:localhost"])
@pytest.mark.parametrize("length", [2, 300_000])
def test_a_broadcast_from_anywhere(ctx, source, length):
    for devices in (
        ctx.devices[2:][::-1],
        [xp.ones(1).device, ctx.devices[0]],
        [xp.ones(1).device],
    ):
        results = ctx.broadcast(xp.arange(length, device=source), devices)
        assert [result.device for result in results] == devices
        for result in results:
            assert_same(result.numpy(), np.arange(length))


def test_bad_calls_are_raised_at_once(ctx):
    a, b = (xp.ones(2, dtype=xp.int32, device=task) for task in ctx.tasks[:2])
    with pytest.raises(MismatchError, match=r"(?s)task:0.*int32\[2\].*task:1.*int32\[1, 2\]"):
        ctx.all_reduce([a, xp.reshape(b, (1, 2))])
    for tensors, op, reason in [
        ([a, b], "avg", "op must"),
        ([a, b], "mean", "mean"),
        ([a, a], "sum", "each device"),
        ([], "sum", "at least"),
    ]:
        with pytest.raises(InvalidArgumentError, match=reason):
            ctx.all_reduce(tensors, op)
    ctx.wait()


@pytest.mark.parametrize("warm", [False, True])
def test_a_failed_input_releases_the_peers_with_the_root_cause(ctx, cluster, warm):
    if warm:
        check_all_reduce(ctx, ctx.tasks)
    _, parts = spread(ctx.tasks, (2, 2))
    with frozen(cluster.pids[1]):
        parts[1] = xp.linalg.inv(parts[1] * 0)
        totals = ctx.all_reduce(parts)
    for wait in (*(total.numpy for total in totals), ctx.wait):
        with pytest.raises(InvalidArgumentError, match="linalg.inv on .*task:1.*Singular"):
            wait()
    check_all_reduce(ctx, ctx.tasks)


def test_a_deadline_names_the_late_task_and_the_next_call_works(ctx, cluster):
    check_all_reduce(ctx, ctx.tasks)
    _, parts = spread(ctx.tasks)
    with frozen(cluster.pids[2]), pytest.raises(TimeoutError, match=r"for rank 2 \(.*task:2\)"):
        ctx.all_reduce(parts, timeout=0.5)
        ctx.wait()
    check_all_reduce(ctx, ctx.tasks)


def test_a_barrier_holds_later_ops_back(gate):
    with servers(2) as (spec, _), rl.connect(spec) as ctx:
        gate.block(ctx.tasks[0])
        ctx.barrier()
        later = xp.ones(1, device=ctx.tasks[1])
        with pytest.raises(TimeoutError):
            later.numpy(timeout=0.2)
        gate.open()
        assert later.numpy() == 1


def test_threads_never_pair_each_others_tensors(ctx):
    def work(number):
        tensors = [xp.full(3, number, device=task) for task in ctx.tasks]
        for _ in range(10):
            tensors = ctx.all_reduce(tensors)
        return tensors[number % 3].numpy()[0]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [n * 3**10 for n in range(8)]


@pytest.mark.parametrize("warm", [False, True])
def test_the_survivors_of_a_killed_leader_reduce_again(warm):
    with rl.LocalCluster(3) as cluster, rl.connect(cluster) as ctx:
        if warm:
            check_all_reduce(ctx, ctx.tasks)
        leader = ctx.leader
        parts = [xp.asarray(np.ones(2), device=task) for task in ctx.tasks]
        ctx.wait()
        cluster.kill(leader)
        with pytest.raises(PeerLostError) as raised:
            ctx.all_reduce(parts)
            ctx.wait()
        assert raised.value.tasks == [leader]
        check_all_reduce(ctx, [task for task in ctx.tasks if task != leader])
