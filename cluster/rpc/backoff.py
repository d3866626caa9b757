"""How long to leave between attempts to reach a task that is down."""

import time

_SHORTEST, _LONGEST = 0.02, 1.0


class Backoff:
    """A task that has just gone may be back at once, and one long gone should cost little."""

    def __init__(self) -> None:
        self._since = time.monotonic()

    @property
    def pause(self) -> float:
        """Seconds until the next attempt: a fifth of the time for which it has been away."""
        return min(max((time.monotonic() - self._since) / 5, _SHORTEST), _LONGEST)
