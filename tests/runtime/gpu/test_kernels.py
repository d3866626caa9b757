"""Every op of the table on a GPU, against the same op on the CPU."""

import ml_dtypes
import numpy as np
import pytest

from ringleader.core import cuda
from ringleader.core.dtypes import is_inexact, named
from ringleader.core.errors import ResourceExhaustedError, RingleaderError, translate
from ringleader.core.graphs import ops as graph_ops
from ringleader.core.ops import OPS, Spec
from ringleader.core.ops.indexing import TENSOR
from ringleader.core.ops.variables import Cell
from ringleader.runtime import execution, gpu
from ringleader.runtime.gpu import kernels
from tests.harness.gpus import need_two_gpus
from tests.harness.op_calls import CALLS, Arrays

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy")]

MAIN_DTYPES = ["int64", "float32"]
OTHER_DTYPES = "bool int8 uint8 int32 uint64 float16 bfloat16 float64 complex64 float128 str64"
# The sign of a zero that ties with another is anyone's choice.
CHOOSE_AMONG_ZEROS = {
    "maximum",
    "minimum",
    "clip_below",
    "clip_above",
    "max",
    "min",
    "matmul",
    "sign",
}


def accepted_calls(op):
    for name in [*MAIN_DTYPES, *OTHER_DTYPES.split()]:
        dtype = np.dtype("g") if name == "float128" else named(name)
        for inputs, attributes in CALLS[op.name](Arrays(dtype, name in MAIN_DTYPES)):
            try:
                if op.rule is not graph_ops.declared:
                    op.infer([Spec(x.dtype, x.shape) for x in inputs], attributes)
            except RingleaderError:
                continue
            yield inputs, attributes


def outcome(evaluate, op, inputs, attributes, device):
    """Return a call's outputs and its variable's new value, or the class of its error."""
    arrays = [on_device(x, device) for x in inputs]
    given = [Cell(arrays[0], device), *arrays[1:]] if op.access else arrays
    try:
        outputs = [*evaluate(op, given, attributes), *given[: bool(op.access)]]
    except Exception as error:
        outputs = translate(error)
    for array, x in zip(arrays, inputs, strict=True):
        assert cuda.to_host(array).tobytes() == x.tobytes(), "an input has changed"
    if isinstance(outputs, Exception):
        return outputs
    return [y.read() if isinstance(y, Cell) else y for y in outputs]


def on_device(x, device):
    """Copy an array, and keep it transposed if it is."""
    return cuda.move(x.copy(), device) if x.flags.c_contiguous else cuda.move(x.T.copy(), device).T


def assert_alike(op, found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert cuda.gpu_of(found) == (0 if cuda.holds(found.dtype) else None)
    if cuda.is_cupy(found) and found.base is not None:
        assert found.base.nbytes == found.nbytes, "it is a view of a part"
    found = cuda.to_host(found)
    if not is_inexact(expected.dtype):
        np.testing.assert_array_equal(found, expected)
        return
    # One rounding may differ in a half type, and a few in the others.
    eps = float(ml_dtypes.finfo(expected.dtype).eps) * (1 if expected.itemsize == 2 else 8)
    spread = expected.dtype.kind == "c" or op.name.startswith("fft")
    found, expected = found.astype(complex), expected.astype(complex)
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(expected), eps, 8 * eps if spread else 1e-37)
    if not spread and op.name not in CHOOSE_AMONG_ZEROS:
        zeros = (expected == 0) & (found == 0)
        assert (np.signbit(found.real) == np.signbit(expected.real))[zeros].all(), "a zero's sign"


def compare(op, inputs, attributes, downloads):
    expected = outcome(execution.evaluate, op, inputs, attributes, None)
    went = []

    def evaluate(*call):
        downloads.clear()
        try:
            return gpu.evaluate(*call, 0)
        finally:
            went.append(bool(downloads))

    found = outcome(evaluate, op, inputs, attributes, 0)
    if isinstance(expected, Exception) or isinstance(found, Exception):
        assert type(found) is type(expected), f"{found!r} and not {expected!r}"
    else:
        for pair in zip(found, expected, strict=True):
            assert_alike(op, *pair)
    # A client may not know the lengths.
    specs = [Spec(x.dtype, (None,) * x.ndim) for x in inputs]
    if inputs:
        assert went == [gpu.goes_through_host(op, specs, attributes)], "the log would be wrong"


@pytest.fixture
def downloads(monkeypatch):
    arrays, to_host = [], cuda.to_host
    monkeypatch.setattr(cuda, "to_host", lambda x: arrays.append(x) or to_host(x))
    return arrays


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("name", CALLS)
def test_an_op_gives_what_it_does_on_the_cpu(name, downloads):
    with np.errstate(all="ignore"):
        calls, failures = [*accepted_calls(OPS[name])], []
        for inputs, attributes in calls:
            try:
                compare(OPS[name], inputs, attributes, downloads)
            except AssertionError as error:
                specs = ", ".join(str(Spec(x.dtype, x.shape)) for x in inputs)
                failures.append(f"{name}({specs}, {attributes}): {error}")
    assert calls
    assert not failures, "\n".join(failures)


def test_every_op_has_calls():
    # These are parts of a graph that are never evaluated, and a seed is new each time.
    without = {"input", "local_collective", "random.seed"}
    ours = {name for name, op in OPS.items() if not (op.takes_context or op.module)}
    assert ours - without == set(CALLS)


def test_only_these_ops_take_real_numbers_through_the_host():
    x = Arrays(np.dtype(np.float32), is_main=False)
    through_host = {
        name for name in CALLS if gpu.goes_through_host(OPS[name], *next(CALLS[name](x)))
    }
    decompositions = "inv solve det slogdet cholesky eigh eigvalsh eig svd svdvals qr pinv"
    assert through_host == {
        *("nextafter", "isin", "unique", "bincount", "histogram", "bin_edges", "ragged.row_sums"),
        *(f"linalg.{name}" for name in decompositions.split()),
        *(f"random.{name}" for name in ("uniform", "normal", "integers", "permutation")),
    }


@pytest.mark.parametrize("name", ["setitem", "index_add"])
def test_an_index_that_repeats_gives_the_same_bits_each_time(name):
    random = np.random.default_rng(0)
    inputs = [np.zeros((5, 3)), random.normal(size=(5000, 3)), random.integers(-5, 5, 5000)]
    first, second = (gpu.evaluate(OPS[name], inputs, {"key": (TENSOR,)}, 0)[0] for _ in range(2))
    assert first.tobytes() == second.tobytes()
    np.testing.assert_allclose(first.get(), OPS[name].kernel(*inputs, key=(TENSOR,)))


def test_inputs_may_be_on_any_device():
    need_two_gpus()
    inputs = [np.ones((2, 1)), cuda.move(np.eye(2), 0).T, cuda.move(np.zeros((2, 1)), 1)]
    (y,) = gpu.evaluate(OPS["concat"], inputs, {"axis": 1}, 1)
    assert (cuda.gpu_of(y), cuda.to_host(y).tolist()) == (1, [[1, 1, 0, 0], [1, 0, 1, 0]])


@pytest.mark.parametrize(
    "message", ["CUBLAS_STATUS_NOT_INITIALIZED", "CUDA_ERROR_OUT_OF_MEMORY: out of memory"]
)
@pytest.mark.parametrize("pool_had_room", [True, False])
def test_a_library_with_no_memory_gets_the_pools(message, pool_had_room, monkeypatch):
    run, emptied = kernels.run, []

    def run_if_there_is_room(*call):
        if not (emptied and pool_had_room):
            raise RuntimeError(message)
        return run(*call)

    monkeypatch.setattr(kernels, "run", run_if_there_is_room)
    monkeypatch.setattr(cuda, "return_freed_memory", lambda: emptied.append(True))
    found = outcome(lambda *call: gpu.evaluate(*call, 0), OPS["matmul"], [np.eye(2)] * 2, {}, 0)
    if pool_had_room:
        assert_alike(OPS["matmul"], found[0], np.eye(2))
    else:
        assert isinstance(found, ResourceExhaustedError) and message in str(found)
