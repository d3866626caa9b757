"""The Lease as a voter: it holds the latest rosters in an annotation.

The annotation is a `Report` with only its rosters, compressed with zlib, in base64, after the
cluster's id and a space. Only the holder can write it, so a new holder cuts off the old one just
as a new stream does at a task.
"""

import asyncio
import base64
import contextlib
import zlib
from collections.abc import AsyncIterator

from google.protobuf.message import DecodeError

from ringleader.cluster.election.lease import LEASE, LeaseHolder
from ringleader.cluster.membership import messages
from ringleader.cluster.membership.records import Member, Report
from ringleader.cluster.membership.standing import Standing
from ringleader.core.errors import RingleaderError
from ringleader.proto import membership_pb2

# Kubernetes allows an object 256 KiB of annotations.
_MAX_LENGTH = 200_000
_MAX_EXPANDED_BYTES = 16 << 20


class Ballot:
    """Looks to the leader like a `Watch` call, and ends if the Lease cannot be written."""

    def __init__(self, holder: LeaseHolder) -> None:
        self._holder = holder
        self._notices: asyncio.Queue[membership_pb2.Notice] = asyncio.Queue()

    async def write(self, notice: membership_pb2.Notice) -> None:
        """Take a notice."""
        self._notices.put_nowait(notice)

    async def __aiter__(self) -> AsyncIterator[membership_pb2.Report]:
        standing, cluster_id = Standing(Member(LEASE, ""), lambda _: None), self._holder.cluster_id
        with contextlib.suppress(RingleaderError):
            # A write, and not a read: it makes sure that no earlier write is still on its way.
            restore(standing, cluster_id, await self._holder.rewrite_rosters(None))
            yield messages.encode_report(standing.report(first=True))
            while True:
                standing.hear(messages.decode_notice(await self._notices.get()))
                await self._holder.rewrite_rosters(spell(standing, cluster_id))
                yield messages.encode_report(standing.report())


def spell(standing: Standing, cluster_id: str) -> str:
    """Return the annotation for a voter's rosters, forgetting old lineages until it fits."""
    while True:
        report = Report("", (), {}, frozenset(), standing.report(first=True).rosters)
        packed = zlib.compress(messages.encode_report(report).SerializeToString())
        if len(text := f"{cluster_id} {base64.b64encode(packed).decode()}") <= _MAX_LENGTH:
            return text
        del standing.rosters[next(iter(standing.rosters))]


def restore(standing: Standing, cluster_id: str, annotation: str) -> None:
    """Invert `spell`. Another cluster's annotation, or a damaged one, holds nothing."""
    owner, _, text = annotation.partition(" ")
    with contextlib.suppress(ValueError, zlib.error, DecodeError):
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_EXPANDED_BYTES)
        report = messages.decode_report(membership_pb2.Report.FromString(data))
        for roster in report.rosters if owner == cluster_id else ():
            standing.rosters[roster.lineage] = (*standing.rosters.get(roster.lineage, ()), roster)
