"""Tensors, op attributes and errors, to and from their wire messages.

Decoding trusts nothing: it checks each message before it allocates for it.
"""

import math
from typing import Any

import grpc
import numpy as np

from ringleader.core import dtypes
from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    PeerLostError,
    RingleaderError,
    error_class,
)
from ringleader.core.text import printable, quoted
from ringleader.proto import core_pb2

MAX_DIMENSIONS = 64
MAX_ERROR_LENGTH = 4000
# Up to this size a tensor travels in the op stream. Larger ones use the data plane.
MAX_INLINE_BYTES = 64 << 10

_CODES = {code.value[0]: code for code in grpc.StatusCode}


def encode_tensor(array: Array) -> core_pb2.Tensor:
    """Encode an array with its data."""
    return core_pb2.Tensor(
        dtype=dtypes.name_of(array.dtype), shape=array.shape, data=array.tobytes()
    )


def encode_layout(array: Array) -> core_pb2.Tensor:
    """Encode an array's dtype and shape, for data that travels separately."""
    return core_pb2.Tensor(dtype=dtypes.name_of(array.dtype), shape=array.shape)


def decode_layout(message: core_pb2.Tensor) -> tuple[Shape, DType]:
    """Return the shape and dtype of an encoded tensor."""
    if len(message.shape) > MAX_DIMENSIONS:
        raise InvalidArgumentError(f"a tensor may have at most {MAX_DIMENSIONS} dimensions")
    return tuple(message.shape), dtypes.named(message.dtype)


def decode_tensor(message: core_pb2.Tensor) -> Array:
    """Return a read-only array."""
    shape, dtype = decode_layout(message)
    data = message.data
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise InvalidArgumentError(f"{len(data)} bytes cannot be a {dtype} tensor of shape {shape}")
    try:
        return np.ndarray(shape, dtype, data)
    except ValueError:
        raise InvalidArgumentError(f"shape {shape} is too large") from None


def encode_attribute(value: object) -> core_pb2.Attribute:
    """Encode None, a bool, a number, a string, a dtype or a tuple of these."""
    _fill_attribute(message := core_pb2.Attribute(), value)
    return message


def _fill_attribute(message: core_pb2.Attribute, value: object) -> None:
    """Write in place, since a constructor would copy a nested tuple at each level."""
    match value:
        case None:
            pass
        case bool():
            message.flag = value
        case int() if not -(1 << 63) <= value < 1 << 63:
            message.large_integer = value.to_bytes(16, "little", signed=True)
        case int():
            message.integer = value
        case float():
            message.real = value
        case str():
            message.text = value
        case tuple():
            message.list.SetInParent()
            add = message.list.items.add
            for item in value:
                _fill_attribute(add(), item)
        case np.dtype():
            message.dtype = dtypes.name_of(value)
        case _:
            raise InvalidTypeError(f"{quoted(value)} cannot be an op's attribute")


def decode_attribute(message: core_pb2.Attribute) -> Any:
    """Invert `encode_attribute`."""
    match field := message.WhichOneof("value"):
        case None:
            return None
        case "dtype":
            return dtypes.named(message.dtype)
        case "large_integer":
            return int.from_bytes(message.large_integer[:16], "little", signed=True)
        case "list":
            return tuple(map(decode_attribute, message.list.items))
    return getattr(message, field)


def encode_error(error: RingleaderError) -> core_pb2.Error:
    """Encode an error's class and message."""
    return core_pb2.Error(
        code=error.code.value[0],
        kind=type(error).__name__,
        message=printable(str(error)[:MAX_ERROR_LENGTH]),
        lost_tasks=error.tasks if isinstance(error, PeerLostError) else (),
    )


def decode_error(message: core_pb2.Error) -> RingleaderError:
    """Invert `encode_error`."""
    kind = error_class(_CODES.get(message.code, grpc.StatusCode.UNKNOWN), message.kind)
    error = kind(printable(message.message))
    if isinstance(error, PeerLostError):
        error.tasks = list(message.lost_tasks)
    return error
