"""Saves checkpoints on a thread of its own, so that steps never wait for a disk.

A job that resumed from the state of a `Stop` must not go on past it. The values are the user's
alone, so an empty file beside the step marks it.
"""

import concurrent.futures
import logging
from typing import Any

from ringleader.client.io.checkpoint import Checkpoint
from ringleader.core.errors import AlreadyExistsError, FailedPreconditionError
from ringleader.core.process.threads import CallQueue
from ringleader.elastic.trainer import Revision
from ringleader.storage.files import own_files

_STOP_MARK = "stopped-at-"

_log = logging.getLogger(__name__)


class Saver:
    """Saves one state at a time. If steps outrun it, only the newest state waits its turn."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        # Set once two saves in a row have failed. One failure may be the store's bad moment.
        self.error: Exception | None = None
        self._checkpoint = checkpoint
        self._calls = CallQueue("ringleader-saver")
        self._waiting: dict[None, tuple[Revision, Any, int]] = {}
        self._latest: concurrent.futures.Future[None] | None = None
        self._failure: Exception | None = None

    def restore(self, epoch: int) -> tuple[Any, Revision] | None:
        """Return the state of the highest step, if there is one."""
        number, state = self._checkpoint.restore() if self._checkpoint.steps() else (None, None)
        folder, mark = self._checkpoint._folder, f"{_STOP_MARK}{number}"
        marks = {name for name in own_files().children(folder) if name.startswith(_STOP_MARK)}
        # Their steps were never saved, or have been rewound, and this run may pass them.
        if stale := marks - {mark}:
            own_files().remove(folder, stale)
        return None if number is None else (state, Revision(number, epoch, mark in marks))

    def submit(self, revision: Revision, state: Any, wanted: int) -> None:
        """Save a state soon, unless the checkpoint already has step `wanted` or a later one."""
        self._waiting[None] = revision, state, wanted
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
            _log.warning("step %d was not saved: %s", waiting[0].steps, error)
            self.error, self._failure = self._failure and error, error
        else:
            self._failure = None

    def _save(self, revision: Revision, state: Any, wanted: int) -> None:
        if self._has(wanted):
            return
        if revision.has_stopped:
            own_files().write(self._checkpoint._folder.child(f"{_STOP_MARK}{revision.steps}"), [])
        try:
            self._checkpoint.save(revision.steps, state)
        except (AlreadyExistsError, FailedPreconditionError):
            # Another rank may have saved meanwhile, such as one that is leaving.
            if not self._has(wanted):
                raise

    def _has(self, number: int) -> bool:
        return max(self._checkpoint.steps(), default=0) >= number
