"""Runs an algorithm's steps over links, on the caller's thread.

Handing the work to another thread would cost more than a small all-reduce.
"""

import os
import select
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ringleader.collective.algorithms.steps import Step, Steps
from ringleader.collective.transport.link import Doorbell, Link
from ringleader.core.deadline import Deadline

T = TypeVar("T")

# Waking from a sleep takes longer than most replies, so first poll for this many seconds.
_EAGER_SECONDS = 300e-6
# A signal may go to another thread and not end the sleep, so look for one this often.
_SLEEP_SECONDS = 0.2


class LinkClosed(Exception):
    """The link to `rank` ended while it had bytes to carry."""

    def __init__(self, rank: int) -> None:
        self.rank = rank


class Wire:
    """Moves bytes for one thread at a time. After any exception it must not be used again.

    `links` holds those that are ready. For any other, the wire calls `connect`, which must not
    block, and waits for someone to add the link and `wake` it. `connect` may raise LinkClosed.
    """

    def __init__(
        self, links: dict[int, Link], connect: Callable[[int], None] = lambda rank: None
    ) -> None:
        self._links = links
        self._connect = connect
        self._bell = Doorbell()
        self._interrupted = False
        self._outbox: dict[int, list[Any]] = {}
        self._inbox: dict[int, list[Any]] = {}

    @property
    def waiting_for(self) -> list[int]:
        """The ranks that the present step needs."""
        return sorted(self._inbox or self._outbox)

    def run(self, steps: Steps[T], deadline: Deadline) -> T:
        """Drive an algorithm. Raises TimeoutError, InterruptedError or LinkClosed."""
        try:
            while True:
                self.complete(next(steps), deadline)
        except StopIteration as finished:
            result: T = finished.value
            return result

    def complete(self, step: Step, deadline: Deadline) -> None:
        """Carry out one step."""
        outbox, inbox = self._outbox, self._inbox
        for rank, data in step.sends:
            if data:
                outbox.setdefault(rank, []).append(data)
        for rank, space in step.receives:
            if space:
                inbox.setdefault(rank, []).append(space)
        self._move()
        idle_since = 0.0
        while inbox or (outbox and step.flush):
            if self._interrupted:
                raise InterruptedError
            if self._move():
                idle_since = 0.0
            elif not idle_since:
                idle_since = time.monotonic()
            elif time.monotonic() - idle_since < _EAGER_SECONDS:
                os.sched_yield()
            else:
                self._sleep(deadline)

    def wake(self) -> None:
        """Have a waiting thread look again. Any thread may call it."""
        self._bell.ring()

    def interrupt(self) -> None:
        """End the present wait and all later ones. Any thread may call it."""
        self._interrupted = True
        self._bell.ring()

    def close(self) -> None:
        """Release the wire's own descriptors. The links stay open."""
        self._bell.close()

    def _move(self) -> bool:
        """Try each link once, and return whether any byte moved."""
        moved = False
        links, outbox, inbox = self._links, self._outbox, self._inbox
        try:
            for rank, queue in list(outbox.items()):
                if rank in links and (count := links[rank].send(queue)):
                    moved = True
                    while queue and count >= len(queue[0]):
                        count -= len(queue.pop(0))
                    if count:
                        queue[0] = memoryview(queue[0])[count:]
                    elif not queue:
                        del outbox[rank]
            for rank, queue in list(inbox.items()):
                if rank in links and (count := links[rank].receive(queue[0])):
                    moved = True
                    if count < len(queue[0]):
                        queue[0] = queue[0][count:]
                    elif len(queue) > 1:
                        del queue[0]
                    else:
                        del inbox[rank]
        except (EOFError, OSError):
            raise LinkClosed(rank) from None
        return moved

    def _sleep(self, deadline: Deadline) -> None:
        poller = select.poll()
        poller.register(*self._bell.arm())
        for rank in self._inbox.keys() | self._outbox.keys():
            if link := self._links.get(rank):
                poller.register(*link.arm(rank in self._inbox, rank in self._outbox))
            else:
                self._connect(rank)
        # Arming covers only what happens from now on, so look once more.
        if self._interrupted or self._move():
            return
        if deadline.expired:
            raise TimeoutError
        poller.poll(min(deadline.remaining, _SLEEP_SECONDS) * 1000)
