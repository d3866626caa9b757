import grpc
import numpy as np
import pytest

from ringleader import errors
from ringleader.core import encoding
from ringleader.proto import core_pb2
from tests.harness.arrays import assert_same, random_array
from tests.harness.dtypes import DTYPES


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_survive_the_wire(dtype):
    for shape in [(), (0,), (2, 0, 3), (2, 3)]:
        array = random_array(0, shape, dtype)
        assert_same(encoding.decode_tensor(encoding.encode_tensor(array)), array)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (core_pb2.Tensor(dtype="object", shape=[1], data=bytes(8)), "not supported"),
        (core_pb2.Tensor(dtype="float32", shape=[3], data=bytes(8)), "8 bytes cannot be"),
        (core_pb2.Tensor(dtype="float32", shape=[0, 2**63]), "too large"),
        (core_pb2.Tensor(dtype="int8", shape=[1] * 65, data=b"x"), "at most 64"),
    ],
)
def test_a_lying_tensor_is_refused(message, reason):
    with pytest.raises(errors.InvalidArgumentError, match=reason):
        encoding.decode_tensor(message)


def test_attributes_keep_their_types():
    value = (None, True, -1, 1.0, "x", np.dtype("f4"), (), (2, (3,)))
    assert repr(encoding.decode_attribute(encoding.encode_attribute(value))) == repr(value)


@pytest.mark.parametrize("name", errors.__all__)
def test_errors_keep_their_class_and_cannot_drive_a_terminal(name):
    kind = getattr(errors, name)
    error = encoding.decode_error(encoding.encode_error(kind("a\x1b[2Jb")))
    assert isinstance(error, kind)
    assert (error.code, str(error)) == (kind.code, "a\\x1b[2Jb")


def test_every_status_code_has_a_class():
    codes = {getattr(errors, name).code for name in errors.__all__}
    assert codes == set(grpc.StatusCode) - {grpc.StatusCode.OK}
