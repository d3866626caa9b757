import numpy as np
import pytest

from ringleader.collective.engine.native_core import native
from tests.harness.arrays import OPS, assert_same, folded, ops_for, random_array
from tests.harness.dtypes import BFLOAT16, DTYPES
from tests.harness.groups import ranks_of


@pytest.fixture(scope="module", params=[(), range(3)], ids=["native", "python"])
def reduce(request):
    with ranks_of(3, "tcp", request.param) as ranks:
        yield lambda arrays, op: ranks.results(lambda g: g.all_reduce(arrays[g.rank], op))[1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_reduction_is_numpys_left_to_right(reduce, dtype):
    for op in ops_for(dtype):
        for length in (0, 1, 67, 2100):
            arrays = [random_array(seed, length, dtype) for seed in range(3)]
            assert_same(reduce(arrays, op), folded(arrays, op))


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
@pytest.mark.parametrize("op", OPS)
def test_every_half_precision_value_converts_and_rounds_as_numpy_does(reduce, dtype, op):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    arrays = [every, np.random.default_rng(0).permutation(every), every[::-1].copy()]
    with np.errstate(all="ignore"):
        assert_same(reduce(arrays, op), folded(arrays, op))


def test_the_common_dtypes_have_native_kernels():
    assert all(native.find_kernel(d.name, "sum") >= 0 for d in DTYPES if d.char not in "gG")
