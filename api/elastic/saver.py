"""Saves checkpoints on a thread of its own, so that steps never wait for a disk."""

import concurrent.futures
import logging
from typing import Any

from ringleader.client.io.checkpoint import Checkpoint
from ringleader.core.errors import AlreadyExistsError, FailedPreconditionError
from ringleader.core.process.threads import CallQueue

_log = logging.getLogger(__name__)


class Saver:
    """Saves one state at a time. If steps outrun it, only the newest state waits its turn."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        # Set once two saves in a row have failed. One failure may be the store's bad moment.
        self.error: Exception | None = None
        self._checkpoint = checkpoint
        self._calls = CallQueue("ringleader-saver")
        self._waiting: dict[None, tuple[int, Any, int]] = {}
        self._latest: concurrent.futures.Future[None] | None = None
        self._failure: Exception | None = None

    def submit(self, number: int, state: Any, wanted: int) -> None:
        """Save a state soon, unless the checkpoint already has step `wanted` or a later one."""
        self._waiting[None] = number, state, wanted
        self._latest = self._calls.submit(self._save_waiting)

    def wait(self) -> None:
        """Wait for what was submitted, and raise if the last save failed."""
        if self._latest:
            self._latest.result()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Finish what was submitted, and end the thread."""
        self._calls.close()

    def _save_waiting(self) -> None:
        if (waiting := self._waiting.pop(None, None)) is None:
            return
        try:
            self._save(*waiting)
        except Exception as error:
            _log.warning("step %d was not saved: %s", waiting[0], error)
            self.error, self._failure = self._failure and error, error
        else:
            self._failure = None

    def _save(self, number: int, state: Any, wanted: int) -> None:
        if self._has(wanted):
            return
        try:
            self._checkpoint.save(number, state)
        except (AlreadyExistsError, FailedPreconditionError):
            # Another rank may have saved meanwhile, such as one that is leaving.
            if not self._has(wanted):
                raise

    def _has(self, number: int) -> bool:
        return max(self._checkpoint.steps(), default=0) >= number
