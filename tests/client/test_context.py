import concurrent.futures
import json
import socket

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.errors import InvalidArgumentError, PeerLostError
from tests.harness.arrays import needs_memory
from tests.harness.processes import addresses, frozen, python, started
from tests.harness.waiting import PATIENCE, eventually

LOCAL = "/job:localhost/replica:0/task:0/device:CPU:0"


def test_any_description_of_a_cluster_will_do(cluster, tmp_path, monkeypatch):
    jobs = cluster.spec.as_dict()
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    (tmp_path / "def.pb").write_bytes(rl.ServerDef(jobs, task_index=0).to_bytes())
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": jobs}))
    monkeypatch.setenv("RINGLEADER_TOKEN", cluster.token)
    with addresses(1) as [dead]:
        targets = [cluster, cluster.spec, jobs, jobs["worker"][1], [dead, jobs["worker"][2]], None]
        for target in [*targets, tmp_path / "jobs.json", str(tmp_path / "def.pb")]:
            with rl.connect(target) as ctx:
                assert ctx.tasks == ctx.job_tasks("worker") == cluster.spec.tasks
                assert len(ctx.devices) == 6


def test_a_timeout_says_who_is_missing_and_min_tasks_does_without(cluster):
    with addresses(1) as [dead]:
        jobs = {"worker": [*cluster.spec.as_dict()["worker"], dead]}
        with pytest.raises(TimeoutError, match=f"task:3 at {dead}: connection refused"):
            rl.connect(jobs, token=cluster.token, timeout=1)
        with rl.connect(jobs, token=cluster.token, min_tasks=3) as ctx:
            assert [ctx.is_alive(task) for task in ctx.tasks] == [True, True, True, False]


def test_a_listener_that_never_answers_cannot_hold_connect_up():
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        pytest.raises(TimeoutError, match="no answer"),
    ):
        rl.connect(f"127.0.0.1:{mute.getsockname()[1]}", timeout=0.2)


def test_an_address_map_redirects_a_task(cluster):
    with addresses(1) as [unreachable]:
        forward = {unreachable: cluster.spec.address("/task:0")}
        with rl.connect({"worker": [unreachable]}, token=cluster.token, address_map=forward) as ctx:
            assert xp.ones(100_000, device=ctx.tasks[0]).numpy().all()


def test_placement(ctx):
    assert xp.ones(1).device == LOCAL
    with ctx.device("/task:1"):
        remote = xp.ones(1)
        assert remote.device == ctx.devices[2]
        assert xp.ones(1, device="/job:worker/task:2").device == ctx.devices[4]
        with ctx.device("CPU:1"):
            assert (remote + 1).device == ctx.devices[3]
        with concurrent.futures.ThreadPoolExecutor() as pool:
            assert pool.submit(lambda: xp.ones(1).device).result() == LOCAL
    assert (xp.ones(1) + remote).device == xp.zeros_like(remote).device == remote.device
    assert (xp.ones(1, device="/task:0") + remote).device == ctx.devices[0]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("/job:worker", "ambiguous"), ("/task:7", "no device"), ("/gpu:0", "no device")],
)
def test_a_bad_placement_is_raised_at_the_call(ctx, name, reason):
    with pytest.raises(InvalidArgumentError, match=reason):
        xp.ones(1, device=name)


def test_without_a_cluster_ops_run_here():
    assert (xp.ones(2) + 1).numpy().tolist() == [2, 2]
    with rl.Context() as ctx:
        assert (ctx.devices, ctx.leader) == ([LOCAL], ctx.tasks[0])
        assert ctx.all_reduce([xp.ones(1)])[0].numpy() == 1


@pytest.mark.parametrize("size", [3, 1_000_001])
def test_tensors_move_between_any_two_devices(ctx, size):
    source = np.arange(size)
    tensor = xp.asarray(source)
    source[:] = -1
    for device in [
        ctx.devices[0],
        ctx.devices[1],
        ctx.devices[2],
        LOCAL,
        ctx.devices[5],
        ctx.devices[0],
    ]:
        tensor = tensor.to_device(device)
        assert tensor.device == device
        tensor = tensor + 1
    np.testing.assert_array_equal(tensor.numpy(), np.arange(size) + 6)


@pytest.mark.large
@needs_memory
def test_a_tensor_of_over_two_gibibytes_goes_there_and_back(ctx):
    source = np.zeros(2**28 + 1, np.int64)
    source[:: 2**20] = np.arange(257)
    back = xp.asarray(source, device=ctx.tasks[0]).numpy()
    assert back.shape == source.shape
    np.testing.assert_array_equal(back[:: 2**20], np.arange(257))


def test_dropped_tensors_are_freed_as_the_stream_goes(ctx):
    with ctx.device(ctx.tasks[0]) as device:
        x = xp.zeros(2**17)
        for _ in range(500):
            x = x + 1
    moved = x.to_device(ctx.tasks[1])
    del x
    ctx.wait()
    assert ctx.memory_usage(device) == (0, 2 * 2**20, 0)
    assert ctx.memory_usage(moved.device) == (2**20, 2**20, 1)
    assert (moved.numpy() == 500).all()


def test_many_threads_share_tensors(ctx):
    shared = [xp.ones(3, device=task) for task in ctx.tasks]

    def work(number):
        total = shared[number % 3] * number
        for step in range(30):
            total = shared[step % 3] + total
        return total

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        totals = list(pool.map(work, range(12)))
    assert [total.numpy()[0] for total in totals] == [n + 30 for n in range(12)]


def test_a_restart_loses_only_that_workers_tensors():
    with rl.LocalCluster(2) as cluster, rl.connect(cluster) as ctx:
        kept, lost = (xp.ones(1, device=task) for task in ctx.tasks)
        ctx.wait()
        cluster.kill(1)
        eventually(lambda: not ctx.is_alive(lost))
        with pytest.raises(
            PeerLostError, match="full on .*task:1.*submitted at.*refused"
        ) as raised:
            xp.ones(1, device=ctx.tasks[1])
            ctx.wait()
        assert raised.value.tasks == [ctx.tasks[1]]

        cluster.restart(1)
        for use in (lost.numpy, lambda: lost + 1, lambda: kept + lost):
            with pytest.raises(PeerLostError, match="task:1"):
                use()
        assert (xp.ones(1, device=ctx.tasks[1]) + kept).numpy() == 2
        assert ctx.is_alive(kept)


def test_a_frozen_worker_is_lost_after_the_liveness_timeout(monkeypatch):
    with rl.LocalCluster(1) as cluster:
        monkeypatch.setenv("RINGLEADER_LIVENESS_TIMEOUT", "2")
        with rl.connect(cluster) as ctx:
            x = xp.ones(1, device=ctx.tasks[0])
            ctx.wait()
            with frozen(cluster.pids[0]), pytest.raises(PeerLostError, match="pings"):
                (x + 1).numpy()


def test_leaving_a_context_waits_and_raises_a_failure_that_nobody_read(cluster):
    with pytest.raises(ValueError, match="Singular"), rl.connect(cluster) as ctx:
        xp.linalg.inv(xp.zeros((1, 1), device="/task:0"))
    assert "closed" in repr(ctx)
    with pytest.raises(ValueError, match="Singular"), rl.connect(cluster):
        xp.linalg.inv(xp.zeros((1, 1), device="/task:0"))
        raise SystemExit(0)
    with pytest.raises(KeyError), rl.connect(cluster):
        xp.linalg.inv(xp.zeros((1, 1), device="/task:0"))
        raise KeyError
    with rl.connect(cluster), pytest.raises(ValueError, match="Singular"):
        xp.linalg.inv(xp.zeros((1, 1), device="/task:0")).numpy()
    ctx = rl.Context()
    xp.ones(1, dtype=int) // 0
    with pytest.raises(ValueError, match="division by zero"):
        ctx.close()
    ctx.close()


@pytest.mark.parametrize("device", ["/job:localhost", "/task:0"])
def test_reading_one_failure_does_not_hide_another_with_the_same_text(cluster, device):
    with pytest.raises(ValueError, match="Singular"), rl.connect(cluster) as ctx:
        inverses = []
        for _ in range(2):
            with ctx.use_executor(rl.Executor()):
                inverses.append(xp.linalg.inv(xp.zeros((1, 1), device=device)))
        eventually(lambda: all("failed" in repr(x) for x in inverses))
        with pytest.raises(ValueError, match="Singular"):
            inverses[1].numpy()


@pytest.mark.parametrize("device", ["/job:localhost", "/task:0", "/task:1"])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_failure_counts_as_read_through_any_op_that_it_dropped(cluster, gate, device, elsewhere):
    with rl.connect(cluster) as ctx:
        failing = xp.linalg.inv(xp.zeros((1, 1), device="/task:0") * gate.block(LOCAL))
        with ctx.use_executor(rl.Executor() if elsewhere else ctx.executor), ctx.device(device):
            dropped = failing + 1 + 1
        gate.open()
        with pytest.raises(ValueError, match="Singular"):
            dropped.numpy()


@pytest.mark.parametrize("ending", ["", "import sys; sys.exit()"])
def test_a_program_whose_op_failed_unread_does_not_exit_0(cluster, ending):
    source = f"""
        import ringleader as rl, ringleader.array as xp
        ctx = rl.connect({cluster.spec.as_dict()})
        xp.linalg.inv(xp.zeros((1, 1), device="/task:0"))
        {ending}
    """
    with started(python(source), RINGLEADER_TOKEN=cluster.token) as program:
        _, errors = program.communicate(timeout=PATIENCE)
    assert program.returncode != 0 and "Singular matrix" in errors
