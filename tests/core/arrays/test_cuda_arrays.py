import numpy as np
import pytest

from ringleader.core import dtypes
from ringleader.core.arrays import cuda_arrays, dlpack
from ringleader.core.arrays.conversion import convert, to_array
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from tests.harness.gpus import Foreign, held

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["float32", "bool", "bfloat16"])
def test_a_view_shares_memory(cupy, name):
    array = cupy.asarray(np.ones((3, 4), dtypes.named(name)))[:, ::2]
    assert cuda_arrays.view(array) is array
    view = cuda_arrays.view(Foreign(array), writable=True)
    assert (view.data.ptr, view.strides, view.dtype) == (array.data.ptr, array.strides, array.dtype)


def test_conversion_copies_to_the_host_in_stream_order(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.asarray(np.full(2, -1.0))
        array += 1  # Loading a kernel may wait for the GPU, so do that before the stream is held.
        with held(stream):
            array += 1
        assert to_array(array).tolist() == [1, 1]
        assert convert([Foreign(array), [2, array[0]]]).tolist() == [[1, 1], [2, 1]]


def test_a_producer_from_before_dlpack_1_is_given_the_stream(cupy):
    array, streams = cupy.asarray(np.arange(3)), []

    def export(stream):
        streams.append(stream)
        return array.__dlpack__(stream=stream)

    old = Foreign(array)
    old.__dlpack__ = export
    with cupy.cuda.Stream() as stream:
        assert cuda_arrays.view(old, writable=True).data.ptr == array.data.ptr
    assert streams == [stream.ptr]


def test_a_read_only_export_is_not_writable(cupy):
    array = cupy.asarray(np.arange(3))

    def export(**options):
        capsule = array.__dlpack__(**options)
        address = dlpack._pointer_of(capsule, b"dltensor_versioned")
        dlpack._Versioned.from_address(address).flags |= 1
        return capsule

    frozen = Foreign(array)
    frozen.__dlpack__ = export
    assert to_array(frozen).tolist() == [0, 1, 2]
    with pytest.raises(InvalidArgumentError, match="read-only"):
        cuda_arrays.view(frozen, writable=True)


def test_an_array_with_more_than_elements_is_refused(cupy):
    measured = Foreign(cupy.asarray(np.arange(3)))
    measured.unit = "m"
    with pytest.raises(InvalidTypeError, match="would lose its unit"):
        to_array(measured)
