"""Schedules: what one rank sends, receives and reduces in a collective, for arrays of any length.

An algorithm yields instructions over regions. A region names a part of an array, such as "the
second of four shares of the input", and gets its address and length only when a call runs.
`compile_schedule` flattens them to six integers each, in which regions are registers.
"""

import enum
import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

INSTRUCTION = struct.Struct("<6i")


class Opcode(enum.IntEnum):
    """The first integer of a compiled instruction, with those that follow it."""

    REGIONS = 0  # registers, scratch buffers. It comes first.
    BLOCK = 1  # register, sender, receiver, array
    SHARE = 2  # register, whole, index, parts
    SEGMENT = 3  # register, whole, lag
    SCRATCH = 4  # register, like, first buffer, turns, 2 * lag + wide
    SEND = 5  # register, peer
    RECEIVE = 6  # register, peer
    COPY = 7  # to, from
    REDUCE = 8  # to, operands, divisor. That many OPERANDs follow.
    OPERAND = 9  # register, peer or -1, wide
    WAIT = 10  # receives + 2 * sends
    LOOP = 11  # the length of a segment
    REPEAT = 12  # where the loop's body starts
    AREA = 13  # register, like, rank or -1, index
    BARRIER = 14


class Region(NamedTuple):
    """A run of elements. A `wide` one holds a half type's partial results as float32."""

    op: Opcode | None
    of: "Region | None"
    arguments: tuple[int, ...]
    wide: bool = False
    buffer: Hashable = None

    def share(self, index: int, parts: int) -> "Region":
        """Return a share as `numpy.array_split` cuts them. Past the last, it is empty."""
        return Region(Opcode.SHARE, self, (index, parts), self.wide)

    def shares(self, parts: int) -> list["Region"]:
        """Return all of those shares."""
        return [self.share(index, parts) for index in range(parts)]

    def segment(self, lag: int = 0) -> "Region":
        """In a `Loop`, return this iteration's segment, or that of `lag` iterations ago."""
        return Region(Opcode.SEGMENT, self, (lag,), self.wide)

    def scratch(
        self, buffer: Hashable, *, wide: bool = False, turns: int = 1, lag: int = 0
    ) -> "Region":
        """Return a scratch region of this length. A loop rotates through `turns` such buffers."""
        return Region(Opcode.SCRATCH, self, (turns, 2 * lag + wide), wide, buffer)

    def to_post(self, index: int = 0) -> "Region":
        """Return a region of this length in this rank's area of the board, `index` segments in."""
        return Region(Opcode.AREA, self, (-1, index))

    def posted(self, rank: int, index: int = 0) -> "Region":
        """Return the same in another rank's area, as that was at the latest `Barrier`."""
        return Region(Opcode.AREA, self, (rank, index))


INPUT, OUTPUT = Region(None, None, (0,)), Region(None, None, (1,))


def block(sender: int, receiver: int, array: Region | None = None) -> Region:
    """Return the rows that go from one rank to another.

    They lie in the sender's INPUT and the receiver's OUTPUT. Any other rank knows only their
    length. Blocks may be separate arrays, so an algorithm must reach an INPUT that is split, or an
    OUTPUT that is gathered, only through its blocks.
    """
    return Region(Opcode.BLOCK, None, (sender, receiver, array.arguments[0] if array else -1))


class Send(NamedTuple):
    """Start sending. Bytes arrive in order, with no framing. Leave them alone until a `Wait`."""

    peer: int
    region: Region


class Receive(NamedTuple):
    """Start receiving."""

    peer: int
    region: Region


class Copy(NamedTuple):
    """Copy, unless the two regions are one."""

    to: Region
    source: Region


class From(NamedTuple):
    """An operand that is a peer's next bytes. They are reduced where they arrive, with no copy."""

    peer: int
    wide: bool = False


class Reduce(NamedTuple):
    """Reduce from left to right. A mean then divides. `to` may be one of the operands."""

    to: Region
    operands: Sequence[Region | From]
    divisor: int = 1


class Wait(NamedTuple):
    """Wait for all the receives so far, or all the sends, or both. So does a schedule's end."""

    receives: bool = False
    sends: bool = False


class Barrier(NamedTuple):
    """End a loop's body by waiting on the board for every rank, except in the last iteration.

    All must iterate equally often, so the loop lasts at least as long as the segments of `last`.
    """

    last: Region


class Loop(NamedTuple):
    """Repeat until every segment in the body has reached its region's end. Loops do not nest."""

    segment_bytes: int
    body: Iterable["Instruction"]


Instruction: TypeAlias = Send | Receive | Copy | Reduce | Wait | Barrier | Loop
Schedule: TypeAlias = Iterator[Instruction]


def among(ranks: Sequence[int], schedule: Iterable[Instruction]) -> Schedule:
    """Run an algorithm on some of a group's ranks, which it knows by their place in `ranks`."""

    def renumbered(each: Any) -> Any:
        has_peer = isinstance(each, Send | Receive | From)
        return each._replace(peer=ranks[each.peer]) if has_peer else each

    for each in schedule:
        match each:
            case Reduce():
                yield each._replace(operands=[*map(renumbered, each.operands)])
            case Loop():
                yield each._replace(body=among(ranks, each.body))
            case _:
                yield renumbered(each)


def compile_schedule(schedule: Iterable[Instruction], itemsize: int) -> bytes:
    """Return a schedule's code. `itemsize` is that of its widest elements."""
    compiler = _Compiler(itemsize)
    compiler.add(schedule)
    sizes = (Opcode.REGIONS, compiler.register_count, compiler.scratch_count)
    return b"".join(INSTRUCTION.pack(*(*line, *[0] * 5)[:6]) for line in [sizes, *compiler.code])


class _Compiler:
    def __init__(self, itemsize: int) -> None:
        self.code: list[tuple[int, ...]] = []
        self.register_count, self.scratch_count = 2, 0
        self._itemsize = itemsize
        self._registers = {INPUT: 0, OUTPUT: 1}
        self._scratches: dict[Hashable, int] = {}

    def add(self, schedule: Iterable[Instruction]) -> None:
        for each in schedule:
            match each:
                case Send(peer, region):
                    self.code.append((Opcode.SEND, self._register(region), peer))
                case Receive(peer, region):
                    self.code.append((Opcode.RECEIVE, self._register(region), peer))
                case Copy(to, source):
                    self.code.append((Opcode.COPY, self._register(to), self._register(source)))
                case Reduce(to, operands, divisor):
                    lines = [*map(self._operand, operands)]
                    self.code += [(Opcode.REDUCE, self._register(to), len(lines), divisor), *lines]
                case Wait(receives, sends):
                    self.code.append((Opcode.WAIT, receives + 2 * sends))
                case Barrier(last):
                    self._register(last)
                    self.code.append((Opcode.BARRIER,))
                case Loop(segment_bytes, body):
                    self.code.append((Opcode.LOOP, max(segment_bytes // self._itemsize, 1)))
                    start, outside = len(self.code) + 1, dict(self._registers)
                    self.add(body)
                    self.code.append((Opcode.REPEAT, start))
                    self._registers = outside

    def _operand(self, operand: Region | From) -> tuple[int, ...]:
        if isinstance(operand, From):
            return Opcode.OPERAND, 0, operand.peer, operand.wide
        return Opcode.OPERAND, self._register(operand), -1, operand.wide

    def _register(self, region: Region) -> int:
        """Return a region's register, and fill it in here if this is its first use."""
        if region.op is not None and region not in self._registers:
            arguments = [self._register(region.of)] if region.of else []
            if region.op is Opcode.SCRATCH:
                if region.buffer not in self._scratches:
                    self._scratches[region.buffer] = self.scratch_count
                    self.scratch_count += region.arguments[0]
                arguments.append(self._scratches[region.buffer])
            self._registers[region] = self.register_count
            self.code.append((region.op, self.register_count, *arguments, *region.arguments))
            self.register_count += 1
        return self._registers[region]
