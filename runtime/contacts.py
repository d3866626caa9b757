"""Finds the worker that a client's op names.

Usually this worker's ServerDef lists it. After `update_cluster` a client may also use workers from
other ServerDefs, under names of its own, so its ops carry a `Contact` for each.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity


class Contact(NamedTuple):
    """How to reach a worker: the client's name for it, its address, and its own identity."""

    name: str
    address: str
    cluster_id: str
    task: str


# As an op's attribute, each is a plain tuple.
Contacts: TypeAlias = Iterable[tuple[str, str, str, str]]


def find_peer(control_plane: ControlPlane, name: str, contacts: Contacts) -> channels.Peer:
    """Return the task that a client calls `name`."""
    found = next((Contact(*contact) for contact in contacts if contact[0] == name), None)
    if found is None:
        return control_plane.peer(name)
    is_ours = found.cluster_id == control_plane.identity.cluster_id
    address = control_plane.peer(found.task).address if is_ours else found.address
    return channels.Peer(address, Identity(found.cluster_id, found.task), alias=name)
