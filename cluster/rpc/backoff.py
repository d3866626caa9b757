"""How long to leave between attempts to reach a task that is down."""

import time

_SHORTEST, _LONGEST = 0.02, 1.0


class Backoff:
    """Retries quickly at first, since a task may restart at once, and then ever more slowly."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    @property
    def pause(self) -> float:
        """Seconds until the next attempt: a fifth of the time for which it has been away."""
        return min(max((time.monotonic() - self._since) / 5, _SHORTEST), _LONGEST)
