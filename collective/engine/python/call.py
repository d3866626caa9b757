"""One collective: its header exchange, its check, and then its data, as `native/call.h` lists."""

import itertools
from collections.abc import Sequence

import numpy as np

from ringleader.collective.engine import header as wire
from ringleader.collective.engine import plan as flags
from ringleader.collective.engine.header import Descriptor, Frame, Header
from ringleader.collective.engine.pattern import Action, Hop
from ringleader.collective.engine.plan import Part
from ringleader.collective.engine.python import parts
from ringleader.collective.engine.python.interpreter import Routine, Transfers, interpret
from ringleader.core.dtypes import Array, bytes_of
from ringleader.core.errors import DataLossError


class Mismatch(Exception):
    """The ranks' calls differ. `frames` has each one's, with its signature as the body."""

    def __init__(self, frames: bytes) -> None:
        self.frames = frames


def run_call(
    rank: int, size: int, number: int, pattern: Sequence[Hop], call: Sequence[Part]
) -> Routine[Array | None]:
    """Run a call's parts in turn, and return the result of the first.

    Unlike the C engine, it does not overlap a GPU's copies with the transfer.
    """
    staging = call[0].staging
    while staging and not staging.is_filled():
        yield Transfers(polls=True)
    for part in call:
        parts.pack(part)
    results = []
    for part in call:
        results.append((yield from _Collective(rank, size, number, pattern, part).run()))
    for part in call:
        parts.unpack(part)
    while staging and not staging.finish(None):
        yield Transfers(polls=True)
    return results[0]


class _Collective:
    def __init__(
        self, rank: int, size: int, number: int, pattern: Sequence[Hop], part: Part
    ) -> None:
        self._rank, self._size, self._number = rank, size, number & 0xFFFFFFFF
        self._pattern, self._part, self._plan = pattern, part, part.plan
        self._frames: dict[int, Frame] = {}

    def run(self) -> Routine[Array | None]:
        source, me = self._part.source, self._rank
        is_small = source is not None and source.nbytes <= self._plan.inline_bytes
        body = bytes_of(source) if source is not None and is_small else b""
        yield from self._exchange(wire.INLINE * is_small, body)
        if not self._calls_agree():
            yield from self._exchange(0, self._plan.signature)
            raise Mismatch(b"".join(self._frames[rank].encode() for rank in range(self._size)))
        if (layout := self._reference.descriptor.layout) is None:
            return None

        target = self._part.target
        if target is None and self._gets_result(me):
            target = parts.new_array(self._part, layout, self._result_rows(me))
        senders = [self._plan.root] if self._has(flags.FROM_ROOT) else range(self._size)
        if not all(self._frames[rank].header.flags & wire.INLINE for rank in senders):
            yield from self._run_schedule(target, layout.row_bytes)
        elif target is not None:
            self._finish_inline(target, layout.row_bytes)
        if target is not None and self._has(flags.EXCLUSIVE) and me == 0:
            target[...] = np.frombuffer(self._plan.identity, target.dtype)[0]
        return target

    # The header exchange.

    def _exchange(self, header_flags: int, body: wire.Buffer) -> Routine[None]:
        self._frames = {self._rank: self._own_frame(header_flags, body)}
        sends: list[tuple[int, wire.Buffer]] = []
        runs = itertools.groupby(self._pattern, lambda hop: hop.action == Action.RECEIVE)
        for is_receive, hops in runs:
            if not is_receive:
                sends = [(hop.peer, self._frame_for(hop).encode()) for hop in hops]
                continue
            for hop in hops:
                start = bytearray(wire.HEADER_BYTES)
                yield Transfers(sends, [(hop.peer, memoryview(start))], flush=False)
                sends, header = [], Header.parse(start)
                if (header.kind, header.number) != (wire.CALL, self._number):
                    raise DataLossError("a frame is not of this call")
                rest = memoryview(bytearray(header.descriptor_bytes + header.body_bytes))
                yield Transfers((), [(hop.peer, rest)], flush=False)
                described, body = rest[: header.descriptor_bytes], rest[header.descriptor_bytes :]
                descriptor = Descriptor.parse(header, described, self._size)
                self._frames[hop.origin] = Frame(header, descriptor, described, body)
        yield Transfers(sends)

    def _own_frame(self, header_flags: int, body: wire.Buffer) -> Frame:
        part, target = self._part, self._part.target
        rows, layout = parts.rows_and_layout(part)
        if part.counts and part.source is None:
            rows = sum(wire.decode_counts(part.counts))
        header_flags |= wire.HAS_COUNTS * bool(part.counts)
        header_flags |= wire.HAS_OUT_COUNTS * bool(part.out_counts)
        header_flags |= wire.REJECTED * self._has(flags.REJECTS)
        described = b"".join(
            filter(None, [part.counts, part.out_counts, layout and layout.encode()])
        )
        out_rows = wire.NO_ROWS if target is None else len(target) if target.ndim else 1
        sizes = rows, out_rows, len(described), len(body)
        header = Header(wire.CALL, header_flags, self._number, self._plan.digest, *sizes)
        return Frame(header, Descriptor.parse(header, described, self._size), described, body)

    def _frame_for(self, hop: Hop) -> Frame:
        frame = self._frames[hop.origin]
        header, layout = frame.header, frame.descriptor.layout
        is_whole = header.flags & (wire.INLINE | wire.TRIMMED) == wire.INLINE
        if hop.action == Action.SEND_WHOLE or not is_whole:
            return frame
        row_bytes = layout.row_bytes if layout and header.key == self._plan.digest else 0
        body = frame.body[self._span(hop.origin, hop.peer, row_bytes)]
        header = header._replace(flags=header.flags | wire.TRIMMED, body_bytes=len(body))
        return frame._replace(header=header, body=body)

    # Who sends which rows to whom.

    def _has(self, flag: int) -> bool:
        return bool(self._plan.flags & flag)

    def _gets_result(self, rank: int) -> bool:
        return not self._has(flags.TO_ROOT) or rank == self._plan.root

    def _sends_to(self, sender: int, receiver: int) -> bool:
        return (
            self._gets_result(receiver)
            and not (self._has(flags.FROM_ROOT) and sender != self._plan.root)
            and not (self._has(flags.PREFIX) and sender + self._has(flags.EXCLUSIVE) > receiver)
        )

    def _share(self, sender: int, receiver: int) -> range:
        """Return the rows of a rank's input that would be for another."""
        header, descriptor, _, _ = self._frames[sender]
        if not self._has(flags.SPLITS):
            return range(header.rows)
        if counts := descriptor.counts:
            return range(start := sum(counts[:receiver]), start + counts[receiver])
        each, extra = divmod(header.rows, self._size)
        start = receiver * each + min(receiver, extra)
        return range(start, start + each + (receiver < extra))

    def _rows(self, sender: int, receiver: int) -> int:
        return len(self._share(sender, receiver)) if self._sends_to(sender, receiver) else 0

    def _span(self, sender: int, receiver: int, row_length: int) -> slice:
        start = self._share(sender, receiver).start
        return slice(start * row_length, (start + self._rows(sender, receiver)) * row_length)

    def _result_rows(self, rank: int) -> int:
        if self._has(flags.REDUCES):
            return len(self._share(rank, rank))
        return sum(self._rows(sender, rank) for sender in range(self._size))

    # The check.

    @property
    def _reference(self) -> Frame:
        return self._frames[self._plan.root if self._has(flags.FROM_ROOT) else 0]

    def _calls_agree(self) -> bool:
        ranks = range(self._size)
        return all(map(self._agrees, ranks)) and all(map(self._out_fits, ranks))

    def _agrees(self, rank: int) -> bool:
        frame, reference = self._frames[rank], self._reference
        if frame.header.key != self._plan.digest or frame.header.flags & wire.REJECTED:
            return False
        theirs, wanted = frame.descriptor, reference.descriptor
        if self._has(flags.FROM_ROOT):
            same_layout = theirs.layout in (None, wanted.layout)
            return same_layout and (not theirs.counts or self._splits_like(rank, self._plan.root))
        if self._has(flags.REDUCES) and (
            frame.header.rows != reference.header.rows
            or ((theirs.counts or wanted.counts) and not self._splits_like(rank, 0))
        ):
            return False
        return theirs.layout == wanted.layout

    def _splits_like(self, rank: int, other: int) -> bool:
        return all(
            len(self._share(rank, r)) == len(self._share(other, r)) for r in range(self._size)
        )

    def _out_fits(self, rank: int) -> bool:
        header, descriptor, _, _ = self._frames[rank]
        if header.out_rows == wire.NO_ROWS or not self._gets_result(rank):
            return True
        expected = enumerate(descriptor.out_counts or ())
        return header.out_rows == self._result_rows(rank) and all(
            self._rows(sender, rank) == rows for sender, rows in expected
        )

    # The data.

    def _finish_inline(self, target: Array, row_bytes: int) -> None:
        me, blocks = self._rank, []
        for sender, frame in sorted(self._frames.items()):
            if self._sends_to(sender, me):
                is_trimmed = frame.header.flags & wire.TRIMMED
                body = frame.body if is_trimmed else frame.body[self._span(sender, me, row_bytes)]
                blocks.append(bytes(body))
        if not (reduction := self._plan.reduction):
            bytes_of(target)[:] = b"".join(blocks)
        elif blocks:
            terms = [np.frombuffer(each, target.dtype) for each in blocks]
            reduction.fold(target.reshape(-1), terms, len(terms))

    def _run_schedule(self, target: Array | None, row_bytes: int) -> Routine[None]:
        me, ranks, plan = self._rank, range(self._size), self._plan
        unit = plan.reduction.dtype if plan.reduction else np.dtype(np.uint8)
        row = row_bytes // unit.itemsize
        source, output = (
            np.frombuffer(b"" if array is None else bytes_of(array), unit)
            for array in (self._part.source, target)
        )
        if np.may_share_memory(source, output):
            has_one_block = self._has(flags.REDUCES | flags.FROM_ROOT) and not self._has(
                flags.SPLITS
            )
            if not (has_one_block and source.ctypes.data == output.ctypes.data):
                source = source.copy()
        starts = [0, *itertools.accumulate(self._rows(sender, me) * row for sender in ranks)]

        def block(sender: int, receiver: int, array: int) -> Array:
            if array < 0:
                return np.broadcast_to(np.zeros((), unit), self._rows(sender, receiver) * row)
            if array == 0:
                return source[self._span(me, receiver, row)]
            return output[starts[sender] : starts[sender + 1]]

        largest = row_bytes * max(
            max(frame.descriptor.counts or [len(self._share(rank, 0))])
            for rank, frame in self._frames.items()
            if rank == plan.root or not self._has(flags.FROM_ROOT)
        )
        chosen = next((c for c in plan.choices if largest <= c.max_block_bytes), plan.choices[-1])
        yield from interpret(chosen.code, [source, output], block, plan.reduction)
