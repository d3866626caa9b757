"""The scan, as a pipeline that passes down the ranks in order.

It reduces from left to right with two links for each rank, however many ranks there are.
"""

from ringleader.collective.engine.schedule import (
    INPUT,
    OUTPUT,
    From,
    Loop,
    Receive,
    Reduce,
    Schedule,
    Send,
    Wait,
)


def scan(rank: int, size: int, exclusive: bool, wide: bool, segment_bytes: int) -> Schedule:
    """Leave in each rank's output the reduction up to it. The engine fills in rank 0's identity."""
    own, result = INPUT.segment(), OUTPUT.segment()
    before = own.scratch("before", wide=wide and rank > 1)
    total = own.scratch("total", wide=wide) if wide or exclusive else result

    def body() -> Schedule:
        if rank == 0:
            yield from [Send(1, own)] if size > 1 else []
            yield from [] if exclusive else [Reduce(result, [own])]
            yield Wait(sends=True)
        elif exclusive:
            yield from (Receive(rank - 1, before), Wait(receives=True))
            if rank < size - 1:
                yield from (Reduce(total, [before, own]), Send(rank + 1, total))
            yield from (Reduce(result, [before]), Wait(sends=True))
        else:
            yield Reduce(total, [From(rank - 1, before.wide), own])
            yield from [Send(rank + 1, total)] if rank < size - 1 else []
            # A mean divides in place, so the sum must have left first.
            yield from (Wait(sends=True), Reduce(result, [total], rank + 1))

    yield Loop(segment_bytes, body())
