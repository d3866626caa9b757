"""What the rest of a task needs from whatever decides who leads."""

from collections.abc import Sequence
from typing import Protocol


class Arbiter(Protocol):
    """Lets at most one task lead at any moment. Use it on the event loop.

    It is given a function, which it calls whenever any of this may have changed.
    """

    @property
    def leader(self) -> str | None:
        """The leader's task, or None while there is none. Only a task that names itself is sure."""

    @property
    def term(self) -> int:
        """A number that changes between two reigns of one leader."""

    @property
    def voters(self) -> Sequence[str]:
        """Those of whom a majority must hold each roster."""

    @property
    def retired(self) -> frozenset[str]:
        """The tasks that are known to have gone for good."""

    @property
    def vacancy(self) -> str:
        """Why there is no leader, for when there is none."""

    async def resign(self) -> None:
        """Let another task lead without waiting for our time to run out, and never lead again."""

    async def close(self) -> None:
        """Stop taking part."""
