"""Finds out who is holding a call up, and what they are doing instead, from their recorders."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.cluster_client import DIAGNOSIS_TIMEOUT, Busy, ClusterClient
from ringleader.collective.health.recorder import SERVICE
from ringleader.core.errors import RingleaderError
from ringleader.core.text import printable
from ringleader.proto.recorder_pb2 import Activity, Call, InspectRequest, RankStatus

RankReport: TypeAlias = Activity | RingleaderError

# Every rank may run out of time at once, so each asks no more than this many.
_MAX_ASKED = 32


async def inspect(
    cluster_client: ClusterClient, peers: Iterable[channels.Peer], timeout: float
) -> list[RankReport]:
    """Ask several tasks at once what their ranks are doing."""
    method, request = SERVICE.methods_by_name["Inspect"], InspectRequest()
    queries = [cluster_client.query(peer, method, request, timeout) for peer in peers]
    return list(await asyncio.gather(*queries))


async def find_stragglers(
    cluster_client: ClusterClient,
    peers: Sequence[channels.Peer],
    group: str,
    number: int | None,
    awaited: list[int],
) -> dict[int, str]:
    """Return the ranks that have not reached collective `number`, and what each is doing.

    If all have, or with no number, return those of the `awaited` ranks.
    """
    reports: dict[int, RankReport] = {}
    ask_all = number is not None and len(peers) <= _MAX_ASKED
    asking = list(range(len(peers))) if ask_all else awaited[:_MAX_ASKED]
    while asking:
        answers = await inspect(cluster_client, [peers[rank] for rank in asking], DIAGNOSIS_TIMEOUT)
        reports |= zip(asking, answers, strict=True)
        # In a large group a neighbour may itself be waiting, so follow the chain.
        onward = {
            other
            for rank in asking
            if number is not None and (own := _status_of(reports[rank], group, rank))
            for call in own.pending
            for other in call.waiting_for
            if call.HasField("number") and other < len(peers)
        }
        asking = sorted(onward - reports.keys())[: _MAX_ASKED - len(reports)]
    late = [
        r for r in reports if number is not None and not has_reached(reports[r], group, r, number)
    ]
    named = sorted(late or reports.keys() & awaited)
    return {rank: describe_activity(reports[rank], group, rank) for rank in named}


def _status_of(report: RankReport, group: str, rank: int) -> RankStatus | None:
    """Return the status of one rank, if its task reported it."""
    statuses = report.ranks if isinstance(report, Activity) else ()
    return next((each for each in statuses if (each.group, each.rank) == (group, rank)), None)


def has_reached(report: RankReport, group: str, rank: int, number: int) -> bool:
    """Whether a rank is known to have begun a collective."""
    own = _status_of(report, group, rank)
    return own is not None and own.HasField("latest") and own.latest.number >= number


def describe_activity(report: RankReport, group: str, rank: int) -> str:
    """Say what a rank is doing, in words that follow its name."""
    if isinstance(report, Busy):
        return "is alive, but too busy to answer: it may hold the GIL"
    if not isinstance(report, Activity):
        return "cannot be reached"
    own = _status_of(report, group, rank)
    site = f", at {report.site}" if report.site else ""
    calls = [
        _name_call(call) + ("" if each is own else f" in another group ({each.label})")
        for each in report.ranks
        for call in each.pending
    ]
    if calls:
        return printable(f"is in {' and '.join(calls[:3])}{site}")
    if report.running:
        return printable(f"is running {' and '.join(report.running[:3])}")
    if own is None or not own.HasField("latest"):
        return printable(f"has not come to this group, or has left it{site}")
    idle = f"{report.now - own.latest.ended:.1f} s"
    return printable(f"is in no call{site}; {_name_call(own.latest)} ended {idle} ago")


def _name_call(call: Call) -> str:
    if not call.HasField("number"):
        return call.signature
    if call.number == 0:
        return "the forming of the group"
    return f"call {call.number} ({call.signature})" if call.signature else f"call {call.number}"
