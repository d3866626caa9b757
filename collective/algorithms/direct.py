"""Algorithms in which every rank talks to every other. No byte is ever forwarded.

In a reduction each element is reduced once, on one rank, in rank order. So the bits depend on
neither the array's size nor the transport.
"""

from collections.abc import Collection, Sequence

from ringleader.collective.algorithms.neighbours import others
from ringleader.collective.engine.schedule import (
    INPUT,
    OUTPUT,
    Copy,
    From,
    Loop,
    Receive,
    Reduce,
    Region,
    Schedule,
    Send,
    Wait,
)


def all_to_all(rank: int, outgoing: Sequence[Region], incoming: Sequence[Region]) -> Schedule:
    """Send each other rank its block, and receive one from each."""
    peers = others(rank, len(outgoing))
    yield from (Receive(r, incoming[r]) for r in peers)
    yield from (Send(r, outgoing[r]) for r in peers)
    yield Copy(incoming[rank], outgoing[rank])


def broadcast(rank: int, size: int, root: int) -> Schedule:
    """Copy the root's input to every output. No rank waits for any but the root."""
    if rank != root:
        yield Receive(root, OUTPUT)
    else:
        yield from (Send(r, INPUT) for r in others(rank, size))
        yield Copy(OUTPUT, INPUT)


def all_to_all_in_place(rank: int, blocks: Sequence[Region], segment_bytes: int) -> Schedule:
    """Replace each block with the one that comes from the rank to which it goes."""

    def body() -> Schedule:
        for r in others(rank, len(blocks)):
            place = blocks[r].segment()
            yield from (Copy(place.scratch(r), place), Send(r, place.scratch(r)), Receive(r, place))
        yield Wait(receives=True, sends=True)

    yield Loop(segment_bytes, body())


def reduce_at_root(rank: int, size: int, root: int, segment_bytes: int) -> Schedule:
    """The root reduces everything. That makes the fewest copies, but they all cross its links."""
    if rank != root:
        yield Send(root, INPUT)
    else:
        reduction = Reduce(OUTPUT.segment(), _in_rank_order(rank, size, INPUT.segment()), size)
        yield Loop(segment_bytes, [reduction])


def reduce(
    rank: int,
    terms: Sequence[Region],
    results: Sequence[Region] | None,
    receivers: Collection[int],
    segment_bytes: int,
) -> Schedule:
    """Reduce this rank's block of `terms` into `results[rank]`, and send that to `receivers`.

    Each of those fills the rest of `results` too. `results` may be `terms`: a peer's result comes
    only after the input that it overwrites has been sent, since the peer needed that input.
    """
    size, peers = len(terms), others(rank, len(terms))

    def result(lag: int) -> Region:
        if results:
            return results[rank].segment(lag)
        return terms[rank].segment(lag).scratch("result", turns=2, lag=lag)

    # Iteration k sends input k and then result k - 1, without waiting for the others' result k - 1.
    # That is still on its way while input k is reduced, so the links never fall idle.
    def body() -> Schedule:
        if not results:
            yield Wait(sends=True)
        elif rank in receivers:
            yield from (Receive(r, results[r].segment(2)) for r in peers)
        yield from (Send(r, terms[r].segment()) for r in peers)
        yield from (Send(r, result(1)) for r in peers if r in receivers)
        yield Reduce(result(0), _in_rank_order(rank, size, terms[rank].segment()), size)

    yield Loop(segment_bytes, body())


def reduce_scatter(rank: int, terms: Sequence[Region], to: Region) -> Schedule:
    """Reduce this rank's block of `terms` in one round, with no division."""
    yield from (Send(r, terms[r]) for r in others(rank, len(terms)))
    yield Reduce(to, _in_rank_order(rank, len(terms), terms[rank]))


def all_gather(rank: int, blocks: Sequence[Region]) -> Schedule:
    """Fill in every block in one round, given this rank's own."""
    yield from all_to_all(rank, [blocks[rank]] * len(blocks), blocks)
    yield Wait(receives=True)


def _in_rank_order(rank: int, size: int, own: Region) -> list[Region | From]:
    return [own if r == rank else From(r, own.wide) for r in range(size)]
