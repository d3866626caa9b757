"""Point-to-point calls, with the receive from any rank that a Group does not have."""

import collections
import math
import threading
from concurrent.futures import Future
from typing import Any

from ringleader.collective.call_queue import enforce, started_future
from ringleader.collective.group import Group
from ringleader.core.deadline import Deadline
from ringleader.torch._collectives import fill


class Receiver:
    """A receive from any rank claims a message of each. Those left over serve later receives."""

    def __init__(self, group: Group, timeout: float) -> None:
        self._group, self._timeout = group, timeout
        self._lock = threading.RLock()
        self._claims: collections.defaultdict[tuple[int, int], collections.deque[Future[Any]]] = (
            collections.defaultdict(collections.deque)
        )

    def receive(self, tensor: Any, source: int | None, tag: int) -> Future[int]:
        """Fill a tensor, and then give the sender's rank."""
        received: Future[int] = started_future()
        with self._lock:
            if source is None:
                self._from_any(tensor, tag, received)
            elif spare := self._claims.get((source, tag)):
                spare.popleft().add_done_callback(
                    lambda claim: _deliver(claim, tensor, source, received)
                )
            else:
                claim = self._group.recv(source, tag, async_op=True)
                claim.add_done_callback(lambda _: _deliver(claim, tensor, source, received))
                return received
        enforce(
            Deadline(self._timeout),
            received,
            lambda: self._group.abort(f"waited too long for tag {tag}"),
        )
        return received

    def _from_any(self, tensor: Any, tag: int, received: Future[int]) -> None:
        def offer(claim: Future[Any], source: int) -> None:
            with self._lock:
                if not received.done() and claim in self._claims[source, tag]:
                    self._claims[source, tag].remove(claim)
                    _deliver(claim, tensor, source, received)
                elif not received.done():
                    watch(source)  # Another receive has taken it.

        def watch(source: int) -> None:
            if not (spare := self._claims[source, tag]):
                spare.append(self._group.recv(source, tag, timeout=math.inf, async_op=True))
            spare[0].add_done_callback(lambda claim: offer(claim, source))

        for source in range(self._group.size):
            if source != self._group.rank and not received.done():
                watch(source)


def _deliver(claim: Future[Any], tensor: Any, source: int, received: Future[int]) -> None:
    try:
        fill(tensor, claim.result())
    except Exception as error:
        received.set_exception(error)
    else:
        received.set_result(source)
