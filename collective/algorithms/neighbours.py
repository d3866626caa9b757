"""The ranks that one rank talks to."""


def doublings(size: int) -> list[int]:
    """Return 1, 2, 4 and so on, below `size`.

    Every logarithmic algorithm talks only to ranks at these distances, so all share their links.
    """
    return [1 << k for k in range((size - 1).bit_length())]


def others(rank: int, size: int) -> list[int]:
    """Return the other ranks, starting from the next, so that all do not write to one at once."""
    return [*range(rank + 1, size), *range(rank)]
