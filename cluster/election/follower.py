"""The part that an unlisted task takes in the election: none."""

from collections.abc import Sequence


class Follower:
    """The `LeaderElector` of a task that neither votes nor leads, and is told who does."""

    is_elected = False
    voters: Sequence[str] = ()
    retired: frozenset[str] = frozenset()
    no_leader_reason = "none of the listed tasks names one"

    def __init__(self) -> None:
        self.leader: str | None = None
        self.term = 0

    async def resign(self) -> None:
        """See `LeaderElector.resign`."""

    async def close(self) -> None:
        """See `LeaderElector.close`."""
