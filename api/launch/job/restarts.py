"""How many restarts a launcher has left, and when each is due."""

import collections

from ringleader.core.deadline import Deadline

# By how often in a row a process has failed soon after its start.
_DELAYS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0)
_SOON_SECONDS = 10.0


class Restarts:
    """Ranks share `limit` restarts, and each backs off by itself."""

    def __init__(self, limit: int) -> None:
        self.counts: collections.Counter[int] = collections.Counter()
        # The ranks whose restart is still to come.
        self.pending: dict[int, Deadline] = {}
        self.limit = limit
        self._streaks: collections.Counter[int] = collections.Counter()
        self._has_run_well: dict[int, Deadline] = {}

    @property
    def are_left(self) -> bool:
        """Whether another may be scheduled."""
        return self.counts.total() < self.limit

    def schedule(self, rank: int, name: str) -> str:
        """Spend one on a rank that has failed, and return a line that says so."""
        if rank in self._has_run_well and self._has_run_well[rank].expired:
            self._streaks[rank] = 0
        delay = self.pending[rank] = Deadline(_DELAYS[min(self._streaks[rank], len(_DELAYS) - 1)])
        self._streaks[rank] += 1
        self.counts[rank] += 1
        when = f" in {delay}" if delay.timeout else ""
        return f"restarting {name}{when} ({self.counts.total()} of {self.limit} restarts)"

    def take_due(self) -> list[int]:
        """Return the ranks to start now."""
        due = [rank for rank, delay in self.pending.items() if delay.expired]
        for rank in due:
            del self.pending[rank]
            self._has_run_well[rank] = Deadline(_SOON_SECONDS)
        return due
