"""The exchange with which every call begins: compare signatures, and all-gather a small payload.

Its pattern depends only on the group's size, never on the call. Ranks that disagree about the
call therefore still meet, and all of them find out.

In a small group it is one step in which everyone writes to everyone. In a large one it is Bruck's
all-gather: in step k each rank passes all that it knows to the rank 2**k before it.
"""

import struct

import numpy as np

from ringleader.collective.algorithms import tuning
from ringleader.collective.algorithms.steps import (
    Buffer,
    Step,
    Steps,
    blocks_of,
    bounds_of,
    doublings,
)
from ringleader.core.errors import DataLossError

MAX_MESSAGE_BYTES = 1 << 30

# The call's number, then the sizes of the signature and of the body. A signature of size 0 says
# that the sender has already seen two that differ.
_HEADER = struct.Struct("<III")
# Zeros pad the signature to this, so that the payloads after it are aligned for any dtype.
_ALIGNMENT = 16
_FILLED_BYTES = 64 << 10


def partners(rank: int, size: int) -> list[int]:
    """Return the ranks with which `rank` exchanges bytes in an opening."""
    distances = range(1, size) if size <= tuning.DIRECT_RANKS else doublings(size)
    return sorted({(rank + sign * distance) % size for distance in distances for sign in (1, -1)})


def open_call(
    rank: int, size: int, number: int, signature: bytes, payload: Buffer
) -> Steps[list[Buffer] | None]:
    """Return every rank's payload, or on every rank None if any two signatures differ."""
    algorithm = _direct if size <= tuning.DIRECT_RANKS else _bruck
    return algorithm(rank, size, number & 0xFFFFFFFF, signature, payload)


def _direct(
    rank: int, size: int, number: int, signature: bytes, payload: Buffer
) -> Steps[list[Buffer] | None]:
    peers = [*range(rank), *range(rank + 1, size)]
    bodies = yield from _swap(peers, peers, number, signature, [payload])
    if bodies is not None:
        bodies.insert(rank, payload)
    return bodies


def _bruck(
    rank: int, size: int, number: int, signature: bytes, payload: Buffer
) -> Steps[list[Buffer] | None]:
    known = [payload]  # known[i] is the payload of rank + i.
    for distance in doublings(size):
        count = min(distance, size - distance)
        body = _bundle(known[:count]) if signature else []
        to, source = (rank - distance) % size, (rank + distance) % size
        bodies = yield from _swap([to], [source], number, signature, body)
        if bodies is None:
            signature = b""
        else:
            known += _unbundle(bodies[0], count)
    return known[size - rank :] + known[: size - rank] if signature else None


def _swap(
    targets: list[int], sources: list[int], number: int, signature: bytes, body: list[Buffer]
) -> Steps[list[Buffer] | None]:
    """Send one message to each target; return each source's body if all signatures are ours."""
    padded = signature + bytes(-len(signature) % _ALIGNMENT)
    head = _HEADER.pack(number, len(padded), sum(map(len, body))) + padded
    headers = [(source, memoryview(bytearray(_HEADER.size))) for source in sources]
    yield Step([(to, part) for to in targets for part in (head, *body)], headers, False)

    agreed, messages = bool(signature), []
    for source, header in headers:
        their_number, signature_size, body_size = _HEADER.unpack(header)
        if their_number != number or signature_size + body_size > MAX_MESSAGE_BYTES:
            raise DataLossError(f"the bytes from rank {source} are not the start of call {number}")
        agreed &= signature_size == len(padded)
        messages.append((source, _space(signature_size + body_size)))
    yield Step((), messages)

    bodies: list[Buffer] = []
    for _, message in messages:
        agreed &= message[: len(padded)].tobytes() == padded
        bodies.append(message[len(padded) :])
    return bodies if agreed else None


def _space(size: int) -> memoryview:
    """A large buffer is left unfilled, so that a size which is a lie costs no time or memory."""
    return memoryview(bytearray(size)) if size < _FILLED_BYTES else np.empty(size, np.uint8).data


def _bundle(payloads: list[Buffer]) -> list[Buffer]:
    """Sizes go last, so that payloads of one dtype stay aligned. None are sent if all are 0."""
    sizes = [len(payload) for payload in payloads]
    return [b"".join([*payloads, struct.pack(f"<{len(sizes)}I", *sizes)])] if any(sizes) else []


def _unbundle(body: Buffer, count: int) -> list[Buffer]:
    whole = len(body) >= 4 * count
    sizes = struct.unpack(f"<{count}I", body[-4 * count :]) if whole else (0,) * count
    if body and sum(sizes) + 4 * count != len(body):
        raise DataLossError("an opening's payloads do not add up to its length")
    return list(blocks_of(memoryview(body), bounds_of(sizes)))
