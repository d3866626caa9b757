import numpy as np
import pytest

from ringleader.collective.reduction import Reduction
from ringleader.core.dtypes import bytes_of
from tests.harness.arrays import OPS, assert_same, folded, ops_for, random_array
from tests.harness.dtypes import BFLOAT16, DTYPES


def reduce(arrays, op, *, native):
    reduction = Reduction(op, arrays[0].dtype)
    reduction.kernel = reduction.kernel if native else None
    sources = [array.copy() for array in arrays]
    reduction.fold(bytes_of(sources[-1]), [*map(bytes_of, sources)], len(arrays))
    return sources[-1]


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_fold_is_numpys_left_to_right(dtype, native):
    for op in ops_for(dtype):
        for count, length in [(2, 0), (2, 67), (3, 1), (5, 2100)]:
            arrays = [random_array(seed, length, dtype) for seed in range(count)]
            assert_same(reduce(arrays, op, native=native), folded(arrays, op))


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BFLOAT16], ids=str)
@pytest.mark.parametrize("op", OPS)
def test_every_half_precision_value_converts_and_rounds_as_numpy_does(dtype, op):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    arrays = [every, np.random.default_rng(0).permutation(every), every[::-1].copy()]
    with np.errstate(all="ignore"):
        assert_same(reduce(arrays, op, native=True), folded(arrays, op))


def test_the_common_dtypes_have_native_kernels():
    assert all(Reduction("sum", d).kernel is not None for d in DTYPES if d.char not in "gG")
