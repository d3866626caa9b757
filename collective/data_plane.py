"""A task's `DataPlane` service: passes each incoming link to the group member that it is for."""

import asyncio
import collections
from typing import Any, Protocol

from ringleader.cluster import rpc
from ringleader.cluster.handshake import Identity
from ringleader.cluster.node import Node
from ringleader.collective.transport import lifeline
from ringleader.collective.transport.gate import Gate
from ringleader.collective.transport.lifeline import Keeper, Lifeline
from ringleader.core.errors import InvalidArgumentError
from ringleader.proto.cluster_pb2 import Description
from ringleader.proto.data_plane_pb2 import Farewell, Frame, Hello

_REMEMBERED_FAREWELLS = 4096


class Member(Protocol):
    """A group member that lives in this task."""

    @property
    def transports(self) -> set[str]:
        """The transports of the member's links."""

    async def accept(self, line: Lifeline, hello: Hello, sender: Identity) -> None:
        """Take a stream, and return when it may be cut."""


class DataPlane:
    """Use it on the event loop. `serve_transfers` gets the links that belong to no group."""

    def __init__(self, node: Node, serve_transfers: Keeper) -> None:
        transports = lifeline.usable_transports(node.settings)
        self.node = node
        self.gate = Gate(
            node.identity, node.interfaces[0] if "tcp" in transports else None, "shm" in transports
        )
        self._serve_transfers = serve_transfers
        self._members: dict[tuple[str, int], Member] = {}
        # A slow peer may dial a member that has come and gone, and should hear why it went.
        self._farewells: collections.OrderedDict[tuple[str, int], Farewell]
        self._farewells = collections.OrderedDict()
        self._changed = asyncio.Event()
        node.mount(lifeline.SERVICE, Connect=self._connect)
        node.describers.append(self._describe)

    def enrol(self, group: str, rank: int, member: Member) -> None:
        """Start passing streams to a member."""
        self._members[group, rank] = member
        self._announce_change()

    def withdraw(self, group: str, rank: int, farewell: Farewell) -> None:
        """Answer a member's later callers with its farewell."""
        self._members.pop((group, rank), None)
        self._farewells[group, rank] = farewell
        if len(self._farewells) > _REMEMBERED_FAREWELLS:
            self._farewells.popitem(last=False)
        self._announce_change()

    async def answer(self, line: Lifeline) -> None:
        """Agree on a link with whoever dialled."""
        await lifeline.answer(line, self.gate, self.node.settings)

    def _describe(self, description: Description) -> None:
        used = {name for member in self._members.values() for name in member.transports}
        description.transports.extend(sorted(used))

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _connect(self, _: Any, context: rpc.Context, sender: Identity) -> None:
        line = Lifeline(context, rpc.Peer(context.peer(), sender))
        frame = await line.read()
        if frame is None or not frame.HasField("hello"):
            raise InvalidArgumentError("a link must open with a hello")
        if frame.hello.purpose == Hello.TRANSFER:
            await self.answer(line)
            await self._serve_transfers(line)
            return
        # The dialler may be ahead of us. It cancels this call if it tires of waiting.
        key = frame.hello.group, frame.hello.to_rank
        while key not in self._members and key not in self._farewells:
            await self._changed.wait()
        if key in self._members:
            await self._members[key].accept(line, frame.hello, sender)
        else:
            await line.write(Frame(farewell=self._farewells[key]))
