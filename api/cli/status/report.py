"""Asks every task how it is, and puts the answers together as JSON values."""

import asyncio
import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

from ringleader.cli.status import tensors
from ringleader.client.discovery import DiscoveredCluster
from ringleader.cluster.rpc.channels import Peer
from ringleader.cluster.rpc.cluster_client import Busy, Reply
from ringleader.cluster.rpc.handshake import Identity
from ringleader.collective.health import diagnosis
from ringleader.collective.health.diagnosis import RankReport
from ringleader.proto.cluster_pb2 import TaskDescription
from ringleader.proto.recorder_pb2 import Activity, Call, RankStatus


async def gather(view: DiscoveredCluster, timeout: float) -> dict[str, Any]:
    """Return the cluster's status."""
    replies, answers = await _ask(view, view.peers.values(), timeout)
    unlisted = find_unlisted(replies)
    others = {task: peer for task, peer in unlisted.items() if task not in view.peers}
    more_replies, more_answers = await _ask(view, others.values(), timeout)
    view = dataclasses.replace(view, peers=view.peers | others)
    replies, answers = replies + more_replies, answers + more_answers
    heard = dict(zip(view.peers, answers, strict=True))
    described = [reply for reply in replies if isinstance(reply, TaskDescription)]
    # Followers go on naming a dead leader for a while, so only a task's own word counts.
    leader = next((reply for reply in described if reply.leader == reply.task), TaskDescription())
    reasons = (reply.no_leader_reason for reply in described)
    groups: dict[str, list[tuple[RankStatus, float]]] = {}
    for activity in answers:
        if isinstance(activity, Activity):
            for member in activity.ranks:
                groups.setdefault(member.group, []).append((member, activity.now))
    holders = [reply.task for reply in described if reply.tensors]
    largest, published = await asyncio.gather(
        tensors.largest(view, holders, timeout), tensors.published(view, holders, timeout)
    )
    return {
        "leader": leader.task or None,
        "vacancy": None if leader.task else next(filter(None, reasons), None),
        "term": leader.term or max((reply.term for reply in described), default=0),
        "tasks": [
            _task(view, task, reply, leader.wait_reasons.get(task))
            for task, reply in sorted(
                zip(view.peers, replies, strict=True),
                key=lambda pair: pair[0] if pair[0] in unlisted else "",
            )
        ],
        "groups": [_group([member for member, _ in members]) for members in groups.values()],
        "pending": [call for members in groups.values() for call in _pending(members, heard)],
        "largest_tensors": largest,
        "published": published,
    }


async def _ask(
    view: DiscoveredCluster, peers: Collection[Peer], timeout: float
) -> tuple[list[Reply], list[RankReport]]:
    client = view.cluster_client
    return await asyncio.gather(
        client.ask_all(peers, timeout), diagnosis.inspect(client, peers, timeout)
    )


def find_unlisted(replies: list[Reply]) -> dict[str, Peer]:
    """Return the tasks that have joined the cluster, or wait to, as far as any task knows."""
    return {
        task: Peer(address, Identity(reply.cluster_id, task))
        for reply in replies
        if isinstance(reply, TaskDescription)
        for task, address in reply.unlisted.items()
    }


def _task(
    view: DiscoveredCluster, task: str, reply: Reply, wait_reason: str | None
) -> dict[str, Any]:
    address = view.spec.address(task) if task in view.spec.tasks else view.peers[task].address
    entry = {"name": task, "address": address}
    if not isinstance(reply, TaskDescription):
        problem = str(reply).removeprefix(f"{view.peers[task]}: ")
        return entry | {"alive": isinstance(reply, Busy), "problem": problem}
    return entry | {
        "alive": True,
        "devices": reply.cpu_count,
        "gpus": [
            {
                "model": gpu.model,
                "current": gpu.tensor_bytes,
                "limit": gpu.limit_bytes,
                "fault": gpu.fault or None,
            }
            for gpu in reply.gpus
        ],
        "transports": [*reply.transports],
        "memory": {
            "resident": reply.resident_bytes,
            "current": reply.tensor_bytes,
            "tensors": reply.tensors,
        },
        "filesystems": dict(sorted(reply.filesystems.items())),
        "clients": reply.clients,
        "queued_ops": reply.queued_ops,
        "holdup": wait_reason,
    }


def _group(members: list[RankStatus]) -> dict[str, Any]:
    first = members[0]
    return {
        "name": first.label,
        "epoch": first.epoch if first.HasField("epoch") else None,
        "members": [*first.tasks],
        "transports": sorted({name for member in members for name in member.transports}),
        "calls": max(member.latest.number for member in members),
        "failure": next((member.failure for member in members if member.failure), None),
    }


def _pending(
    members: list[tuple[RankStatus, float]], heard: dict[str, RankReport]
) -> Iterator[dict[str, Any]]:
    """Give one entry for each collective that a group's members are in, and each message."""
    calls: dict[object, list[tuple[int, Call, float]]] = {}
    for member, now in members:
        for index, call in enumerate(member.pending):
            key = call.number if call.HasField("number") else (member.rank, index)
            calls.setdefault(key, []).append((member.rank, call, now - call.began))
    group = members[0][0]

    def is_missing(rank: int, number: int) -> bool:
        report = heard.get(group.tasks[rank])
        return report is None or not diagnosis.has_reached(report, group.group, rank, number)

    def state(rank: int) -> str:
        if (report := heard.get(group.tasks[rank])) is None:
            return "is in another cluster, and was not asked"
        return diagnosis.describe_activity(report, group.group, rank)

    for waiters in calls.values():
        _, call, waited = max(waiters, key=lambda waiter: waiter[2])
        missing = [*call.waiting_for]
        if call.HasField("number"):
            missing = [r for r in range(len(group.tasks)) if is_missing(r, call.number)]
        yield {
            "group": group.label,
            "number": call.number if call.HasField("number") else None,
            "call": call.signature,
            "seconds": round(waited, 3),
            "waiting": [{"rank": rank, "task": group.tasks[rank]} for rank, _, _ in waiters],
            "missing": [{"rank": r, "task": group.tasks[r], "state": state(r)} for r in missing],
        }
