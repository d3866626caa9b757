"""One tensor on a link: the header's length, a `Transfer` header, and the tensor's bytes."""

import math
import struct
from collections.abc import Callable

from google.protobuf.message import DecodeError

from ringleader.collective import arrays
from ringleader.collective.algorithms.steps import Buffer, Step, Steps
from ringleader.core import encoding
from ringleader.core.dtypes import Array, bytes_of, packed
from ringleader.core.errors import DataLossError, InvalidArgumentError
from ringleader.proto.data_plane_pb2 import Transfer

_LENGTH = struct.Struct("<I")
_MAX_HEADER_BYTES = 64 << 10


def frame(rank: int, header: Transfer, array: Array | None = None) -> list[tuple[int, Buffer]]:
    """Return the sends that carry a header, and an array if there is one."""
    data: Buffer = b""
    if array is not None:
        header.tensor.CopyFrom(encoding.encode_layout(array))
        data = bytes_of(packed(array))
    encoded = header.SerializeToString()
    return [(rank, _LENGTH.pack(len(encoded)) + encoded), (rank, data)]


def receive(
    rank: int, admit: Callable[[Transfer, int], Array | None] | None = None
) -> Steps[tuple[Transfer, Array | None]]:
    """Read what `frame` wrote.

    `admit` hears a tensor's size first. It may refuse the tensor, or offer memory for it.
    """
    (size,) = _LENGTH.unpack((yield from _read(rank, _LENGTH.size)))
    if size > _MAX_HEADER_BYTES:
        raise DataLossError(f"a tensor's header cannot be {size} bytes long")
    try:
        header = Transfer.FromString((yield from _read(rank, size)))
    except DecodeError:
        raise DataLossError("a tensor's header is damaged") from None
    if not header.HasField("tensor"):
        return header, None
    shape, dtype = encoding.decode_layout(header.tensor)
    offered = admit(header, math.prod(shape) * dtype.itemsize) if admit else None
    try:
        array = arrays.room(shape, dtype, offered)
    except ValueError:
        raise InvalidArgumentError(f"shape {shape} is too large") from None
    yield Step((), [(rank, bytes_of(array))])
    return header, array


def _read(rank: int, size: int) -> Steps[bytes]:
    space = bytearray(size)
    yield Step((), [(rank, memoryview(space))])
    return bytes(space)
