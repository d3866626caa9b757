"""Runs a compiled schedule, as a generator of the bytes to move."""

from collections.abc import Callable, Container, Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from ringleader.collective.engine.header import Buffer
from ringleader.collective.engine.reduction import Reduction
from ringleader.collective.engine.schedule import INSTRUCTION, Opcode
from ringleader.core.dtypes import Array, DType, bytes_of

T = TypeVar("T")

EVERY_RANK = range(2**31)


class Transfers(NamedTuple):
    """Bytes to send to and receive from other ranks, all at once.

    The generator resumes once all receives from the ranks in `fill` are complete, and if `flush`,
    once all sends are too. One that `polls` is waiting for a GPU, and resumes after a pause.
    """

    sends: Sequence[tuple[int, Buffer]] = ()
    receives: Sequence[tuple[int, memoryview]] = ()
    fill: Container[int] = EVERY_RANK
    flush: bool = True
    polls: bool = False


# A computation that yields its I/O for a lane to do, and then returns a T.
Routine: TypeAlias = Generator[Transfers, None, T]


def interpret(
    code: bytes,
    arrays: Sequence[Array],
    block: Callable[[int, int, int], Array],
    reduction: Reduction | None,
) -> Routine[None]:
    """Run `code` on a flat input and output. `block` carries out the BLOCK instruction."""
    lines = list(INSTRUCTION.iter_unpack(code))
    regions = dict(enumerate(arrays))
    narrow = arrays[0].dtype
    widths: list[DType] = [narrow, reduction.wide if reduction else narrow]
    scratches: dict[int, Array] = {}
    sends: list[tuple[int, Buffer]] = []
    receives: list[tuple[int, memoryview]] = []

    def transfers(*, fill: Container[int], flush: bool) -> Transfers:
        taken = Transfers(sends.copy(), receives.copy(), fill, flush)
        del sends[:], receives[:]
        return taken

    position = segment = iteration = 0
    repeats = False
    while (position := position + 1) < len(lines):
        op, a, b, c, d, e = lines[position]
        match op:
            case Opcode.BLOCK:
                regions[a] = block(b, c, d)
            case Opcode.SHARE:
                each, extra = divmod(len(regions[b]), d)
                regions[a] = regions[b][c * each + min(c, extra) :][: each + (c < extra)]
            case Opcode.SEGMENT:
                start, length = ((iteration - c) * segment, segment) if iteration >= c else (0, 0)
                repeats |= start + length < len(regions[b])
                regions[a] = regions[b][start : start + length]
            case Opcode.SCRATCH:
                buffer, length = c + (iteration - e // 2) % d, len(regions[b])
                if buffer not in scratches or len(scratches[buffer]) < length:
                    scratches[buffer] = np.empty(length, widths[e % 2])
                regions[a] = scratches[buffer][:length]
            case Opcode.SEND:
                sends.append((b, bytes_of(regions[a])))
            case Opcode.RECEIVE:
                receives.append((b, bytes_of(regions[a])))
            case Opcode.COPY:
                regions[a][...] = regions[b]
            case Opcode.REDUCE if len(regions[a]):
                assert reduction
                operands, peers = [], set()
                for _, register, peer, wide, _, _ in lines[position + 1 : position + 1 + b]:
                    if peer < 0:
                        operands.append(regions[register])
                    else:
                        operands.append(np.empty(len(regions[a]), widths[wide]))
                        receives.append((peer, bytes_of(operands[-1])))
                        peers.add(peer)
                if peers:
                    yield transfers(fill=peers, flush=False)
                reduction.fold(regions[a], operands, c)
            case Opcode.WAIT:
                yield transfers(fill=EVERY_RANK if a & 1 else (), flush=bool(a & 2))
            case Opcode.LOOP:
                segment, iteration, repeats = a, 0, False
            case Opcode.REPEAT if repeats:
                position, iteration, repeats = a - 1, iteration + 1, False
    yield transfers(fill=EVERY_RANK, flush=True)
