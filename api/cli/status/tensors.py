"""Asks the workers for their largest tensors and their published ones, as JSON values."""

import asyncio
import json
import math
from collections.abc import Collection
from typing import Any

from ringleader.client.discovery import DiscoveredCluster
from ringleader.client.publishing.claim import Found, survey
from ringleader.core import encoding
from ringleader.core.device_name import device_name
from ringleader.proto import core_pb2, worker_pb2

LARGEST = 10
_LIST = worker_pb2.DESCRIPTOR.services_by_name["Worker"].methods_by_name["ListTensors"]


async def largest(
    view: DiscoveredCluster, tasks: Collection[str], timeout: float
) -> list[dict[str, Any]]:
    """Return the largest tensors that some tasks hold between them."""
    client, request = view.cluster_client, worker_pb2.TensorsRequest(limit=LARGEST)
    replies = await asyncio.gather(
        *(client.query(view.peers[task], _LIST, request, timeout) for task in tasks)
    )
    tensors: list[dict[str, Any]] = [
        _tensor(task, entry.device, entry.spec)
        | {"variable": entry.is_variable, "line": entry.site, "names": sorted(entry.names)}
        for task, reply in zip(tasks, replies, strict=True)
        if isinstance(reply, worker_pb2.Tensors)
        for entry in reply.entries
    ]
    return sorted(tensors, key=lambda tensor: -tensor["bytes"])[:LARGEST]


async def published(
    view: DiscoveredCluster, tasks: Collection[str], timeout: float
) -> list[dict[str, Any]]:
    """Return what some tasks keep under a name, in the order of the names."""
    result, _ = await survey(view, tasks, timeout)
    current = result.by_name()
    return [
        _publication(found, found is current[found.publication.name])
        for found in sorted(result.found.values(), key=lambda found: found.publication.name)
    ]


def _publication(found: Found, is_current: bool) -> dict[str, Any]:
    publication = found.publication
    parts = [_tensor(part.task, part.device, part.spec) for part in publication.parts]
    kept = [part for part, task in zip(parts, found.tasks, strict=True) if task in found.holders]
    return {
        "name": publication.name,
        "kind": json.loads(publication.layout)["kind"],
        "variable": publication.is_variable,
        "state": "replaced" if not is_current else "whole" if found.is_whole else "incomplete",
        "bytes": sum(part["bytes"] for part in kept),
        "parts": kept,
    }


def _tensor(task: str, device: int, spec: core_pb2.Tensor) -> dict[str, Any]:
    shape, dtype = encoding.decode_layout(spec)
    size = math.prod(shape) * dtype.itemsize
    return {"device": device_name(task, device), "dtype": str(dtype), "shape": shape, "bytes": size}
