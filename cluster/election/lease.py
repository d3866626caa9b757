"""Leader election through a Kubernetes Lease.

Clocks need not agree, because no timestamp is ever read. A task takes the Lease only after it has
watched it stay unchanged for its whole duration, and a holder leads only for a shorter time from
when it began its last successful write. Every write names the version that it replaces, so of two
that race, one fails.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ringleader.cluster.election.lease_store import LeaseRecord, LeaseStore
from ringleader.cluster.election.vote import Timing
from ringleader.cluster.rpc import loop
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.errors import AbortedError, RingleaderError
from ringleader.core.process.threads import CallQueue
from ringleader.core.text import printable

# What the Lease is called where a task's name would go.
LEASE = "the-lease"
DURATION = 4
_TRUSTED_SHARE = 0.75
_RENEWAL_SECONDS = 1.0

T = TypeVar("T")

_log = logging.getLogger(__name__)


class LeaseElector:
    """The `LeaderElector` that is a Lease, which is also the only voter."""

    voters = (LEASE,)
    retired: frozenset[str] = frozenset()

    def __init__(
        self,
        store: LeaseStore,
        me: Identity,
        timing: Timing,
        preferred: bool,
        on_change: Callable[[], None],
    ) -> None:
        self.cluster_id = me.cluster_id
        self._store = store
        self._name = f"{me.task} {me.cluster_id} {me.incarnation}"
        self._on_change = on_change
        self._poll_seconds = 2.5 * timing.unit
        self._record = LeaseRecord()
        self._lock = asyncio.Lock()
        self._store_calls = CallQueue("ringleader-lease")
        # When the record was first seen as it is, and until when it lets this task lead.
        self._seen_at = self._leads_until = -math.inf
        self._campaigns_at = time.monotonic() + (0 if preferred else timing.promise)
        self._problem = ""
        self._campaigning = loop.spawn(self._campaign())

    @property
    def leader(self) -> str | None:
        """See `LeaderElector.leader`."""
        now, (task, _, rest) = time.monotonic(), self._record.holder.partition(" ")
        if self._record.holder == self._name:
            return task if now < self._leads_until else None
        # Our own name with another incarnation is an earlier process of this task, or a duplicate.
        other = rest.startswith(f"{self.cluster_id} ") and not self._name.startswith(f"{task} ")
        return task if other and now < self._seen_at + self._record.duration else None

    @property
    def is_elected(self) -> bool:
        """See `LeaderElector.is_elected`."""
        return self._record.holder == self._name and time.monotonic() < self._leads_until

    @property
    def term(self) -> int:
        """See `LeaderElector.term`."""
        return self._record.transitions + 1

    @property
    def no_leader_reason(self) -> str:
        """See `LeaderElector.no_leader_reason`."""
        holder = printable(self._record.holder)
        if holder and f" {self.cluster_id} " not in holder:
            return self._problem or f"{self._store} is held by {holder}, of another cluster"
        return self._problem or f"nobody has renewed {self._store}"

    async def renew(self, memberships: str | None) -> str:
        """Renew the Lease, with new memberships if given, and return those that it then holds."""
        async with self._lock:
            if self._record.holder != self._name:
                raise AbortedError(f"{self._store} has another holder")
            kept = self._record.memberships if memberships is None else memberships
            await self._hold(self._record._replace(memberships=kept))
            return self._record.memberships

    async def resign(self) -> None:
        """See `LeaderElector.resign`."""
        async with self._lock:
            self._campaigns_at, self._leads_until = math.inf, -math.inf
            self._on_change()
            if self._record.holder == self._name:
                self._record = released = self._record._replace(holder="")
                with contextlib.suppress(RingleaderError):
                    await self._call_store(self._store.write, released)

    async def close(self) -> None:
        """See `LeaderElector.close`."""
        await loop.cancel(self._campaigning)
        self._store_calls.submit(self._store.close)
        self._store_calls.close(wait=False)

    async def _call_store(self, method: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._store_calls.submit(lambda: method(*arguments)))

    async def _campaign(self) -> None:
        while True:
            try:
                async with self._lock:
                    await self._try_acquire()
                self._problem = ""
            except AbortedError:
                pass  # Somebody else wrote first, and the next reading will say who.
            except RingleaderError as error:
                if self._problem != str(error):
                    _log.warning("%s", error)
                self._problem = str(error)
            self._on_change()
            leading = time.monotonic() < self._leads_until and not self._problem
            await asyncio.sleep(_RENEWAL_SECONDS if leading else self._poll_seconds)

    async def _try_acquire(self) -> None:
        record = await self._call_store(self._store.read)
        now = time.monotonic()
        if not record.version:
            # If it was deleted, its holder may not know yet.
            record = record._replace(duration=self._record.duration)
        if record.version != self._record.version:
            self._seen_at = now
        self._record = record
        released = record.version and not record.holder
        if now < self._campaigns_at:
            return
        if record.holder == self._name:
            await self._hold(record)
        elif released or now >= self._seen_at + record.duration:
            transitions = record.transitions + bool(record.version)
            await self._hold(record._replace(holder=self._name, transitions=transitions))

    async def _hold(self, record: LeaseRecord) -> None:
        began = time.monotonic()
        self._record = await self._call_store(self._store.write, record._replace(duration=DURATION))
        self._seen_at, self._leads_until = time.monotonic(), began + _TRUSTED_SHARE * DURATION
