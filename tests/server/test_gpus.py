"""Workers' GPUs, as a client sees them."""

import asyncio
import gc
import json
import threading
import urllib.request

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.cluster.rpc import loop
from ringleader.core import cuda
from ringleader.server import worker_service
from tests.harness.gpus import need_two_gpus
from tests.harness.processes import addresses, cli, servers
from tests.harness.waiting import PATIENCE

pytestmark = pytest.mark.gpu

CPU, GPU, OTHER_GPU = "/task:0/device:CPU:0", "/task:0/device:GPU:0", "/task:1/device:GPU:0"
LOCAL = "/job:localhost"
MIB = 1 << 20


@pytest.fixture(scope="module")
def cluster(cupy):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGLEADER_MEMORY_LIMIT", "64M")
        patch.setenv("RINGLEADER_GPU_MEMORY_LIMIT", "128M")
        with rl.LocalCluster(2) as shared:
            yield shared


def same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def test_a_worker_lists_its_gpus_after_its_cpus(ctx):
    task = ctx.tasks[0]
    own = [device.removeprefix(task) for device in ctx.devices if device.startswith(task)]
    assert own == ["/device:CPU:0", *(f"/device:GPU:{i}" for i in range(cuda.count()))]
    assert xp.ones(1, device=task).device == f"{task}/device:CPU:0"
    assert xp.ones(1, device="/task:0/gpu:0").device == f"{task}/device:GPU:0"


def test_a_server_def_may_hide_the_gpus(cupy):
    server_def = rl.ServerDef({"worker": ["127.0.0.1:0"]}, gpu_count=0)
    assert rl.ServerDef.from_bytes(server_def.to_bytes()).gpu_count == 0
    with rl.Server(server_def) as server, rl.connect(server.address) as ctx:
        assert not [device for device in ctx.devices if "/job:worker" in device and "GPU" in device]


def test_a_worker_needs_no_home_that_it_can_write_to(cupy, monkeypatch, tmp_path):
    (home := tmp_path / "a file").touch()  # Permissions would not stop root.
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("CUPY_CACHE_DIR", raising=False)
    with rl.LocalCluster(1) as cluster, rl.connect(cluster):
        same(xp.ones(2, device=GPU) + 1, np.full(2, 2.0))


def test_a_worker_that_cannot_import_cupy_offers_its_cpus(cupy, monkeypatch, tmp_path):
    (file := tmp_path / "a file").touch()
    monkeypatch.setenv("CUPY_CACHE_DIR", str(file / "kernels"))
    with rl.LocalCluster(1) as cluster, rl.connect(cluster) as ctx:
        assert ctx.devices == [f"{ctx.tasks[0]}/device:CPU:0"]


def test_a_tensor_is_in_its_devices_memory(cupy):
    server_def = rl.ServerDef({"worker": ["127.0.0.1:0"]})
    with rl.Server(server_def) as server, rl.connect(server.address) as ctx:
        made = [xp.ones(3, device=GPU), xp.asarray(np.ones(1 << 17), device=GPU)]
        made += [made[0] + 1, rl.function(lambda x: x * 2)(made[0]), made[0].to_device(CPU)]
        ctx.executor.wait()
        (connection,) = server._worker.service._connections.values()
        stored = [connection.store.get(tensor._value.handle) for tensor in made]
        assert [*map(cuda.gpu_of, stored)] == [0, 0, 0, 0, None]


def test_a_worker_answers_while_it_gives_memory_back(cupy, monkeypatch):
    began, answered = threading.Event(), threading.Event()
    monkeypatch.setattr(worker_service, "_TIDY_SECONDS", 0)
    monkeypatch.setattr(cuda, "return_freed_memory", lambda: began.set() or answered.wait())
    with rl.Server(rl.ServerDef({"worker": ["127.0.0.1:0"]})) as server:
        try:
            with rl.connect(server.address):
                assert float(xp.ones((), device=GPU)) == 1
            assert began.wait(PATIENCE)
            loop.submit(asyncio.sleep(0)).result(PATIENCE)
        finally:
            answered.set()


@pytest.mark.parametrize("length", [0, 3, 100_000])
def test_copies_work_between_any_two_devices(ctx, length):
    devices = [LOCAL, CPU, GPU, OTHER_GPU, f"/task:0/device:GPU:{cuda.count() - 1}"]
    x = np.arange(2.0 * length).reshape(2, length)
    for source in devices:
        there = xp.asarray(x, device=source).T
        for target in devices:
            copy = there.to_device(target)
            assert copy.device == xp.ones(1, device=target).device
            same(copy, x.T)


def test_an_op_takes_inputs_from_anywhere(ctx):
    parts = [xp.arange(3.0, device=device) for device in (LOCAL, CPU, GPU, OTHER_GPU)]
    for target in (LOCAL, CPU, GPU):
        with ctx.device(target):
            same(xp.sum(xp.stack(parts), axis=0), np.arange(3.0) * 4)
            same(parts[2] + parts[1], np.arange(3.0) * 2)


def test_two_gpus_of_a_task_hold_their_own_tensors(ctx):
    need_two_gpus()
    a, b = xp.ones(4, device=GPU), xp.ones(2, device="/task:0/device:GPU:1")
    same(xp.concat([a, b]), np.ones(6))
    assert ctx.memory_usage(b.device).current == 16


@pytest.mark.parametrize("x", [np.array(["a", "bc"]), np.arange(2, dtype=np.longdouble)])
def test_dtypes_that_cupy_lacks_work_too(ctx, x):
    there = xp.asarray(x, device=GPU)
    same(xp.concat([there, there[::-1]]), np.concat([x, x[::-1]]))
    same(there == there[0], x == x[0])


def test_lengths_may_depend_on_data(ctx):
    x = xp.asarray([3, 0, 3, 1], device=GPU)
    same(x[x > 0] + 1, np.array([4, 4, 2]))
    same(xp.unique_values(x), np.array([0, 1, 3]))
    same(xp.repeat(x, x), np.array([3] * 6 + [1]))


def test_writes_leave_earlier_values_alone(ctx):
    x = xp.zeros(100_000, device=GPU)
    earlier = x + 0
    for i in range(3):
        x[i] = i + 1
        x += 1
    with ctx.device(CPU):
        x[3] = 9
    same(x[:5], np.array([4.0, 4, 4, 9, 3]))
    assert not earlier.numpy().any()


def test_an_error_names_its_op_and_line_and_a_failed_write_changes_nothing(ctx):
    x = xp.arange(3, device=GPU)
    x[xp.asarray([0, 7], device=GPU)] = 5
    with pytest.raises(rl.errors.OutOfRangeError, match=r"setitem on \S+GPU:0.*test_gpus.py:\d+"):
        ctx.executor.wait()
    ctx.executor.clear_error()
    same(x, np.arange(3))


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_a_traced_training_step_crosses_devices(ctx, engine):
    def train(first, second):
        w, b = rl.Variable(np.ones(3), device=first), rl.Variable(0.5, device=second)
        x = xp.reshape(xp.arange(6.0, device=first), (2, 3))

        @rl.function(engine=engine)
        def step(scale):
            with rl.GradientTape() as tape:
                y = (x @ w).to_device(CPU)
                (_, y) = rl.while_loop(
                    lambda i, y: i < 2, lambda i, y: (i + 1, xp.tanh(y * b)), (scale * 0, y)
                )
                loss = xp.sum((y.to_device(second) + b) ** 2)
            for variable, gradient in zip((w, b), tape.gradient(loss, [w, b]), strict=True):
                variable.assign_sub(scale * gradient)
            return rl.cond(loss > 0, lambda: loss, lambda: -loss)

        losses = [float(step(xp.asarray(0.1, device=first))) for _ in range(2)]
        return [*losses, *w.numpy(), float(b)]

    np.testing.assert_allclose(train(GPU, OTHER_GPU), train(CPU, "/task:1"))


@pytest.mark.parametrize("devices", [(GPU, OTHER_GPU), (GPU, CPU, OTHER_GPU)])
def test_collectives_give_the_cpus_bits(ctx, devices):
    inputs = np.random.default_rng(0).normal(size=(len(devices), 60_000)).astype(np.float32)
    cpus = [device.replace("GPU", "CPU") for device in devices]
    for call in (ctx.all_reduce, ctx.all_gather, ctx.reduce_scatter, ctx.all_to_all):
        tensors = [xp.asarray(x, device=d) for x, d in zip(inputs, devices, strict=True)]
        results = call(tensors)
        assert [y.device for y in results] == [x.device for x in tensors]
        if len(set(cpus)) == len(cpus):
            wanted = call([xp.asarray(x, device=d) for x, d in zip(inputs, cpus, strict=True)])
            for y, expected in zip(results, wanted, strict=True):
                same(y + 0, expected.numpy())
    np.testing.assert_allclose(ctx.all_reduce(tensors)[0].numpy(), inputs.sum(0), atol=1e-5)
    for y in ctx.broadcast(tensors[0], devices):
        same(y + 0, inputs[0])


def test_the_parallel_device_trains_on_gpus(ctx):
    parallel = rl.ParallelDevice([GPU, OTHER_GPU])
    shards = parallel.pack([np.arange(3.0), np.arange(5.0)])
    with parallel:
        w, b = rl.Variable(1.0), rl.Variable(0.0)

        def step():
            with rl.GradientTape() as tape:
                loss = xp.sum(w * shards + b)
            for variable, gradient in zip((w, b), tape.gradient(loss, [w, b]), strict=True):
                variable.assign_sub(parallel.all_reduce(gradient))

        step()
        rl.function(step)()
    assert [float(copy) for copy in (*parallel.unpack(w), *parallel.unpack(b))] == [-25] * 2 + [
        -16
    ] * 2


def work_on(x):
    centred = x - xp.mean(x, axis=0)
    reductions = [xp.sum, xp.prod, xp.var, xp.std, xp.max, xp.min, xp.any, xp.all, xp.argmax]
    return [
        *(reduce(x, axis=0) for reduce in [*reductions, xp.count_nonzero]),
        *(xp.linalg.vector_norm(x, ord=order) for order in (0, 2, np.inf)),
        centred.T @ centred,
        x @ x.T,
        xp.sort(x, axis=0),
        x[x[:, 0] > 0],
        xp.cumulative_sum(x, axis=0),
        xp.linalg.svdvals(x),
    ]


@pytest.mark.parametrize("devices", [(GPU, OTHER_GPU), (CPU, GPU, OTHER_GPU)])
@pytest.mark.parametrize("rows", [2, 7])
def test_the_sharded_device_gives_numpys_results(ctx, devices, rows):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    there = xp.asarray(x, device=rl.ShardedDevice(devices))
    for y, expected in zip(work_on(there), work_on(xp.asarray(x)), strict=True):
        np.testing.assert_allclose(y.numpy(), expected.numpy(), atol=1e-12, strict=True)
    v = rl.Variable(there)
    v.assign_add(there)
    v[1] = 0
    same(v, 2 * x * (np.arange(rows) != 1)[:, None])
    np.testing.assert_allclose(rl.function(lambda x: xp.var(x + v))(there), np.var(x + v.numpy()))


def test_files_and_checkpoints(cupy, tmp_path):
    x = np.arange(12.0).reshape(4, 3)
    with rl.LocalCluster(2, data_root=tmp_path) as cluster, rl.connect(cluster) as ctx:
        for name, device in {"one": GPU, "sharded": rl.ShardedDevice([GPU, OTHER_GPU])}.items():
            rl.save(tmp_path / f"{name}.npy", xp.asarray(x, device=device))
            loaded = rl.load(tmp_path / f"{name}.npy", device=device)
            assert loaded.device == xp.ones(1, device=device).device
            same(loaded + 1, x + 1)
            checkpoint, w = rl.Checkpoint(tmp_path / name), rl.Variable(loaded)
            checkpoint.save(1, {"w": w, "x": loaded})
            with ctx.device(device):
                _, restored = checkpoint.restore()
            assert restored["x"].device == loaded.device
            same(restored["w"] + restored["x"], 2 * x)


def test_a_published_variable_stays_on_its_gpu(cluster):
    with rl.connect(cluster) as ctx:
        ctx.publish("w", rl.Variable(np.ones(3), device=GPU))
    with rl.connect(cluster) as ctx:
        (w := ctx.lookup("w")).assign_add(1.0)
        assert w.device.endswith("GPU:0")
        same(w, np.full(3, 2.0))
        ctx.unpublish("w")


def test_a_gpu_has_its_own_count_and_limit(ctx, cluster):
    x = xp.zeros(100 * MIB, dtype=xp.uint8, device=GPU)
    ctx.executor.wait()
    assert (ctx.memory_usage(GPU).current, ctx.memory_usage(CPU).current) == (100 * MIB, 0)
    refusal = "GPU:0 holds 100.* of the 128.* that RINGLEADER_GPU_MEMORY_LIMIT allows"
    for grow in (lambda: x + 1, lambda: rl.function(lambda x: xp.sum(x + 1))(x)):
        with pytest.raises(rl.errors.ResourceExhaustedError, match=refusal):
            grow().numpy()
        ctx.executor.clear_error()
    with pytest.raises(rl.errors.ResourceExhaustedError, match=refusal):
        xp.asarray(np.zeros(40 * MIB, np.uint8), device=GPU).numpy()
    ctx.executor.clear_error()
    # The host is never asked to hold more than it may.
    with pytest.raises(rl.errors.ResourceExhaustedError, match="the worker holds"):
        x.numpy()
    assert int(x[5] + 1) == 1

    def status(*options):
        address = cluster.spec.address(ctx.tasks[0])
        return cli("status", address, *options, RINGLEADER_TOKEN=cluster.token).stdout

    report = json.loads(status("--json"))
    (gpu, *_), largest = report["tasks"][0]["gpus"], report["largest_tensors"][0]
    assert (gpu["current"], gpu["limit"]) == (100 * MIB, 128 * MIB)
    assert largest["device"] == x.device
    assert gpu["model"] in status()
    x = None
    gc.collect()  # The errors' tracebacks refer to it.
    assert ctx.memory_usage(GPU).current == 0


def test_files_and_collectives_need_room_on_the_host(cupy, monkeypatch, tmp_path):
    monkeypatch.setenv("RINGLEADER_MEMORY_LIMIT", "2M")
    monkeypatch.setenv("RINGLEADER_GPU_MEMORY_LIMIT", "64M")
    np.save(path := tmp_path / "x.npy", np.ones(3 * MIB, np.uint8))
    (checkpoint := rl.Checkpoint(tmp_path / "checkpoint")).save(1, {"x": np.load(path)})
    with rl.LocalCluster(2, data_root=tmp_path) as cluster, rl.connect(cluster, mode="sync") as ctx:
        parts = [xp.ones(3 * MIB, dtype=xp.uint8, device=each) for each in (GPU, OTHER_GPU)]
        for through_host in (
            lambda: rl.load(path, device=GPU),
            checkpoint.restore,
            lambda: ctx.all_reduce(parts),
            lambda: rl.function(lambda parts: ctx.all_reduce(parts))(parts),
            lambda: rl.function(lambda a, b: a + b)(*parts),
        ):
            refused = pytest.raises(rl.errors.ResourceExhaustedError, match="the worker holds")
            with refused, ctx.device(GPU):
                through_host()
        # What stays on the GPUs needs none.
        assert int(rl.function(lambda x: rl.cond(x[0] > 0, lambda: x + 1, lambda: x))(parts[0])[0])
        assert int(ctx.all_reduce([part[:1] for part in parts])[1][0]) == 2


def test_running_out_of_a_gpus_memory_leaves_the_worker_well(cupy, monkeypatch):
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", str(10 * MIB))
    with rl.LocalCluster(2) as cluster, rl.connect(cluster, mode="sync") as ctx:
        x = xp.ones(6 * MIB, dtype=xp.uint8, device=GPU)
        for grow in (
            lambda: x + 1,
            lambda: xp.asarray(np.ones(6 * MIB, np.uint8), device=GPU),
            lambda: xp.ones(6 * MIB, dtype=xp.uint8, device=CPU).to_device(GPU),
            lambda: ctx.all_reduce([x, x.to_device(OTHER_GPU)]),
        ):
            with pytest.raises(rl.errors.ResourceExhaustedError, match="Out of memory"):
                grow()
        assert ctx.memory_usage(GPU).current == 6 * MIB
        halves = [x[:MIB], x[:MIB].to_device(OTHER_GPU)]
        assert int(ctx.all_reduce(halves)[1][0]) == 2


def test_a_write_that_one_shard_has_no_room_for_changes_none(cupy, monkeypatch):
    monkeypatch.setenv("CUPY_GPU_MEMORY_LIMIT", str(10 * MIB))
    with rl.LocalCluster(2) as cluster, rl.connect(cluster, mode="sync"):
        v = rl.Variable(np.zeros(6 * MIB, np.uint8), device=rl.ShardedDevice([GPU, OTHER_GPU]))
        ballast = xp.ones(5 * MIB, dtype=xp.uint8, device=OTHER_GPU)
        with pytest.raises((rl.errors.ResourceExhaustedError, rl.errors.AbortedError)):
            v.assign_add(1)
        del ballast
        assert not v.numpy().any()


# Stands for a kernel whose fault comes to light only after its launch has returned.
FAULTY = """
from ringleader.core import cuda
from ringleader.runtime import gpu
from tests.harness.gpus import start_faulting_kernel

evaluate = gpu.evaluate


def evaluate_faultily(op, inputs, attributes, index):
    with cuda.running_on(index):
        outputs = evaluate(op, inputs, attributes, index)
        if op.name == "cos":
            start_faulting_kernel()
    return outputs


gpu.evaluate = evaluate_faultily
"""


@pytest.mark.parametrize("traced", [False, True])
def test_an_asynchronous_error_names_its_op_and_line(cupy, tmp_path, traced):
    def program(x):
        y = xp.cos(xp.sin(x))
        return xp.exp(y)

    (faulty := tmp_path / "faulty.py").write_text(FAULTY)
    line = program.__code__.co_firstlineno + 1
    with rl.LocalCluster(1, imports=[faulty]) as cluster, rl.connect(cluster) as ctx:
        kept, lost = xp.ones(3, device=CPU), xp.ones((2, 2), device=GPU)
        (rl.function(program) if traced else program)(xp.ones(3, device=GPU))
        with pytest.raises(
            rl.errors.InternalError, match=rf"cos on \S+GPU:0.*py:{line}: .*Illegal"
        ):
            ctx.wait()
        for later in (lambda: xp.ones(3, device=GPU), lambda: lost, lambda: xp.linalg.det(lost)):
            with pytest.raises(rl.errors.FailedPreconditionError, match="earlier error has left"):
                later().numpy()
            ctx.executor.clear_error()
        same(kept + 1, np.full(3, 2.0))
        address = cluster.spec.address(ctx.tasks[0])
        assert "unusable: " in cli("status", address, RINGLEADER_TOKEN=cluster.token).stdout


def test_the_metrics_count_each_gpu(cupy, monkeypatch):
    with addresses(1) as (where,):
        monkeypatch.setenv("RINGLEADER_METRICS_PORT", where.rpartition(":")[2])
        with servers(1) as (spec, _), rl.connect(spec, mode="sync"):
            kept = xp.ones(100, device=GPU)
            with urllib.request.urlopen(f"http://{where}/metrics", timeout=PATIENCE) as reply:
                assert f'gpu_tensor_bytes{{gpu="0"}} {kept.size * 8}.0' in reply.read().decode()
