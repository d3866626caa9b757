import ctypes

import numpy as np
import pytest

import ringleader.array as xp
from ringleader.core.arrays import dlpack
from tests.harness.arrays import assert_same, random_array
from tests.harness.dtypes import BFLOAT16
from tests.harness.groups import ranks_of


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


@pytest.mark.peers
def test_torch_tensors_are_reduced_in_place():
    import torch

    with ranks_of(2) as pair:
        for dtype in (torch.bfloat16, torch.float32, torch.int64):
            tensors = [torch.arange(6).to(dtype).reshape(2, 3).T for _ in range(2)]
            pair.results(lambda g, t=tensors: g.all_reduce(t[g.rank], out=t[g.rank]))
            assert tensors[1].tolist() == [[0, 6], [2, 8], [4, 10]]
        with pytest.raises(TypeError, match="resolve_neg"):
            dlpack.as_array(torch.tensor([1 + 2j]).conj().imag)
        errors = pair.errors(lambda g: g.all_reduce(torch.ones(1, requires_grad=True)))
        assert all(isinstance(error, TypeError) and "detach" in str(error) for error in errors)


@pytest.mark.peers
def test_tensors_share_memory_with_torch_both_ways(ctx):
    import torch

    for dtype in (torch.bfloat16, torch.float32, torch.int64, torch.bool, torch.complex64):
        theirs = torch.arange(12).to(dtype).reshape(3, 4).T[::2]
        ours = xp.from_dlpack(theirs)
        back = torch.from_dlpack(ours)
        assert (back.data_ptr(), back.stride(), back.dtype) == (theirs.data_ptr(), (2, 4), dtype)
        computed = xp.flip(ours)
        assert torch.from_dlpack(computed).data_ptr() == torch.from_dlpack(computed).data_ptr()
        assert torch.equal(torch.from_dlpack(computed.to_device("/task:0")), theirs.flip(0, 1))
        torch.from_dlpack(computed)[0] = 0
        assert not computed.numpy()[0].any() and not theirs[-1].any()
