"""Schedules: what one rank sends, receives and reduces in a collective, for arrays of any length.

An algorithm yields instructions over regions. A region names a part of an array, such as "the
second of four shares of the input", and gets its address and length only when a call runs.
`compile_schedule` flattens them to six integers each, in which regions are registers.
"""

import enum
import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

INSTRUCTION = struct.Struct("<6i")


class Op(enum.IntEnum):
    """The first integer of a compiled instruction, with those that follow it."""

    REGIONS = 0  # registers, scratch slots. It comes first.
    BLOCK = 1  # register, sender, receiver, array
    SHARE = 2  # register, whole, index, parts
    SEGMENT = 3  # register, whole, lag
    SCRATCH = 4  # register, like, first slot, turns, 2 * lag + wide
    SEND = 5  # register, peer
    RECEIVE = 6  # register, peer
    COPY = 7  # to, from
    REDUCE = 8  # to, operands, divisor. That many OPERANDs follow.
    OPERAND = 9  # register, peer or -1, wide
    WAIT = 10  # receives + 2 * sends
    LOOP = 11  # the length of a segment
    REPEAT = 12  # where the loop's body starts
    SLOT = 13  # register, like, rank or -1, index
    MEET = 14


class Region(NamedTuple):
    """A run of elements. A `wide` one holds a half type's partial results as float32."""

    op: Op | None
    of: "Region | None"
    arguments: tuple[int, ...]
    wide: bool = False
    slot: Hashable = None

    def share(self, index: int, parts: int) -> "Region":
        """Return a piece as `numpy.array_split` cuts them. Past the last, it is empty."""
        return Region(Op.SHARE, self, (index, parts), self.wide)

    def shares(self, parts: int) -> list["Region"]:
        """Return all of those pieces."""
        return [self.share(index, parts) for index in range(parts)]

    def segment(self, lag: int = 0) -> "Region":
        """In a `Loop`, return this round's piece, or that of `lag` rounds ago."""
        return Region(Op.SEGMENT, self, (lag,), self.wide)

    def scratch(
        self, slot: Hashable, *, wide: bool = False, turns: int = 1, lag: int = 0
    ) -> "Region":
        """Return as many elements of working space. A loop uses `turns` such spaces in rotation."""
        return Region(Op.SCRATCH, self, (turns, 2 * lag + wide), wide, slot)

    def to_post(self, index: int = 0) -> "Region":
        """Return as many elements of this rank's slot on the board, `index` segments in."""
        return Region(Op.SLOT, self, (-1, index))

    def posted(self, rank: int, index: int = 0) -> "Region":
        """Return the same of what a rank posted before the latest `Meet`."""
        return Region(Op.SLOT, self, (rank, index))


INPUT, OUTPUT = Region(None, None, (0,)), Region(None, None, (1,))


def block(sender: int, receiver: int, array: Region | None = None) -> Region:
    """Return the rows that go from one rank to another.

    They lie in the sender's INPUT and the receiver's OUTPUT. Any other rank knows only their
    length. Blocks may be separate arrays, so an algorithm must reach an INPUT that is split, or an
    OUTPUT that is gathered, only through its blocks.
    """
    return Region(Op.BLOCK, None, (sender, receiver, array.arguments[0] if array else -1))


class Send(NamedTuple):
    """Start sending. Bytes arrive in the order sent, with no framing. They must not change yet."""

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
    """Fold from left to right. A mean then divides. `to` may be one of the operands."""

    to: Region
    operands: Sequence[Region | From]
    divisor: int = 1


class Wait(NamedTuple):
    """Wait for all the receives so far, or all the sends, or both. So does a schedule's end."""

    receives: bool = False
    sends: bool = False


class Meet(NamedTuple):
    """End a loop's body: unless this is the last round, post to the board and wait for every rank.

    All must go round equally often, so the loop lasts at least as long as the segments of `last`.
    """

    last: Region


class Loop(NamedTuple):
    """Repeat until every segment in the body has reached its region's end. Loops do not nest."""

    segment_bytes: int
    body: Iterable["Instruction"]


Instruction: TypeAlias = Send | Receive | Copy | Reduce | Wait | Meet | Loop
Schedule: TypeAlias = Iterator[Instruction]


def among(ranks: Sequence[int], schedule: Iterable[Instruction]) -> Schedule:
    """Run an algorithm on some of a group's ranks, which it knows by their place in `ranks`."""
    for each in schedule:
        match each:
            case Send() | Receive():
                yield each._replace(peer=ranks[each.peer])
            case Reduce():
                yield each._replace(
                    operands=[
                        From(ranks[o.peer], o.wide) if isinstance(o, From) else o
                        for o in each.operands
                    ]
                )
            case Loop():
                yield each._replace(body=among(ranks, each.body))
            case _:
                yield each


def compile_schedule(schedule: Iterable[Instruction], itemsize: int) -> bytes:
    """Return a schedule's code. `itemsize` is that of its widest elements."""
    compiler = _Compiler(itemsize)
    compiler.add(schedule)
    sizes = (Op.REGIONS, compiler.register_count, compiler.slot_count)
    return b"".join(INSTRUCTION.pack(*(*line, *[0] * 5)[:6]) for line in [sizes, *compiler.code])


class _Compiler:
    def __init__(self, itemsize: int) -> None:
        self.code: list[tuple[int, ...]] = []
        self.register_count, self.slot_count = 2, 0
        self._itemsize = itemsize
        self._registers = {INPUT: 0, OUTPUT: 1}
        self._slots: dict[Hashable, int] = {}

    def add(self, schedule: Iterable[Instruction]) -> None:
        for each in schedule:
            match each:
                case Send(peer, region):
                    self.code.append((Op.SEND, self._register(region), peer))
                case Receive(peer, region):
                    self.code.append((Op.RECEIVE, self._register(region), peer))
                case Copy(to, source):
                    self.code.append((Op.COPY, self._register(to), self._register(source)))
                case Reduce(to, operands, divisor):
                    lines = [*map(self._operand, operands)]
                    self.code += [(Op.REDUCE, self._register(to), len(lines), divisor), *lines]
                case Wait(receives, sends):
                    self.code.append((Op.WAIT, receives + 2 * sends))
                case Meet(last):
                    self._register(last)
                    self.code.append((Op.MEET,))
                case Loop(segment_bytes, body):
                    self.code.append((Op.LOOP, max(segment_bytes // self._itemsize, 1)))
                    start, outside = len(self.code) + 1, dict(self._registers)
                    self.add(body)
                    self.code.append((Op.REPEAT, start))
                    self._registers = outside

    def _operand(self, operand: Region | From) -> tuple[int, ...]:
        if isinstance(operand, From):
            return Op.OPERAND, 0, operand.peer, operand.wide
        return Op.OPERAND, self._register(operand), -1, operand.wide

    def _register(self, region: Region) -> int:
        """Return a region's register, and fill it in here if this is its first use."""
        if region.op is not None and region not in self._registers:
            arguments = [self._register(region.of)] if region.of else []
            if region.op is Op.SCRATCH:
                if region.slot not in self._slots:
                    self._slots[region.slot] = self.slot_count
                    self.slot_count += region.arguments[0]
                arguments.append(self._slots[region.slot])
            self._registers[region] = self.register_count
            self.code.append((region.op, self.register_count, *arguments, *region.arguments))
            self.register_count += 1
        return self._registers[region]
