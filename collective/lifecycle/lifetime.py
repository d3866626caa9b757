"""How a group ends: it is closed, dropped or replaced, or its process exits."""

import atexit
import concurrent.futures
import contextlib
import math
import threading
from typing import Any

from ringleader.cluster.rpc import forking, loop
from ringleader.collective.calls import failures
from ringleader.collective.communicator import Communicator
from ringleader.collective.engine.lanes import Request
from ringleader.collective.lifecycle.participant import Participant
from ringleader.core.errors import RingleaderError
from ringleader.core.process import exit_status
from ringleader.core.process.threads import in_background


class Lifetime:
    """What one `Group` must release. It is a separate object, so that it can outlive the group."""

    def __init__(
        self,
        communicator: Communicator,
        epoch: int,
        participant: Participant,
        root: "Lifetime | None" = None,
    ) -> None:
        self.communicator = communicator
        self.epoch = epoch
        self.participant = participant
        # For a split, the group from `init` or `regroup` that it descends from.
        self.root = root
        # For such a root, its open splits, and theirs.
        self.splits: set[Lifetime] = set()
        # The futures of asynchronous splits.
        self.forming: set[concurrent.futures.Future[Any]] = set()
        # This group's unread failures, and those inherited from closed splits and replaced groups.
        self.failures = [communicator.failures]
        self.is_closed = self.is_dropped = self.is_replaced = False
        self.regrouping = threading.Lock()
        self._closing = threading.RLock()
        participant.add(communicator)
        if root:
            communicator.failures.told = root.communicator.failures.told
            root.splits.add(self)
        atexit.register(self._close_at_exit)

    def pending(self) -> list[Request]:
        """Return the collectives and messages that have not ended."""
        return [*self.communicator.lane.pending(-1), *self.communicator.mailbox.lane.pending(-1)]

    @property
    def failure(self) -> RingleaderError | None:
        """What has broken this group, or else one of its splits."""
        causes = (each.communicator.mesh.failure for each in (self, *self.splits))
        return next(filter(None, causes), None)

    def abort(self, reason: str) -> None:
        """Break the group and its splits."""
        for each in () if self.is_closed else (self, *self.splits):
            each.communicator.abort(reason)

    def drop(self) -> None:
        """Close a split that the program has dropped. It takes no lock, so a finalizer may."""
        if self.root and not (self.is_closed or forking.is_child):
            self.is_dropped = True
            loop.call_soon(in_background, self._close_when_idle)

    def finish_and_disconnect(self) -> None:
        """Wait for the asynchronous calls, and close the links."""
        try:
            concurrent.futures.wait(self.forming.copy())
        finally:
            self.communicator.close()

    def close(self) -> None:
        """Finish the calls, and release everything."""
        if forking.is_child:
            return
        with self._closing, contextlib.ExitStack() as closing:
            if self.is_closed:
                return
            self.is_closed = True
            atexit.unregister(self._close_at_exit)
            closing.callback(self.participant.remove, self.communicator)
            if self.root:
                self.root.splits.discard(self)
            elif not self.is_replaced:
                closing.callback(self.participant.leave)
            self.finish_and_disconnect()

    def close_after(self, error: BaseException | None) -> RingleaderError | None:
        """Close, and return what failed unread. After an exception, calls are not waited for."""
        if self.is_closed or forking.is_child:
            return None
        communicator = self.communicator
        if error is not None and (communicator.lane.pending(1) or communicator.mailbox.sending):
            communicator.abort(f"raised {type(error).__name__} with calls pending")
        self.close()
        unread = [error for each in dict.fromkeys(self.failures) for error in each.unread()]
        return failures.summary(unread) if unread else None

    def _close_when_idle(self) -> None:
        assert self.root
        for request in self.pending():
            request.wait(math.inf)
        self.close()
        self.root.failures += [each for each in self.failures if each.unread()]

    def _close_at_exit(self) -> None:
        if unread := self.close_after(exit_status.fatal_exception()):
            exit_status.fail(unread)
