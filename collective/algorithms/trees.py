"""Algorithms with a root, over a tree of any shape."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ringleader.collective.algorithms.neighbours import doublings, others
from ringleader.collective.engine.schedule import (
    INPUT,
    OUTPUT,
    Copy,
    Loop,
    Receive,
    Region,
    Schedule,
    Send,
    Wait,
    block,
)


class Tree(NamedTuple):
    """One rank's place in a tree. `children` maps each child to itself and all below it."""

    parent: int | None
    children: Mapping[int, Sequence[int]]


def star(rank: int, size: int, root: int) -> Tree:
    """Every rank is the root's child."""
    return Tree(None, {r: [r] for r in others(rank, size)}) if rank == root else Tree(root, {})


def chain(rank: int, size: int, root: int) -> Tree:
    """Every rank has one child, so none sends anything twice."""
    below = [(root + place) % size for place in range((rank - root) % size + 1, size)]
    return Tree(None if rank == root else (rank - 1) % size, {below[0]: below} if below else {})


def binomial(rank: int, size: int, root: int) -> Tree:
    """No rank is more than log2(p) hops from the root."""
    place = (rank - root) % size
    reach = place & -place or size  # The lowest set bit says how many ranks a subtree spans.
    children = {
        (rank + d) % size: [(root + i) % size for i in range(place + d, min(place + 2 * d, size))]
        for d in reversed(doublings(min(reach, size - place)))
    }
    return Tree((rank - reach) % size if place else None, children)


def broadcast(tree: Tree, segment_bytes: int) -> Schedule:
    """Copy the root's input to every output. Each segment is passed on while the next arrives."""
    place = OUTPUT.segment()
    if tree.parent is None:
        sends = [Send(child, INPUT.segment()) for child in tree.children]
        yield Loop(segment_bytes, [*sends, Copy(place, INPUT.segment()), Wait(sends=True)])
    elif tree.children:
        sends = [Send(child, place) for child in tree.children]
        yield Loop(segment_bytes, [Receive(tree.parent, place), Wait(receives=True), *sends])
    else:
        yield Receive(tree.parent, OUTPUT)


def gather(rank: int, root: int, tree: Tree, segment_bytes: int | None) -> Schedule:
    """Pass every input up to the root's output."""
    if tree.parent is None:
        for child, below in tree.children.items():
            yield from (Receive(child, block(r, root, OUTPUT)) for r in below)
        yield Copy(block(root, root, OUTPUT), INPUT)
        return
    yield Send(tree.parent, INPUT)
    relayed = [(block(r, root), child, tree.parent) for child, r in _nearest_first(tree)]
    yield from _relay(relayed, segment_bytes)


def scatter(rank: int, root: int, tree: Tree, segment_bytes: int | None) -> Schedule:
    """Pass the blocks of the root's input down to every output."""
    if tree.parent is None:
        for child, below in tree.children.items():
            yield from (Send(child, block(root, r, INPUT)) for r in below)
        yield Copy(OUTPUT, block(root, root, INPUT))
        return
    yield Receive(tree.parent, OUTPUT)
    relayed = [(block(root, r), tree.parent, child) for child, r in _nearest_first(tree)]
    yield from _relay(relayed, segment_bytes)


def scatter_in_place(rank: int, tree: Tree, blocks: Sequence[Region]) -> Schedule:
    """Scatter `blocks` for which every rank has room, so that none need be relayed."""
    if tree.parent is not None:
        yield Receive(tree.parent, blocks[rank])
        yield from (Receive(tree.parent, blocks[r]) for _, r in _nearest_first(tree))
        yield Wait(receives=True)
    for child, below in tree.children.items():
        yield from (Send(child, blocks[r]) for r in below)


def _relay(relayed: list[tuple[Region, int, int]], segment_bytes: int | None) -> Schedule:
    """Pass blocks from one peer to another: by segments, or with None all in one round."""
    if segment_bytes is None:
        yield from (Receive(source, rows.scratch(rows)) for rows, source, _ in relayed)
        yield Wait(receives=True)
        yield from (Send(destination, rows.scratch(rows)) for rows, _, destination in relayed)
        return
    for rows, source, destination in relayed:
        space = rows.segment().scratch("relay")
        arrival = Receive(source, space), Wait(receives=True)
        yield Loop(segment_bytes, [*arrival, Send(destination, space), Wait(sends=True)])


def _nearest_first(tree: Tree) -> list[tuple[int, int]]:
    """Return each descendant with the child that leads to it, in the order that the parent uses."""
    return [(child, r) for child, below in reversed([*tree.children.items()]) for r in below]
