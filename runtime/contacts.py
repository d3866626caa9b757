"""How a worker finds the tasks that a client names.

Usually its own ServerDef lists them. After `update_cluster` a client may also use workers that
were started from other ServerDefs, under names of its own, and its ops then say who is where.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from ringleader.cluster import rpc
from ringleader.cluster.handshake import Identity
from ringleader.cluster.node import Node


class Contact(NamedTuple):
    """A worker: the client's name for it, its address, and who it takes itself to be."""

    name: str
    address: str
    cluster_id: str
    task: str


# As an op's attribute, each is a plain tuple.
Contacts: TypeAlias = Iterable[tuple[str, str, str, str]]


def find_peer(node: Node, name: str, contacts: Contacts) -> rpc.Peer:
    """Return the task that a client calls `name`."""
    found = next((Contact(*contact) for contact in contacts if contact[0] == name), None)
    if found is None:
        return node.peer(name)
    near = found.cluster_id == node.identity.cluster_id
    address = node.peer(found.task).address if near else found.address
    return rpc.Peer(address, Identity(found.cluster_id, found.task), alias=name)
