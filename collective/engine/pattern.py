"""The pattern of a header exchange: the route by which each rank's frame reaches every other."""

import enum
import struct
from collections.abc import Iterable
from typing import NamedTuple

_HOP = struct.Struct("<3i")


class Action(enum.IntEnum):
    """What a rank does with a frame."""

    SEND_WHOLE = 0  # The peer will pass it on.
    SEND_TRIMMED = 1  # The peer needs only its own rows of the body.
    RECEIVE = 2


class Hop(NamedTuple):
    """One entry of a pattern: `origin`'s frame is sent to or received from `peer`.

    Consecutive receives are waited for together. All those from one peer must be consecutive.
    """

    action: int
    peer: int
    origin: int


def encode_pattern(hops: Iterable[Hop]) -> bytes:
    """Return one rank's hops as a lane takes them."""
    return b"".join(_HOP.pack(*hop) for hop in hops)


def decode_pattern(pattern: bytes) -> list[Hop]:
    """Invert `encode_pattern`."""
    return [Hop(*fields) for fields in _HOP.iter_unpack(pattern)]
