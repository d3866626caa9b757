import numpy as np
import pytest

from ringleader.core import cuda
from ringleader.core.dtypes import named
from ringleader.core.errors import UnimplementedError
from ringleader.core.ops import OPS
from ringleader.runtime import gpu
from ringleader.runtime.gpu import products

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy")]


def matmul(a, b):
    return cuda.to_host(gpu.evaluate(OPS["matmul"], [a, b], {}, 0)[0])


@pytest.mark.parametrize(("batch", "columns"), [((), ()), ((), (2,)), ((2,), ()), ((1,), (2,))])
def test_integers_may_have_more_rows_than_one_launch_covers(batch, columns):
    a = np.random.default_rng(0).integers(-9, 9, (*batch, 128 * 65535 + 3, 1), np.int8)
    b = np.full((1, *columns), 3, np.int8)
    assert np.array_equal(matmul(a, b), a @ b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("side", [1, 2])
def test_a_half_type_is_rounded_once(cupy, dtype, side):
    # Each half of the sum is too long for the dtype to hold exactly.
    a = np.ones((side, 2 * 4099), named(dtype))
    b = np.ones((2 * 4099, side), named(dtype))
    b[4099:-1] = -1
    assert matmul(a, b).tolist() == [[2] * side] * side
    assert cupy.cuda.cublas.getMathMode(cupy.cuda.Device(0).cublas_handle) == 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_matrices_of_a_half_type_are_not_widened(cupy, dtype, monkeypatch):
    if int(cupy.cuda.Device(0).compute_capability) < 80:
        pytest.skip("it needs tensor cores for both half types")
    given, multiply = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda a, b: given.append(a.dtype) or multiply(a, b))
    matmul(*[np.eye(2, dtype=named(dtype))] * 2)
    assert given == [named(dtype)]


@pytest.mark.parametrize(
    "shapes", [[(2**31, 1), (1,)], [(2, 2**31), (2**31, 2)], [(2**16, 1, 1, 1), (2**15, 1, 1)]]
)
def test_counts_that_cublas_would_wrap_are_refused(cupy, shapes):
    with pytest.raises(UnimplementedError, match="cuBLAS counts only to 2147483647"):
        products.matmul(*(np.broadcast_to(cupy.ones(1), shape) for shape in shapes))
