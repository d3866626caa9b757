"""The pattern of a header exchange: the route by which each rank's frame reaches every other."""

import enum
import struct
from collections.abc import Iterable
from typing import NamedTuple

_HOP = struct.Struct("<3i")


class Move(enum.IntEnum):
    """What happens to a frame."""

    FORWARD = 0  # It is sent whole, since the peer will pass it on.
    DELIVER = 1  # It is sent with only the rows that are for the peer.
    RECEIVE = 2


class Hop(NamedTuple):
    """`origin`'s frame goes to or comes from `peer`.

    A run of receives is waited for together. All that comes from one peer must be next to each
    other.
    """

    move: int
    peer: int
    origin: int


def encode_pattern(hops: Iterable[Hop]) -> bytes:
    """Return one rank's hops as a lane takes them."""
    return b"".join(_HOP.pack(*hop) for hop in hops)


def decode_pattern(pattern: bytes) -> list[Hop]:
    """Invert `encode_pattern`."""
    return [Hop(*fields) for fields in _HOP.iter_unpack(pattern)]
