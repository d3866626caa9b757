"""The Lease as a voter: it stores the latest memberships in an annotation.

The annotation is the cluster's id, a space, and a `MemberReport` with only its memberships, in
zlib and base64. Only the holder can write it, so a new holder cuts off the old one just as a new
stream does at a task.
"""

import asyncio
import base64
import contextlib
import zlib
from collections.abc import AsyncIterator

from google.protobuf.message import DecodeError

from ringleader.cluster.election.lease import LEASE, LeaseElector
from ringleader.cluster.membership import wire
from ringleader.cluster.membership.member import MemberState
from ringleader.cluster.membership.messages import MemberId, MemberReport
from ringleader.core.errors import RingleaderError
from ringleader.proto import membership_pb2

# Kubernetes allows an object 256 KiB of annotations.
_MAX_LENGTH = 200_000
_MAX_EXPANDED_BYTES = 16 << 20


class LeaseVoter:
    """Looks to the leader like a `Watch` call, and ends if the Lease cannot be written."""

    def __init__(self, lease: LeaseElector) -> None:
        self._lease = lease
        self._inbox: asyncio.Queue[membership_pb2.LeaderMessage] = asyncio.Queue()
        self.write = self._inbox.put

    async def __aiter__(self) -> AsyncIterator[membership_pb2.MemberReport]:
        state, cluster_id = MemberState(MemberId(LEASE, ""), lambda _: None), self._lease.cluster_id
        with contextlib.suppress(RingleaderError):
            # A write, and not a read: it makes sure that no earlier write is still on its way.
            load(state, cluster_id, await self._lease.renew(None))
            yield wire.encode_report(state.report(first=True))
            while True:
                state.on_message(wire.decode_message(await self._inbox.get()))
                await self._lease.renew(dump(state, cluster_id))
                yield wire.encode_report(state.report())


def dump(state: MemberState, cluster_id: str) -> str:
    """Return the annotation for a voter, forgetting old histories until it fits."""
    while True:
        report = MemberReport("", (), {}, frozenset(), state.report(first=True).memberships)
        packed = zlib.compress(wire.encode_report(report).SerializeToString())
        if len(text := f"{cluster_id} {base64.b64encode(packed).decode()}") <= _MAX_LENGTH:
            return text
        del state.histories[next(iter(state.histories))]


def load(state: MemberState, cluster_id: str, annotation: str) -> None:
    """Invert `dump`. Another cluster's annotation, or a damaged one, holds nothing."""
    owner, _, text = annotation.partition(" ")
    with contextlib.suppress(ValueError, zlib.error, DecodeError):
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_EXPANDED_BYTES)
        report = wire.decode_report(membership_pb2.MemberReport.FromString(data))
        for each in report.memberships if owner == cluster_id else ():
            state.histories[each.history] = (*state.histories.get(each.history, ()), each)
