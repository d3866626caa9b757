"""Sharing a tensor on the client's GPU with other libraries, in both directions."""

import copy
import gc
import threading

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.core import cuda
from ringleader.core.arrays import dlpack
from ringleader.core.dtypes import named
from tests.harness.gpus import Foreign, need_two_gpus
from tests.harness.processes import cli, python
from tests.harness.waiting import PATIENCE

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy")]

CPU, GPU = (f"/job:localhost/replica:0/task:0/device:{name}" for name in ("CPU:0", "GPU:0"))
X = np.arange(6.0).reshape(2, 3)


def same(given, expected):
    actual = given.numpy() if isinstance(given, rl.Tensor) else given.get()
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.fixture(params=["exported", "imported", "foreign"])
def pair(request, cupy):
    """A tensor and a CuPy array that share X."""
    if request.param == "exported":
        return (t := xp.asarray(X, device=GPU)), cupy.from_dlpack(t)
    a = cupy.asarray(X)
    return xp.from_dlpack(a if request.param == "imported" else Foreign(a)), a


@pytest.fixture
def behind(cupy, monkeypatch):
    """Queue work on a stream that stands still until somebody waits for the whole GPU."""
    stream, waited = cupy.cuda.Stream(non_blocking=True), threading.Event()

    class Device(cupy.cuda.Device):
        def synchronize(self):
            waited.set()
            super().synchronize()

    def queue(work):
        monkeypatch.setattr(cupy.cuda, "Device", Device)
        stream.launch_host_func(waited.wait, PATIENCE)
        with stream:
            return work()

    yield queue
    waited.set()
    stream.synchronize()


def test_both_see_each_others_writes(pair, cupy):
    t, a = pair
    assert (t.device, t.__dlpack_device__()) == (GPU, (2, 0))
    assert cupy.from_dlpack(t).data.ptr == a.data.ptr
    row, earlier, doubled = t[1], copy.copy(t), t * 2
    a += 1
    same(row, X[1] + 1)
    t *= 2
    row[0] = -1
    np.asarray(t)[0, 0] = -2
    same(t, expected := np.array([[-2.0, 4, 6], [-1, 10, 12]]))
    same(a, expected)
    same(earlier, X)
    same(doubled, X * 2)
    assert str(t) == str(expected)


VIEWS = {
    "slice": lambda x: x[1, ::2],
    "transpose": lambda x: x.T,
    "reshape": lambda x: xp.expand_dims(x, 0).squeeze(0).reshape(3, 2),
    "element": lambda x: x[1, 1, ...],
    "empty": lambda x: x[:0],
    "reversed": lambda x: x[:, ::-1],
    "tensor index": lambda x: x[xp.asarray(1)],
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_write_into_an_exported_view_reaches_its_base(cupy, name):
    t = xp.asarray(X, device=GPU)
    same(a := cupy.from_dlpack(VIEWS[name](t)), chosen := VIEWS[name](xp.asarray(X)).numpy())
    assert min(a.strides, default=0) >= 0
    a += 10
    same(t, X + 10 * np.isin(X, chosen))
    a += 10
    del a
    same(t, X + 20 * np.isin(X, chosen))


def test_views_of_shared_memory(cupy):
    t = xp.from_dlpack(a := cupy.asarray(X * 1j))
    imaginary, flat, diagonal = xp.imag(t), xp.reshape(t.T, -1), xp.linalg.diagonal(t)
    a += 1j
    same(imaginary, X + 1)
    same(flat, X.T.ravel() * 1j)
    same(diagonal, np.array([1j, 5j]))
    same(xp.from_dlpack(a[::-1]) + 0, (X[::-1] + 1) * 1j)


def test_an_export_changes_no_other_tensor(cupy):
    t = xp.asarray(X, device=GPU)
    others = [copy.copy(t), rl.Variable(t), t.to_device(GPU), xp.from_dlpack(t, copy=True)]
    cupy.from_dlpack(t)[...] = 0
    for other in others:
        same(other, X)
    cupy.from_dlpack(others[0], copy=True)[...] = 0
    same(others[0], X)


def test_an_export_loses_no_gradient(cupy):
    x = xp.asarray(X, device=GPU)
    with rl.GradientTape() as tape:
        tape.watch(x)
        y = x * x
        with pytest.raises(rl.errors.FailedPreconditionError, match="drop its gradient"):
            cupy.from_dlpack(y)
    same(cupy.from_dlpack(y), X * X)
    cupy.from_dlpack(x)[...] = 0
    same(tape.gradient(y, x), 2 * X)
    same(x, X * 0)


def test_a_tape_keeps_what_shared_memory_held(pair):
    t, a = pair
    with rl.GradientTape() as tape:
        tape.watch(t)
        y = t * t
    a[...] = 0
    same(gradient := tape.gradient(y, t), 2 * X)
    assert gradient.device == GPU


def test_a_variable_gives_a_read_only_copy(cupy):
    v = rl.Variable(X, device=GPU)
    assert dlpack.is_read_only(v.__dlpack__(max_version=(1, 0)))
    cupy.from_dlpack(v)[...] = 0
    same(v, X)
    with pytest.raises(BufferError, match="without a copy"):
        cupy.from_dlpack(v, copy=False)


def test_read_only_memory_is_not_written(cupy):
    broadcast = cupy.broadcast_to(cupy.asarray(X[0]), (2, 3))
    for source in (broadcast, Foreign(rl.Variable(X, device=GPU))):
        with pytest.raises(rl.errors.InvalidArgumentError, match="read-only"):
            xp.from_dlpack(source)[0] = 1


@pytest.mark.parametrize("read", [lambda t: t, lambda t: t + 0, lambda t: t.to_device(CPU)])
def test_a_read_waits_for_the_other_librarys_kernel(pair, behind, read):
    t, a = pair
    behind(lambda: a.__iadd__(1))
    same(read(t), X + 1)


def test_a_write_waits_for_the_other_librarys_kernel(pair, behind):
    t, a = pair
    earlier = behind(lambda: a + 0)
    t[...] = 0
    same(earlier, X)
    same(a, X * 0)


def test_an_export_waits_for_the_tensors_op(cupy):
    with rl.Context(), cupy.cuda.Stream(non_blocking=True):
        same(cupy.from_dlpack(xp.ones(100_000, device=GPU) * 2), np.full(100_000, 2.0))


def test_memory_is_not_freed_under_the_other_librarys_kernel(cupy, behind):
    a, ran = cupy.from_dlpack(xp.asarray(X, device=GPU))[:], []
    behind(lambda: cupy.cuda.get_current_stream().launch_host_func(ran.append, "kernel"))
    del a
    assert ran == ["kernel"]


def test_exports_leave_no_memory_behind(cupy):
    gc.collect()
    before = cupy.get_default_memory_pool().used_bytes()
    t = xp.asarray(X, device=GPU)
    arrays = [cupy.from_dlpack(each) for each in (t, t[::-1], rl.Variable(t))]
    del t, arrays
    gc.collect()
    assert cupy.get_default_memory_pool().used_bytes() == before


def test_the_host_may_be_asked_for():
    t = xp.asarray(X, device=GPU)
    np.testing.assert_array_equal(np.from_dlpack(t, device="cpu"), X)
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 99)}):
        with pytest.raises(BufferError):
            t.__dlpack__(**options)
    with pytest.raises(rl.errors.InvalidArgumentError, match="stream must be"):
        t.__dlpack__(stream="default")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_round_trips(cupy, dtype, shape):
    a = np.ones(shape, named(dtype))
    same(xp.from_dlpack(Foreign(cupy.from_dlpack(xp.asarray(a, device=GPU)))), a)


def test_a_workers_tensor_is_exported_from_the_host():
    with rl.Server(rl.ServerDef({"worker": ["127.0.0.1:0"]})) as server, rl.connect(server.address):
        t = xp.asarray(X, device="/task:0/gpu:0")
        assert t.__dlpack_device__() == (1, 0)
        np.from_dlpack(t)[0] = 0
        same(t, X * [[0], [1]])


def test_a_cuda_array_is_copied_unless_it_can_be_shared(cupy):
    a = cupy.asarray(X)
    tensors = [xp.asarray(a), xp.from_dlpack(a, copy=True), rl.Variable(Foreign(a)), xp.abs(a)]
    tensors += [xp.zeros(3) + a, xp.zeros(3) + Foreign(a), a + xp.zeros(3)]
    on_cpu = [xp.asarray(a, device=CPU), xp.from_dlpack(a, device=CPU)]
    a[...] = 0
    for tensor in (*tensors, *on_cpu):
        same(tensor, X)
    assert {t.device for t in tensors} == {GPU} and {t.device for t in on_cpu} == {CPU}
    same(xp.asarray(a, dtype=xp.int8), np.zeros((2, 3), np.int8))
    assert xp.from_dlpack(X, device=GPU).device == GPU
    for source, device in [(a, CPU), (X, GPU)]:
        with pytest.raises(BufferError, match="without a copy"):
            xp.from_dlpack(source, device=device, copy=False)


def test_an_array_of_records_is_refused(cupy):
    with pytest.raises(TypeError, match="a CUDA array of"):
        xp.asarray(cupy.empty(3, "i4,i4"))


def test_a_copy_waits_for_the_other_librarys_kernel(cupy, behind):
    a = cupy.asarray(X)
    cupy.cuda.Device().synchronize()
    behind(lambda: a.__iadd__(1))
    same(xp.asarray(a), X + 1)


def test_an_array_keeps_its_gpu(cupy):
    need_two_gpus()
    with cupy.cuda.Device(1):
        a = cupy.asarray(X)
    t = xp.from_dlpack(a)
    t += xp.ones(3, device=GPU)
    assert (t.__dlpack_device__(), cuda.gpu_of(cupy.from_dlpack(t.T * 2))) == ((2, 1), 1)
    same(a, X + 1)


def test_a_function_takes_and_writes_cupy_arrays(cupy):
    @rl.function
    def f(x, y):
        traces.append(None)
        x += 1
        return x * y

    traces, a = [], cupy.asarray(X)
    for step in (1, 2):
        same(y := f(a, cupy.asarray(X)), (X + step) * X)
    assert (y.device, len(traces)) == (GPU, 1)
    same(a, X + 2)
    t = xp.from_dlpack(a)
    same(f(t, a), (X + 3) ** 2)


def test_a_traced_tensor_cannot_be_exported(cupy):
    with pytest.raises(TypeError, match="has no value yet"):
        rl.function(lambda x: x.__dlpack__())(xp.ones(1, device=GPU))


def test_a_function_sees_a_captured_array_change(pair):
    t, a = pair
    functions = [rl.function(lambda: xp.abs(a)), rl.function(lambda: t + 0)]
    graphs = [f.trace() for f in functions]
    assert all(f.trace() is graph for f, graph in zip(functions, graphs, strict=True))
    a += 1
    for f in functions:
        same(f(), X + 1)


def test_torch_shares_a_tensor_in_both_directions(torch_cuda):
    source = """
        import pytest, torch, ringleader.array as xp
        t, theirs = xp.ones(3, device="/gpu:0"), torch.ones(3, dtype=torch.bfloat16, device="cuda")
        for t, a in [(t, torch.from_dlpack(t)), (xp.from_dlpack(theirs), theirs)]:
            assert a.is_cuda and torch.from_dlpack(t).data_ptr() == a.data_ptr()
            with torch.cuda.stream(torch.cuda.Stream()):
                a += 1
                t *= 2
                assert a.tolist() == t.tolist() == [4, 4, 4]
            assert (xp.zeros(3) + a).device == xp.asarray(a).device == t.device
        with pytest.raises(TypeError, match="detach"):
            xp.asarray(theirs.requires_grad_())
    """
    launcher = cli("run", "-n", 1, *python(source), **torch_cuda)
    assert launcher.returncode == 0, launcher.stderr
