"""A frame is the unit sent on a link: a fixed header, a descriptor, and a body.

Numbers are little-endian, and a *row* is one index of an array's first axis.

| kind         | number        | key              | rows           | body                      |
|--------------|---------------|------------------|----------------|---------------------------|
| CALL         | the call's    | `Plan.digest`    | of the input   | the input, if it is small |
| MESSAGE      |               | the tag          | of the array   | the array                 |
| ANNOUNCEMENT | the message's | the tag          | of the array   |                           |
| ACCEPTANCE   | the message's |                  |                |                           |
| FRAGMENT     | the message's |                  |                | the array's next bytes    |
| CREDIT       | see QUESTION  |                  | bytes returned |                           |

Only the first three have a descriptor. It holds the counts that the flags promise, 8 bytes for each
rank, and then a layout if the sender has an array. `native/header.c` parses the same.
"""

import math
import struct
from typing import NamedTuple, Self, TypeAlias

from ringleader.core.errors import DataLossError

Buffer: TypeAlias = bytes | bytearray | memoryview

CALL, MESSAGE, ANNOUNCEMENT, ACCEPTANCE, FRAGMENT, CREDIT = range(1, 7)

# The body is the sender's input.
INLINE = 1
# The body has been cut down to the rows that are for the receiver.
TRIMMED = 2
# The descriptor says how many rows go to each rank, and how many should come from each.
HAS_COUNTS, HAS_OUT_COUNTS = 4, 8
# The sender cannot make the call.
REJECTED = 16
# The message is an encoded object.
OBJECT = 32

# `out_rows`, if the sender has no `out`.
NO_ROWS = 2**64 - 1
MAX_DESCRIPTOR_BYTES = 1 << 20
MAX_SIZE = 1 << 46
_MAX_BODY_BYTES = {CALL: 1 << 20, MESSAGE: 16 << 20, FRAGMENT: 16 << 20}
_MAX_NDIM = 64

# Flow control: a sender may be this far ahead of its receiver's calls of `recv`. A message costs
# its body, its layout and MESSAGE_COST. The receiver returns credit in batches.
CREDIT_BYTES = 13 << 20
CREDIT_BATCH_BYTES = 1 << 20
MESSAGE_COST = 8
# The receiver may owe credit, so a sender that has run out asks before it holds a message back.
QUESTION, ANSWER = 1, 2
# Announcements may go this much further, so that a `recv` can pass over messages that are waiting.
ANNOUNCEMENT_CREDIT_BYTES = 4 << 20
ANNOUNCEMENT_COST = 64

_HEADER = struct.Struct("<HHIQQQII")
_LAYOUT = struct.Struct("<II")
HEADER_BYTES = _HEADER.size


class Header(NamedTuple):
    """The start of a frame."""

    kind: int
    flags: int = 0
    number: int = 0
    key: int = 0
    rows: int = 0
    out_rows: int = NO_ROWS
    descriptor_bytes: int = 0
    body_bytes: int = 0

    def encode(self) -> bytes:
        """Return its bytes."""
        return _HEADER.pack(*self)

    @classmethod
    def parse(cls, data: Buffer) -> Self:
        """Read a header from the start of `data`."""
        _require(len(data) >= HEADER_BYTES)
        header = cls(*_HEADER.unpack_from(data))
        _require(CALL <= header.kind <= CREDIT and header.flags < 2 * OBJECT)
        _require(header.descriptor_bytes <= MAX_DESCRIPTOR_BYTES * (header.kind <= ANNOUNCEMENT))
        _require(header.body_bytes <= _MAX_BODY_BYTES.get(header.kind, 0))
        _require(header.rows <= MAX_SIZE)
        return header


class Layout(NamedTuple):
    """An array's dtype, and its shape without the length of axis 0. A scalar counts as one row."""

    itemsize: int
    ndim: int
    row_shape: tuple[int, ...]
    dtype_name: bytes

    @property
    def row_bytes(self) -> int:
        """The size of one row."""
        return self.itemsize * math.prod(self.row_shape)

    def shape(self, rows: int) -> tuple[int, ...]:
        """Return the shape of an array with `rows` rows."""
        return (rows, *self.row_shape) if self.ndim else ()

    def encode(self) -> bytes:
        """Return its bytes."""
        lengths = encode_counts(self.row_shape)
        return _LAYOUT.pack(self.itemsize, self.ndim) + lengths + self.dtype_name

    @classmethod
    def parse(cls, data: Buffer) -> Self:
        """Invert `encode`."""
        _require(len(data) >= _LAYOUT.size)
        itemsize, ndim = _LAYOUT.unpack_from(data)
        end = _LAYOUT.size + 8 * max(ndim - 1, 0)
        _require(ndim <= _MAX_NDIM and len(data) > end)
        row_shape, size = decode_counts(data[_LAYOUT.size : end]), itemsize
        for length in row_shape:
            _require(max(length, size := size * length) <= MAX_SIZE)
        return cls(itemsize, ndim, row_shape, bytes(data[end:]))


class Descriptor(NamedTuple):
    """What a frame says of its sender's arrays."""

    counts: tuple[int, ...] | None
    out_counts: tuple[int, ...] | None
    layout: Layout | None

    @classmethod
    def parse(cls, header: Header, data: Buffer, ranks: int) -> Self:
        """Read the descriptor that follows `header`, and check the one against the other."""
        _require(len(data) == header.descriptor_bytes)
        found: list[tuple[int, ...] | None] = []
        for flag, total in ((HAS_COUNTS, header.rows), (HAS_OUT_COUNTS, header.out_rows)):
            counts = None
            if header.flags & flag:
                _require(len(data) >= 8 * ranks)
                counts, data = decode_counts(data[: 8 * ranks]), data[8 * ranks :]
                _require(sum(counts) == total <= MAX_SIZE)
            found.append(counts)
        if not data:
            _require(header.kind == CALL)
            return cls(found[0], found[1], None)
        layout = Layout.parse(data)
        size = header.rows * layout.row_bytes
        _require(bool(layout.ndim) or (header.kind != CALL) <= header.rows <= 1)
        is_whole = header.kind == MESSAGE or header.flags & (INLINE | TRIMMED) == INLINE
        _require(size == header.body_bytes if is_whole else size <= MAX_SIZE)
        return cls(found[0], found[1], layout)


class Frame(NamedTuple):
    """A parsed frame of a header exchange, which describes one rank's call."""

    header: Header
    descriptor: Descriptor
    descriptor_data: Buffer
    body: Buffer

    def encode(self) -> bytes:
        """Return its bytes."""
        return b"".join([self.header.encode(), self.descriptor_data, self.body])


def split_frames(data: bytes, ranks: int) -> list[Frame]:
    """Read one frame for each rank."""
    frames, rest = [], memoryview(data)
    for _ in range(ranks):
        header = Header.parse(rest)
        middle = HEADER_BYTES + header.descriptor_bytes
        end, described = middle + header.body_bytes, rest[HEADER_BYTES:middle]
        descriptor = Descriptor.parse(header, described, ranks)
        frames.append(Frame(header, descriptor, described, rest[middle:end]))
        rest = rest[end:]
    return frames


def encode_counts(counts: tuple[int, ...] | list[int]) -> bytes:
    """Return numbers as 8 bytes each."""
    return struct.pack(f"<{len(counts)}Q", *counts)


def decode_counts(data: Buffer) -> tuple[int, ...]:
    """Invert `encode_counts`."""
    return struct.unpack(f"<{len(data) // 8}Q", data)


def _require(condition: bool) -> None:
    if not condition:
        raise DataLossError("a frame is damaged")
