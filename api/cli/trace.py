"""`ringleader trace`: every task's flight recorder as one timeline, in Chrome's JSON format."""

import dataclasses
import json
import time
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import click

from ringleader.cli import target
from ringleader.cli.status.report import find_unlisted
from ringleader.client.discovery import DiscoveredCluster
from ringleader.cluster.rpc import channels, loop
from ringleader.collective.health.recorder import SERVICE
from ringleader.proto.recorder_pb2 import Activity, Call, InspectRequest

_INSPECT = SERVICE.methods_by_name["Inspect"]
_CLOCK_READINGS = 5


class _Clock(NamedTuple):
    """How far a task's clock is behind ours, to within half of `round_trip`."""

    round_trip: float
    offset: float


class _TaskRecord(NamedTuple):
    activity: Activity
    clock: _Clock


@click.command()
@target.options
@click.option(
    "-o", "output", type=click.File("w"), required=True, metavar="FILE", help="Where to write it."
)
def trace(address: str, timeout: float, output: IO[str]) -> None:
    """Write every task's latest calls and ops as one timeline, for Perfetto's trace viewer.

    Give any worker's ADDRESS, or the PID of a worker or of what started it: `run`, `up` or a
    program with a LocalCluster.
    """
    cluster = target.find(address, timeout)
    unlisted = find_unlisted(
        loop.run(cluster.cluster_client.ask_all(cluster.peers.values(), timeout))
    )
    others = {task: peer for task, peer in unlisted.items() if task not in cluster.peers}
    cluster = dataclasses.replace(cluster, peers=cluster.peers | others)
    fetches = {task: loop.submit(_fetch(cluster, task, timeout)) for task in cluster.peers}
    records = {}
    for task, fetch in fetches.items():
        try:
            records[task] = fetch.result()
        except channels.STREAM_ERRORS as error:
            click.echo(f"ringleader: no record from {cluster.peers[task].explain(error)}", err=True)
    json.dump({"traceEvents": list(_events(records)), "displayTimeUnit": "ms"}, output)
    history = [call for record in records.values() for call in record.activity.history]
    ops = sum(call.HasField("site") for call in history)
    counts = f"{len(history) - ops} calls" + (f" and {ops} ops" if ops else "")
    click.echo(f"{counts} from {len(records)} of {len(fetches)} tasks", err=True)


async def _fetch(cluster: DiscoveredCluster, task: str, timeout: float) -> _TaskRecord:
    async with channels.Channel(cluster.peers[task], cluster.me, cluster.settings) as channel:
        activity = await channel.call(_INSPECT, InspectRequest(history=True), timeout=timeout)
        clocks = []
        for _ in range(_CLOCK_READINGS):
            asked = time.monotonic()
            theirs = (await channel.call(_INSPECT, InspectRequest(), timeout=timeout)).now
            answered = time.monotonic()
            clocks.append(_Clock(answered - asked, (asked + answered) / 2 - theirs))
    return _TaskRecord(activity, min(clocks))


def _events(records: dict[str, _TaskRecord]) -> Iterator[dict[str, Any]]:
    # Tasks on one host read one clock, so one offset for them all lines them up exactly.
    clocks: dict[str, _Clock] = {}
    for activity, clock in records.values():
        clocks[activity.host] = min(clock, clocks.get(activity.host, clock))
    offsets = {task: clocks[each.activity.host].offset for task, each in records.items()}
    starts = (c.began + offsets[t] for t, each in records.items() for c in each.activity.history)
    origin, track_id = min(starts, default=0.0), len(records)
    for process, (task, (activity, _)) in enumerate(records.items(), 1):
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": task}}
        for name, calls in _tracks(activity):
            track_id += 1
            place = {"pid": process, "tid": track_id}
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": name}}
            for call in calls:
                yield place | _slice(call, activity.now, offsets[task] - origin)


def _tracks(activity: Activity) -> Iterator[tuple[str, list[Call]]]:
    """Sort calls by group or client, with as many tracks for each as keep them from overlapping."""
    tracks: dict[str, list[list[Call]]] = {}
    for call in activity.history:
        own = tracks.setdefault(call.label, [])
        free = (track for track in own if _end(track[-1], activity.now) <= call.began)
        if (track := next(free, None)) is None:
            own.append(track := [])
        track.append(call)
    return ((label, track) for label, own in tracks.items() for track in own)


def _end(call: Call, now: float) -> float:
    return call.ended if call.HasField("ended") else now


def _slice(call: Call, now: float, shift: float) -> dict[str, Any]:
    state = "failed" if call.error else "done" if call.HasField("ended") else "pending"
    details: dict[str, Any] = {"call": call.signature, "group": call.label, "state": state}
    if call.HasField("site"):
        details = {"op": call.signature, "line": call.site, "bytes": call.bytes, "state": state}
    if call.HasField("number"):
        details["number"] = call.number
    if call.error:
        details["error"] = call.error
    kind = call.signature.partition("(")[0] or "a call"
    return {
        "ph": "X",
        "name": kind if state == "done" else f"{kind} ({state})",
        "cat": state,
        "ts": round((call.began + shift) * 1e6, 3),
        "dur": round((_end(call, now) - call.began) * 1e6, 3),
        "args": details,
    }
