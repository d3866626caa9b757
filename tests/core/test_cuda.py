import concurrent.futures

import numpy as np
import pytest

from ringleader.core import cuda, dtypes
from tests.harness.gpus import Foreign, held, need_two_gpus

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "complex128"])
@pytest.mark.parametrize("shape", [(), (0, 3), (4, 3)])
def test_an_array_comes_back_as_it_went(cupy, dtype, shape):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtypes.named(dtype)).T
    there = cuda.move(x, 0)
    assert isinstance(there, cupy.ndarray) and cuda.gpu_of(there) == 0
    assert cuda.move(there, 0) is there
    np.testing.assert_array_equal(cuda.move(there, None), x, strict=True)


def test_an_array_goes_from_one_gpu_to_another(cupy):
    need_two_gpus()
    x = np.arange(12.0).reshape(3, 4)
    there = cuda.move(cuda.move(x, 1).T, 0)
    assert cuda.gpu_of(there) == 0
    np.testing.assert_array_equal(cuda.to_host(there), x.T)


@pytest.mark.parametrize("x", [np.array(["text"]), np.ones(2, np.longdouble)])
def test_a_dtype_that_cupy_lacks_stays_on_the_host(cupy, x):
    assert cuda.move(x, 0) is x


def test_numpy_cannot_read_a_gpus_memory(cupy):
    x = cupy.ones(3)
    for read in (np.asarray, memoryview, np.ones(3).__add__):
        with pytest.raises(TypeError):
            read(x)
    with pytest.raises((BufferError, RuntimeError)):
        np.from_dlpack(x)


def test_any_librarys_array_is_recognised(cupy):
    x = cupy.arange(3)
    assert cuda.is_on_gpu(x) and cuda.is_on_gpu(Foreign(x))
    assert not any(map(cuda.is_on_gpu, [np.ones(1), [1], None, np.ndarray]))
    assert cupy.from_dlpack(Foreign(x)).data.ptr == x.data.ptr


def test_a_copy_to_the_host_follows_the_current_stream(cupy):
    x = cupy.zeros(3) + 1
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with held(stream):
            y = x + 1
        assert cuda.to_host(y).tolist() == [2, 2, 2]


def test_a_block_ends_when_its_work_has(cupy):
    with cuda.running_on(0):
        stream = cupy.cuda.get_current_stream()
        with held(stream):
            x = cupy.arange(3) + 1
    assert x.get().tolist() == [1, 2, 3]
    assert cupy.cuda.get_current_stream().ptr != stream.ptr


@pytest.mark.parametrize(("thread", "left_on"), [("ringleader-ops", 1), ("the program's", 0)])
def test_only_our_own_threads_stay_on_the_gpu_that_they_used(cupy, thread, left_on):
    need_two_gpus()

    def use_the_second():
        cuda.to_host(cuda.move(np.ones(1), 1))
        return cupy.cuda.runtime.getDevice()

    with concurrent.futures.ThreadPoolExecutor(1, thread) as pool:
        assert pool.submit(use_the_second).result() == left_on
