"""Turns a list of members into a working group: opens its links and shares its memory."""

import contextlib
import dataclasses
import functools
import math
import operator
import os
import socket
from collections.abc import Iterator

from ringleader.cluster import loop
from ringleader.cluster.address import host_id
from ringleader.collective import native_core
from ringleader.collective.algorithms import opening, tuning
from ringleader.collective.algorithms.choice import Chooser
from ringleader.collective.communicator import Communicator
from ringleader.collective.data_plane import DataPlane
from ringleader.collective.mesh import Charter, Lane, Mesh
from ringleader.collective.signature import sign
from ringleader.collective.transport import gate
from ringleader.collective.transport.transports import usable
from ringleader.proto.data_plane_pb2 import Introduction, Offer

_MAX_ARENA_RANKS = 1024


@dataclasses.dataclass(frozen=True)
class Topology:
    """Where the members are, and how they are joined."""

    hosts: list[str]
    transport: str


def enrol(
    plane: DataPlane,
    charter: Charter,
    rank: int,
    timeout: float = math.inf,
    ordered: bool = False,
) -> Communicator:
    """Return a member that others can dial. It must `assemble` before its first call."""

    async def on_loop() -> Mesh:
        return Mesh(plane, charter, rank)

    return Communicator(loop.run(on_loop()), timeout, ordered)


def assemble(member: Communicator, timeout: float) -> Topology:
    """Meet the other members, who must all be doing the same."""
    topology = member.perform(_assemble, timeout=timeout)
    member.mesh.finish_assembly()
    return topology


def _assemble(member: Communicator) -> Topology:
    mesh = member.mesh
    for rank in opening.partners(member.rank, member.size):
        mesh.connect(Lane.COLLECTIVE, rank)
    member.open(sign("init", ordered=member.ordered))

    # Every partner has now been heard from or written to, so its link exists.
    transports = mesh.transports
    with contextlib.ExitStack() as sharing:
        memory, offer = None, None
        if member.rank == 0 and transports == {"shm"} and member.size <= _MAX_ARENA_RANKS:
            with contextlib.suppress(OSError):
                memory, offer = sharing.enter_context(_offer_arena(member))
        mine = Introduction(host=host_id(), transports=transports, cores=_cores(), arena=offer)
        payloads = member.open(sign("init"), mine.SerializeToString())
        everyone = [Introduction.FromString(bytes(payload)) for payload in payloads]
        transports = {name for introduction in everyone for name in introduction.transports}
        if transports == {"shm"} and everyone[0].HasField("arena"):
            _adopt_arena(member, everyone, memory)

    alone = next(iter(usable(mesh.plane.node.settings)))
    name = "mixed" if len(transports) > 1 else next(iter(transports), alone)
    hosts = [introduction.host for introduction in everyone]
    member.choose = Chooser(member.rank, hosts, member.ordered)
    return Topology(hosts, name)


@contextlib.contextmanager
def _offer_arena(member: Communicator) -> Iterator[tuple[int, Offer]]:
    memory = native_core.native.shared_memory(
        native_core.native.arena_bytes(member.size, tuning.SLOT_BYTES)
    )

    def hand_over(connection: socket.socket, receipt: bytes) -> None:
        with connection:
            socket.send_fds(connection, [receipt], [memory])

    entrance = member.mesh.plane.gate
    try:
        with entrance.expecting(hand_over) as admission:
            yield memory, Offer(unix_name=entrance.unix_name, **admission._asdict())
    finally:
        # On the loop, where it cannot overtake a hand-over.
        loop.call_soon(os.close, memory)


def _adopt_arena(member: Communicator, everyone: list[Introduction], memory: int | None) -> None:
    """Use the arena if every member can map it. If not, the links will do."""
    masks = (int.from_bytes(introduction.cores, "little") for introduction in everyone)
    crowded = member.size > functools.reduce(operator.or_, masks).bit_count()
    arena = None
    with contextlib.suppress(OSError), contextlib.ExitStack() as borrowed:
        if memory is None:
            offer = everyone[0].arena
            admission = gate.Pass(offer.ticket, offer.receipt)
            connection, memory = loop.run(gate.enter_unix(offer.unix_name, admission))
            borrowed.callback(os.close, memory)
            connection.close()
        arena = native_core.native.Arena(
            memory, member.rank, member.size, tuning.SLOT_BYTES, crowded
        )
    if all(member.open(sign("init"), b"mapped" if arena else b"")) and arena:
        member.use_arena(arena)


def _cores() -> bytes:
    cores = os.sched_getaffinity(0) if native_core.AVAILABLE else ()
    mask = sum(1 << core for core in cores)
    return mask.to_bytes(-(-mask.bit_length() // 8), "little")
