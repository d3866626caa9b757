"""The client's own GPUs, with workers and without."""

import copy
import gc
import logging
import pickle
import re
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.client.execution import local_stream
from ringleader.client.tensors.tensor import apply
from ringleader.core import cuda
from ringleader.core.ops import OpDef
from tests.harness.gpus import Foreign, held, need_two_gpus
from tests.harness.waiting import PATIENCE, eventually

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy")]

CPU, GPU, SECOND = (
    f"/job:localhost/replica:0/task:0/device:{name}" for name in ("CPU:0", "GPU:0", "GPU:1")
)
WORKER, WORKER_GPU = (f"/job:worker/replica:0/task:0/device:{name}" for name in ("CPU:0", "GPU:0"))
X = np.arange(6.0).reshape(2, 3)

on_host = rl.register_op("test_local_gpus.sinc", np.sinc, gradient=lambda g, y, x: g * x)


@pytest.fixture(scope="module")
def cluster(cupy):
    with rl.LocalCluster(1) as shared:
        yield shared


@pytest.fixture(params=["none", "sync", "async"])
def any_context(request):
    if request.param == "none":
        yield
    else:
        with rl.Context(mode=request.param):
            yield


def holds(tensor, expected, device=GPU):
    """Check a tensor's elements, its device, and which memory it is really in."""
    np.testing.assert_allclose(tensor.numpy(), expected, strict=True)
    assert tensor.device == device
    if tensor.device.is_local:
        assert cuda.gpu_of(tensor._value.usable().resident()) == tensor.device.gpu


def run(program):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_they_are_listed_after_the_cpu():
    own = [CPU, *(GPU.replace("GPU:0", f"GPU:{i}") for i in range(cuda.count()))]
    assert [*xp.__array_namespace_info__().devices()] == own
    with rl.Context() as ctx:
        assert ctx.devices == own


def test_cupy_is_imported_only_for_a_gpu():
    run("""
        import sys, ringleader as rl, ringleader.array as xp
        with rl.Context(log_placement=True):
            x = xp.asarray([1.0], device="/cpu:0")
            rl.function(lambda x: x * 2)(x + x).numpy()
            assert not {"cupy", "ringleader.runtime.gpu"} & set(sys.modules)
            x.to_device("/gpu:0")
            assert "cupy" in sys.modules
    """)


def test_a_thread_waits_for_anothers_import_of_cupy():
    run("""
        import concurrent.futures, sys, ringleader.array as xp

        def use():
            return float(xp.sum(xp.ones(2, device="/gpu:0")))

        class Interloper:
            def find_spec(self, name, *_):
                if name == "cupy.cuda" and not others:
                    others.append(pool.submit(use))
                    concurrent.futures.wait(others, 0.2)

        pool, others = concurrent.futures.ThreadPoolExecutor(1), []
        xp.sum(xp.ones(2))
        sys.meta_path.insert(0, Interloper())
        assert use() == others[0].result() == 2
    """)


def test_a_name_means_the_scopes_task_or_else_this_process(ctx):
    assert xp.ones(1, device="/gpu:0").device == GPU
    assert xp.ones(1, device="/job:localhost").device == CPU
    assert xp.ones(1, device="/task:0/gpu:0").device == WORKER_GPU
    with ctx.device(WORKER):
        assert xp.ones(1, device="/gpu:0").device == WORKER_GPU
    with ctx.device("/gpu:0"):
        holds(xp.ones(1), [1.0])
        holds(xp.ones(1, device="/cpu:0"), [1.0], CPU)
    with pytest.raises(rl.errors.InvalidArgumentError, match=f"no device .*{GPU}"):
        xp.ones(1, device="/gpu:99")
    with rl.Context(soft_placement=True):
        assert [xp.ones(1, device=f"/gpu:{i}").device for i in (0, 99)] == [GPU, CPU]


def test_a_worker_with_no_gpu_does_not_get_the_clients():
    server_def = rl.ServerDef({"worker": ["127.0.0.1:0"]}, gpu_count=0)
    with (
        rl.Server(server_def) as server,
        rl.connect(server.address),
        pytest.raises(rl.errors.InvalidArgumentError, match="no device.*no worker offers a GPU"),
    ):
        xp.ones(1, device="/task:0/gpu:0")


@pytest.mark.parametrize("rows", [2, 40_000])
def test_an_op_stays_on_its_inputs_gpu(any_context, rows):
    a = np.arange(3.0 * rows).reshape(rows, 3)
    x = xp.asarray(a, device=GPU)
    holds(xp.asarray(a) + x * 2, a * 3)
    holds(x[x > 3], a[a > 3])
    holds(x[1], a[1])
    holds(on_host(x), np.sinc(a))
    holds(np.sum(x, axis=0), a.sum(axis=0))
    holds(xp.zeros_like(x), a * 0)
    holds(x.to_device(CPU), a, CPU)
    holds(copy.copy(x), a)


def test_ops_that_are_waited_for_in_turn_share_a_thread(monkeypatch):
    monkeypatch.setattr(local_stream, "_LINGER_SECONDS", PATIENCE)
    threads = set()
    with rl.Context() as ctx:
        x = xp.ones(100_000, device=GPU)
        note = OpDef("note", lambda x: threads.add(threading.current_thread()) or x, lambda x: x)
        for _ in range(3):
            apply(note, x).numpy()
            eventually(lambda: not ctx.executor._scheduler.local.busy, "the queue to empty")
        monkeypatch.undo()
        (x + 1).numpy()
    assert len(threads) == 1


def test_an_op_does_not_wait_for_the_programs_own_stream(cupy):
    x = xp.asarray(X, device=GPU)
    holds(x + 1, X + 1)  # CUDA may wait for every stream when it first loads a kernel.
    with cupy.cuda.Stream(non_blocking=True) as stream, held(stream):
        holds(x + 1, X + 1)
        assert not stream.done


@pytest.mark.parametrize(
    "use",
    [
        lambda a: xp.ones(3, device="/gpu:0") + 1,
        lambda a: xp.asarray(a).T.numpy(),
        lambda a: xp.linalg.svdvals(xp.asarray(a).T),
        lambda a: xp.from_dlpack(Foreign(a)),
        lambda a: cuda.to_host(a.T),
    ],
)
def test_the_stream_that_the_program_chose_stays_current(cupy, use):
    with cupy.cuda.Stream.null:
        chosen = cupy.cuda.Stream(non_blocking=True).use()
        use(cupy.ones((2, 3)))
        assert cupy.cuda.get_current_stream() == chosen


def test_a_worker_comes_before_a_local_gpu(ctx):
    here, there = xp.asarray(X, device=GPU), xp.asarray(X, device=WORKER)
    holds(here + there, X * 2, WORKER)
    holds(there + here, X * 2, WORKER)


@pytest.mark.parametrize("length", [0, 3, 100_000])
def test_copies_reach_every_device(ctx, length):
    a, last = np.arange(2.0 * length).reshape(2, length), xp.__array_namespace_info__().devices()
    for other in (CPU, WORKER, WORKER_GPU, last[cuda.count()]):
        there = xp.asarray(a, device=GPU).T.to_device(other)
        holds(there, a.T, other)
        holds(there.to_device(GPU), a.T)


def test_a_tensor_outlives_its_context():
    with rl.Context():
        x, v = xp.asarray(X, device=GPU), rl.Variable(X, device=GPU)
    holds(x + v.assign_add(1), X * 2 + 1)


def test_the_policy_sees_copies_to_and_from_a_gpu():
    with rl.Context() as ctx:
        x, y = xp.asarray(X, device=GPU), xp.asarray(X)
        with ctx.placement_policy("explicit"):
            holds(x + y.to_device(GPU) + 1, X * 2 + 1)
            with pytest.raises(rl.errors.InvalidArgumentError, match=f"input 1 is on {CPU}"):
                x + y


def test_each_device_counts_its_own_memory():
    with rl.Context(mode="sync") as ctx:
        x, v = xp.ones(100, device=GPU), rl.Variable(np.ones(10), device=GPU)
        assert (ctx.memory_usage(GPU).current, ctx.memory_usage(CPU).current) == (880, 0)
        del x, v
        gc.collect()
        assert ctx.memory_usage(GPU).current == ctx.memory_usage(GPU).tensors == 0


def test_numpy_gets_a_copy_whose_changes_come_back():
    x = xp.asarray(X, device=GPU)
    x.numpy()[...] = -1
    np.asarray(x)[0] = 7
    holds(x, [[7.0] * 3, X[1]])
    holds(pickle.loads(pickle.dumps(x)), x.numpy(), CPU)
    with pytest.raises(BufferError):
        np.asarray(x, copy=False)


def test_printing():
    assert repr(xp.arange(3, device=GPU)) == f"<Tensor int64[3] on {GPU}: [0 1 2]>"
    assert str(xp.arange(5000, device=GPU)[::2]) == str(np.arange(5000)[::2])


def test_strings_stay_on_the_host():
    x = xp.asarray(["a", "bc"], device=GPU)
    x.numpy()[0] = "z"
    assert (x[::-1].device, x[::-1].tolist(), x.__dlpack_device__()) == (GPU, ["bc", "a"], (1, 0))


@pytest.mark.parametrize("rows", [2, 40_000])
def test_writes_reach_views_and_no_other_tensor(any_context, rows):
    a = np.zeros((rows, 3))
    x = xp.asarray(a, device=GPU)
    before, column = copy.copy(x), x[:, 1]
    for each in (x, a):
        each[0] = 1
        each[1, 1] = 5
        each += 2
        each.T[1][1:] *= 3
    holds(x, a)
    holds(column, a[:, 1])
    holds(before, a * 0)


def test_a_large_tensor_that_nothing_shares_is_written_in_place():
    x = xp.zeros(100_000, device=GPU)
    pointer = x._value.resident().data.ptr
    x[3] = 1
    assert (x._value.resident().data.ptr, float(xp.sum(x))) == (pointer, 1)


def test_variables(any_context):
    v = rl.Variable(X, device=GPU)
    before = v.value()
    v.assign_add(xp.asarray(X)).scatter_add([0, 0], 1.0)
    v[1] = 9
    holds(v, [X[0] * 2 + 2, [9.0] * 3])
    holds(before, X)


def test_gradients_come_back_to_each_device(ctx):
    x, v = xp.asarray(X), rl.Variable(X, device=GPU)
    with rl.GradientTape() as tape:
        tape.watch(x)
        y = xp.sum((x * v).to_device(WORKER) * 2)
    dx, dv = tape.gradient(y, [x, v])
    holds(dx, X * 2, CPU)
    holds(dv, X * 2)
    rl.check_gradient(lambda x: xp.tanh(x @ x.T), xp.asarray(X / 9, device=GPU))


@pytest.mark.parametrize("engine", ["tuned", "reference"])
def test_a_function_mixes_the_gpu_the_cpu_and_workers(ctx, engine):
    v = rl.Variable(X, device=GPU)

    @rl.function(engine=engine)
    def f(x):
        y = (x + v).to_device(CPU) * 2
        v.assign_add(y.to_device(WORKER_GPU) + 1)
        constants = xp.ones(2, device=GPU) * 2, xp.ones(2, device=CPU) * 2
        return y, v * 1, *constants

    y, w, on_gpu, on_cpu = f(xp.asarray(X))
    holds(y, X * 4, CPU)
    holds(w, X * 5 + 1)
    holds(on_gpu, [2.0, 2.0])
    holds(on_cpu, [2.0, 2.0], CPU)


def test_control_flow(any_context):
    def f(x):
        _, y = rl.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, x))
        return rl.cond(xp.sum(y) > 0, lambda: y + 1, lambda: xp.zeros(y.shape))

    x = xp.asarray(X, device=GPU)
    holds(rl.function(f)(x), X**4 + 1)
    with rl.GradientTape() as tape:
        tape.watch(x)
        y = rl.function(f)(x)
    holds(tape.gradient(y, x), 4 * X**3)


def test_a_graph_runs_on_another_kind_of_device():
    f = rl.function(lambda x: x * 2 + 1)
    for source, target in [(CPU, GPU), (GPU, CPU)]:
        session = rl.Session(f.trace(xp.asarray(X, device=source)), device=target)
        (y,), seconds = session.run(feeds={"x": xp.asarray(X, device=source)}, timings=True)
        holds(y, X * 2 + 1, target)
        assert seconds


@pytest.mark.parametrize("others", [[CPU], [SECOND, CPU], [WORKER], [CPU, WORKER_GPU]])
@pytest.mark.parametrize("traced", [False, True])
def test_collectives(ctx, others, traced):
    if SECOND in others:
        need_two_gpus()
    devices, size = [GPU, *others], len(others) + 1
    arrays = [np.arange(10.0).reshape(5, 2) * (rank + 1) for rank in range(size)]

    def calls(tensors):
        kinds = (ctx.all_reduce, ctx.reduce_scatter, ctx.all_gather, ctx.all_to_all)
        return [*(call(tensors) for call in kinds), ctx.broadcast(tensors[-1], devices)]

    tensors = [xp.asarray(a, device=at) for a, at in zip(arrays, devices, strict=True)]
    expected = [
        [sum(arrays)] * size,
        np.array_split(sum(arrays), size),
        [np.concatenate(arrays)] * size,
        [np.concatenate([np.array_split(a, size)[rank] for a in arrays]) for rank in range(size)],
        [arrays[-1]] * size,
    ]
    every = (rl.function(calls) if traced else calls)(tensors)
    for results, wanted in zip(every, expected, strict=True):
        for each in zip(results, wanted, devices, strict=True):
            holds(*each)


@pytest.mark.parametrize("other", [CPU, SECOND, WORKER_GPU])
def test_the_parallel_and_sharded_devices(ctx, other):
    if other == SECOND:
        need_two_gpus()
    parallel = rl.ParallelDevice([GPU, other])
    first, second = parallel.unpack(parallel.pack([X, X + 1]) * 2)
    holds(first, X * 2)
    holds(second, X * 2 + 2, other)

    sharded, a = rl.ShardedDevice([GPU, other]), np.arange(12.0)[::-1].reshape(4, 3)
    x, v = xp.asarray(a, device=sharded), rl.Variable(a, device=sharded)
    v.assign_add(x)

    def f(x):
        return xp.sort(x, axis=0) + xp.sum(x, axis=0) + v

    for y in (f(x), rl.function(f)(x)):
        np.testing.assert_array_equal(y.numpy(), np.sort(a, axis=0) + a.sum(axis=0) + 2 * a)
        assert [part.device for part in y._value.leaves()] == [GPU, other]
    if other != WORKER_GPU:
        assert [cell.device for cell in v._operand.leaves()] == [GPU, other]


def test_files_and_checkpoints(any_context, tmp_path):
    x = xp.asarray(X, device=GPU)
    rl.save(tmp_path / "x.npy", x.T)
    rl.save(tmp_path / "y.npy", x, device=GPU)
    holds(rl.load(tmp_path / "x.npy", device=GPU), X.T)
    holds(rl.load(tmp_path / "y.npy", device=GPU, mmap=True), X)
    checkpoint = rl.Checkpoint(tmp_path / "state")
    checkpoint.save(0, {"x": x, "v": rl.Variable(x + 1)})
    with rl.Context() as ctx, ctx.device(GPU):
        _, restored = checkpoint.restore()
    holds(restored["x"], X)
    holds(restored["v"], X + 1)


def test_publishing_moves_a_tensor_to_a_worker(ctx):
    ctx.publish("x", xp.asarray(X, device=GPU))
    holds(ctx.lookup("x"), X, WORKER)
    ctx.unpublish("x")
    with pytest.raises(rl.errors.InvalidArgumentError, match="ends with this process"):
        ctx.publish("v", rl.Variable(X, device=GPU))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_errors_name_the_op_and_leave_the_gpu_well(mode):
    with rl.Context(mode=mode) as ctx:
        x = xp.asarray(X, device=GPU)
        with pytest.raises(rl.errors.ResourceExhaustedError, match=f"full on {GPU}.*{__file__}"):
            xp.ones(1 << 42, device=GPU), ctx.wait()
        with pytest.raises(rl.errors.OutOfRangeError, match=f"setitem on {GPU}.*{__file__}"):
            x[xp.asarray([0, 7])] = 1
            ctx.wait()
        holds(x + 1, X + 1)


def test_an_asynchronous_error_names_the_op_and_its_line(cupy):
    if not getattr(cupy, "IS_FAKE", False):
        pytest.skip("the fault must be planted")
    run("""
        import cupy, pytest, ringleader as rl, ringleader.array as xp
        x, finish = xp.ones(3, device="/gpu:0"), cupy.cuda.Stream.synchronize
        def fault(stream):
            stream.launch_host_func(lambda _: 1 / 0, None)
            finish(stream)
        cupy.cuda.Stream.synchronize = fault
        with pytest.raises(rl.errors.InternalError, match="exp on .*GPU:0.*>:9: .*IllegalAddress"):
            xp.exp(x)
        with pytest.raises(rl.errors.FailedPreconditionError, match="GPU 0 unusable"):
            x.numpy()
        assert float(xp.ones(()) + 1) == 2
    """)


@pytest.mark.parametrize("gpu", [GPU, WORKER_GPU])
def test_the_log_says_what_goes_through_the_host(cluster, caplog, tmp_path, gpu):
    def logged(action):
        caplog.clear()
        action()
        return [re.sub(r", at \S+$", "", line) for line in caplog.messages]

    def f(x):
        return rl.cond(
            xp.sum(x) > 0, lambda: xp.sort(x.astype(np.longdouble)).astype(x.dtype), x.copy
        )

    caplog.set_level(logging.INFO, "ringleader.placement")
    with rl.connect(cluster, log_placement=True) as ctx:
        x, y = xp.asarray(X, device=gpu), xp.asarray(X)
        text, both = xp.asarray(["a"], device=gpu), f"{gpu}, {CPU}"
        assert logged(lambda: x + x) == [f"add on {gpu}"]
        assert logged(lambda: text == text) == [f"equal on {gpu} through the host"]
        assert logged(lambda: on_host(y)) == [f"test_local_gpus.sinc on {CPU}"]
        assert f"all_reduce on {both} through the host" in logged(lambda: ctx.all_reduce([x, y]))
        saving = logged(lambda: rl.save(tmp_path / "x.npy", x, device=GPU))
        assert f"save on {GPU} through the host" in saving
        assert logged(lambda: rl.function(xp.exp)(x)) == [f"call of exp on {gpu}"]
        assert logged(lambda: rl.function(f)(x)) == [
            f"call of f on {gpu}, with astype, sort through the host"
        ]
        z = xp.asarray(X, device=rl.ShardedDevice([gpu, CPU]))
        assert f"sharded.sort on {both} through the host" in logged(lambda: xp.sort(z, axis=0))
