"""What the rest of a task needs from whatever decides who leads."""

from collections.abc import Sequence
from typing import Protocol


class LeaderElector(Protocol):
    """Lets at most one task lead at any moment. Use it on the event loop.

    Each kind takes an `on_change`, which it calls whenever a property may have changed. If a task
    is elected twice, either `term` changes or `on_change` is called in between.
    """

    @property
    def leader(self) -> str | None:
        """The leader's task, or None while there is none. Only a task that names itself is sure."""

    @property
    def is_elected(self) -> bool:
        """Whether this task is to form groups: it is the leader, or the leader-elect."""

    @property
    def term(self) -> int:
        """The number of the latest election that this task knows of."""

    @property
    def voters(self) -> Sequence[str]:
        """Those of whom a majority must accept each membership."""

    @property
    def retired(self) -> frozenset[str]:
        """The tasks that are known to have gone for good."""

    @property
    def no_leader_reason(self) -> str:
        """Why there is no leader, for when there is none."""

    async def resign(self) -> None:
        """Let another task lead at once, and never lead again."""

    async def close(self) -> None:
        """Stop taking part."""
