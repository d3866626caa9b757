"""The kinds of collective, each a name and the flags that `engine/plan.py` explains."""

from typing import NamedTuple

from ringleader.collective.engine.plan import (
    EXCLUSIVE,
    FROM_ROOT,
    NO_DATA,
    PREFIX,
    REDUCES,
    SPLITS,
    STACKS,
    TO_ROOT,
)


class Kind(NamedTuple):
    """`arguments` replaces the array in a signature, where that would mean nothing to a user.

    For a dict, it has each entry.
    """

    name: str
    flags: int
    arguments: str | tuple[str, ...] | None = None

    def serving(self, name: str, arguments: str | tuple[str, ...] = "") -> "Kind":
        """Return the same collective under the name of a call that is built on it."""
        return Kind(name, self.flags, arguments)


ALL_REDUCE = Kind("all_reduce", REDUCES)
REDUCE = Kind("reduce", REDUCES | TO_ROOT)
REDUCE_SCATTER = Kind("reduce_scatter", REDUCES | SPLITS)
SCAN = Kind("scan", REDUCES | PREFIX)
EXCLUSIVE_SCAN = Kind("scan", REDUCES | PREFIX | EXCLUSIVE)
BROADCAST = Kind("broadcast", FROM_ROOT)
SCATTER = Kind("scatter", FROM_ROOT | SPLITS)
ALL_GATHER = Kind("all_gather", 0)
STACKED_ALL_GATHER = Kind("all_gather", STACKS)
GATHER = Kind("gather", TO_ROOT)
STACKED_GATHER = Kind("gather", TO_ROOT | STACKS)
ALL_TO_ALL = Kind("all_to_all", SPLITS)
BARRIER = Kind("barrier", NO_DATA)
