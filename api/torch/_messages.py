"""Point-to-point calls, with the receive from any rank that a Group does not have."""

import threading
from concurrent.futures import Future
from typing import Any

from ringleader.collective.call_queue import started_future
from ringleader.collective.group import Group
from ringleader.core.deadline import Deadline
from ringleader.core.dtypes import Array
from ringleader.core.errors import CancelledError
from ringleader.torch._collectives import fill, writable


class Receiver:
    """A receive from any rank claims a message of each. Those left over serve later receives.

    As on Gloo, a receive has no deadline until somebody waits for it.
    """

    def __init__(self, group: Group) -> None:
        self._group = group
        self._lock = threading.RLock()
        self._spare: dict[tuple[int, int], Future[Any]] = {}

    def receive(self, tensor: Any, source: int | None, tag: int) -> Future[int]:
        """Fill a tensor, and then give the sender's rank."""
        received: Future[int] = started_future()
        with self._lock:
            if source is None:
                self._from_any(tensor, tag, received)
            else:
                claim = self._spare.pop((source, tag), None) or self._claim(
                    source, tag, writable(tensor)
                )
                claim.add_done_callback(lambda _: _deliver(claim, tensor, source, received))
        return received

    def _claim(self, source: int, tag: int, into: Array | None) -> Future[Any]:
        """Without `into` the claim is a spare, for which nobody may ever ask."""
        return self._group._mailbox.receive(
            source, tag, Deadline(None), blocking=False, optional=into is None, into=into
        )

    def _from_any(self, tensor: Any, tag: int, received: Future[int]) -> None:
        present = set(range(self._group.size)) - {self._group.rank}

        def offer(claim: Future[Any], source: int) -> None:
            with self._lock:
                if received.done():
                    return
                if self._spare.get((source, tag)) is not claim:
                    watch(source)  # Another receive has taken it.
                elif isinstance(claim.exception(), CancelledError) and len(present) > 1:
                    present.discard(source)
                else:
                    _deliver(self._spare.pop((source, tag)), tensor, source, received)

        def watch(source: int) -> None:
            if (source, tag) not in self._spare:
                self._spare[source, tag] = self._claim(source, tag, None)
            self._spare[source, tag].add_done_callback(lambda claim: offer(claim, source))

        for source in sorted(present):
            if not received.done():
                watch(source)


def _deliver(claim: Future[Any], tensor: Any, source: int, received: Future[int]) -> None:
    try:
        message = claim.result()
        room = writable(tensor)
        roomy = room.flags.c_contiguous and room.dtype == message.dtype and room.size > message.size
        fill(tensor.view(-1)[: message.size] if roomy else tensor, message)
    except Exception as error:
        received.set_exception(error)
    else:
        received.set_result(source)
