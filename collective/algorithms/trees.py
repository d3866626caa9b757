"""Algorithms with a root, over a tree of any shape."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ringleader.collective.algorithms import tuning
from ringleader.collective.algorithms.steps import Step, Steps, doublings, others


class Tree(NamedTuple):
    """One rank's place in a tree. `children` maps each child to itself and all below it."""

    parent: int | None
    children: Mapping[int, Sequence[int]]

    @property
    def descendants(self) -> list[int]:
        """Every rank below this one."""
        return [rank for subtree in self.children.values() for rank in subtree]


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


def broadcast(tree: Tree, data: memoryview) -> Steps[None]:
    """Pass each segment on while the next arrives."""
    arrived = data
    if tree.parent is not None:
        segment, arrived = tuning.SEGMENT_BYTES if tree.children else len(data) or 1, data[:0]
        for start in range(0, len(data), segment):
            arriving = data[start : start + segment]
            yield Step([(r, arrived) for r in tree.children], [(tree.parent, arriving)], False)
            arrived = arriving
    yield Step([(r, arrived) for r in tree.children])


def gather(rank: int, tree: Tree, blocks: Mapping[int, memoryview]) -> Steps[None]:
    """Pass blocks up to the root. `blocks` has this rank's, and room for its descendants'."""
    yield Step((), [(child, blocks[r]) for child, below in tree.children.items() for r in below])
    if tree.parent is not None:
        yield Step([(tree.parent, blocks[r]) for r in _upward_order(rank, tree)])


def scatter(rank: int, tree: Tree, blocks: Mapping[int, memoryview]) -> Steps[None]:
    """The reverse of `gather`."""
    if tree.parent is not None:
        yield Step((), [(tree.parent, blocks[r]) for r in _upward_order(rank, tree)])
    yield Step([(child, blocks[r]) for child, below in tree.children.items() for r in below])


def _upward_order(rank: int, tree: Tree) -> list[int]:
    """Return this rank's subtree as its parent lists it: nearest first."""
    return [rank, *(r for below in reversed(list(tree.children.values())) for r in below)]
