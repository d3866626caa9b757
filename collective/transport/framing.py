"""One tensor on a link: the header's length, a `Transfer` header, and the tensor's bytes."""

import struct

import numpy as np

from ringleader.collective.algorithms.steps import Buffer, Step, Steps
from ringleader.core import encoding
from ringleader.core.dtypes import Array, bytes_of, packed
from ringleader.core.errors import DataLossError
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


def receive(rank: int) -> Steps[tuple[Transfer, Array | None]]:
    """Read what `frame` wrote."""
    (size,) = _LENGTH.unpack((yield from _read(rank, _LENGTH.size)))
    if size > _MAX_HEADER_BYTES:
        raise DataLossError(f"a tensor's header cannot be {size} bytes long")
    header = Transfer.FromString((yield from _read(rank, size)))
    if not header.HasField("tensor"):
        return header, None
    array = np.empty(*encoding.decode_layout(header.tensor))
    yield Step((), [(rank, bytes_of(array))])
    return header, array


def _read(rank: int, size: int) -> Steps[bytes]:
    space = bytearray(size)
    yield Step((), [(rank, memoryview(space))])
    return bytes(space)
