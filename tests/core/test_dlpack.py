import ctypes

import numpy as np
import pytest

from ringleader.core import dlpack
from tests.harness.arrays import BFLOAT16, assert_same, random_array


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class ForeignBfloat16(Foreign):
    def __dlpack__(self, stream=None):
        capsule = self._array.view(np.uint16).__dlpack__()
        ctypes.c_uint8.from_address(dlpack._pointer_of(capsule, b"dltensor") + 20).value = 4
        return capsule


def test_a_strided_producer_is_viewed_without_a_copy():
    array = random_array(0, (4, 6), "f4")[:, ::2]
    view = dlpack.as_array(Foreign(array))
    assert_same(view, array)
    assert np.shares_memory(view, array)


def test_bfloat16_comes_through():
    array = random_array(0, 5, BFLOAT16)
    assert_same(dlpack.as_array(ForeignBfloat16(array)), array)


def test_what_would_be_misread_is_refused():
    with pytest.raises(TypeError, match="mask"):
        dlpack.as_array(np.ma.masked_less([1, 2], 2))
    with pytest.raises(TypeError, match="DLPack"):
        dlpack.as_array(Foreign(np.ones(2, ">f4")))
