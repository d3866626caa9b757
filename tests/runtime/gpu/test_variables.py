"""Variables on a GPU, and when an array there may be changed in place."""

import concurrent.futures
from types import SimpleNamespace

import numpy as np
import pytest

from ringleader.core import cuda
from ringleader.core.ops import indexing, variables
from ringleader.core.references import is_private
from ringleader.runtime import gpu

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cupy")]


def run(op, /, *inputs, **attributes):
    return gpu.evaluate(op, inputs, attributes, 0)


@pytest.mark.parametrize("dtype", ["float32", "longdouble"])
def test_updates_from_many_threads_are_atomic_and_leave_what_was_read_alone(dtype):
    (cell,) = run(variables.create, np.zeros(3, dtype))
    one = np.ones((), dtype)

    def work(_):
        for _ in range(10):
            (before,) = run(variables.read, cell)
            seen = cuda.to_host(before).copy()
            run(variables.assign_add, cell, one)
            run(variables.scatter_add, cell, np.array([0, 0]), one)
            run(variables.apply, cell, one, key=(2,), op="subtract", options=())
            assert (cuda.to_host(before) == seen).all()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert cuda.to_host(cell.read()).tolist() == [120, 40, 0]


def test_a_cell_keeps_a_new_value_on_its_own_device():
    on_gpu, on_cpu = variables.Cell(np.zeros(2), 0), variables.Cell(np.zeros(2))
    on_gpu.replace(np.array(1))
    on_cpu.replace(on_gpu.read())
    assert (cuda.gpu_of(on_gpu.read()), cuda.gpu_of(on_cpu.read())) == (0, None)
    assert on_cpu.read().tolist() == [1, 1]


@pytest.mark.parametrize(
    "share", [lambda x: x, lambda x: x[1:], lambda x: cuda.cupy().from_dlpack(x)]
)
def test_an_array_that_shares_its_memory_is_not_private(share):
    held = SimpleNamespace(array=cuda.move(np.ones(3), 0))
    assert is_private(lambda: held.array)
    held.other = share(held.array)
    assert not is_private(lambda: held.array)
    assert not is_private(lambda: held.other)


def test_a_write_in_place_changes_nothing_if_it_fails():
    x, key = cuda.move(np.zeros(3), 0), {"key": (indexing.TENSOR,)}
    gpu.evaluate_in_place(indexing.setitem, [x, np.array(1.0), np.array([0])], key, 0)
    with pytest.raises(IndexError):
        gpu.evaluate_in_place(indexing.setitem, [x, np.array(2.0), np.array([1, 3])], key, 0)
    assert x.tolist() == [1, 0, 0]
