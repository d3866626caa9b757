"""Runs a compiled schedule, as a generator of the bytes to move."""

from collections.abc import Callable, Container, Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from ringleader.collective.engine.header import Buffer
from ringleader.collective.engine.reduction import Reduction
from ringleader.collective.engine.schedule import INSTRUCTION, Op
from ringleader.core.dtypes import Array, DType, bytes_of

T = TypeVar("T")

EVERY_RANK = range(2**31)


class Step(NamedTuple):
    """Bytes to send to and receive from other ranks, all at once.

    A step ends when the receives so far from the ranks in `fill` are full, and if `flush`, when all
    that has been sent has left.
    """

    sends: Sequence[tuple[int, Buffer]] = ()
    receives: Sequence[tuple[int, memoryview]] = ()
    fill: Container[int] = EVERY_RANK
    flush: bool = True


Steps: TypeAlias = Generator[Step, None, T]


def interpret(
    code: bytes,
    arrays: Sequence[Array],
    block: Callable[[int, int, int], Array],
    reduction: Reduction | None,
) -> Steps[None]:
    """Run `code` on a flat input and output. `block` carries out the BLOCK instruction."""
    lines = list(INSTRUCTION.iter_unpack(code))
    regions = dict(enumerate(arrays))
    narrow = arrays[0].dtype
    widths: list[DType] = [narrow, reduction.wide if reduction else narrow]
    slots: dict[int, Array] = {}
    sends: list[tuple[int, Buffer]] = []
    receives: list[tuple[int, memoryview]] = []

    def step(*, fill: Container[int], flush: bool) -> Step:
        taken = Step(sends.copy(), receives.copy(), fill, flush)
        del sends[:], receives[:]
        return taken

    position = segment = iteration = 0
    repeats = False
    while (position := position + 1) < len(lines):
        op, a, b, c, d, e = lines[position]
        match op:
            case Op.BLOCK:
                regions[a] = block(b, c, d)
            case Op.SHARE:
                each, extra = divmod(len(regions[b]), d)
                regions[a] = regions[b][c * each + min(c, extra) :][: each + (c < extra)]
            case Op.SEGMENT:
                start, length = ((iteration - c) * segment, segment) if iteration >= c else (0, 0)
                repeats |= start + length < len(regions[b])
                regions[a] = regions[b][start : start + length]
            case Op.SCRATCH:
                slot, length = c + (iteration - e // 2) % d, len(regions[b])
                if slot not in slots or len(slots[slot]) < length:
                    slots[slot] = np.empty(length, widths[e % 2])
                regions[a] = slots[slot][:length]
            case Op.SEND:
                sends.append((b, bytes_of(regions[a])))
            case Op.RECEIVE:
                receives.append((b, bytes_of(regions[a])))
            case Op.COPY:
                regions[a][...] = regions[b]
            case Op.REDUCE if len(regions[a]):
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
                    yield step(fill=peers, flush=False)
                reduction.fold(regions[a], operands, c)
            case Op.WAIT:
                yield step(fill=EVERY_RANK if a & 1 else (), flush=bool(a & 2))
            case Op.LOOP:
                segment, iteration, repeats = a, 0, False
            case Op.REPEAT if repeats:
                position, iteration, repeats = a - 1, iteration + 1, False
    yield step(fill=EVERY_RANK, flush=True)
