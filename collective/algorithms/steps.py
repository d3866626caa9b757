"""The whole interface between an algorithm and a transport."""

import itertools
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

Buffer: TypeAlias = bytes | memoryview


class Step(NamedTuple):
    """Bytes to send to and receive from other ranks, all at once.

    Between two ranks, bytes arrive in the order sent and carry no framing. A step ends when its
    receives are full and, if `flush`, when everything sent so far has left. Until then the
    algorithm must not change a buffer that it has sent.
    """

    sends: Sequence[tuple[int, Buffer]] = ()
    receives: Sequence[tuple[int, memoryview]] = ()
    flush: bool = True


Steps: TypeAlias = Generator[Step, None, T]


def among(ranks: Sequence[int], steps: Steps[None]) -> Steps[None]:
    """Run an algorithm on some of a group's ranks, which it knows by their place in `ranks`."""
    for sends, receives, flush in steps:
        yield Step(
            [(ranks[place], data) for place, data in sends],
            [(ranks[place], space) for place, space in receives],
            flush,
        )


def doublings(size: int) -> list[int]:
    """Return 1, 2, 4 and so on, below `size`.

    Every logarithmic algorithm talks only to ranks at these distances, so all share their links.
    """
    return [1 << k for k in range((size - 1).bit_length())]


def others(rank: int, size: int) -> list[int]:
    """Return the other ranks, starting from the next, so that all do not write to one at once."""
    return [*range(rank + 1, size), *range(rank)]


def even_counts(total: int, parts: int) -> list[int]:
    """Split as `numpy.array_split` does."""
    each, extra = divmod(total, parts)
    return [each + 1] * extra + [each] * (parts - extra)


def bounds_of(counts: Iterable[int], scale: int = 1) -> list[int]:
    """Return where each of several consecutive blocks starts, and where the last one ends."""
    return [start * scale for start in itertools.accumulate(counts, initial=0)]


def blocks_of(data: memoryview, bounds: Sequence[int]) -> list[memoryview]:
    """Cut `data` at `bounds`."""
    return [data[start:end] for start, end in itertools.pairwise(bounds)]
