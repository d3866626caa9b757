"""How a worker finds the tasks that a client names.

Usually its own ServerDef lists them. After `update_cluster` a client may also use workers that
were started from other ServerDefs, under names of its own, and its ops then say who is where.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from ringleader.cluster.control_plane import ControlPlane
from ringleader.cluster.rpc import channels
from ringleader.cluster.rpc.handshake import Identity


class Contact(NamedTuple):
    """A worker: the client's name for it, its address, and who it takes itself to be."""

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
    near = found.cluster_id == control_plane.identity.cluster_id
    address = control_plane.peer(found.task).address if near else found.address
    return channels.Peer(address, Identity(found.cluster_id, found.task), alias=name)
