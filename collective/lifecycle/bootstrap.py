"""Turns a list of members into a working group: opens its links, and learns where its ranks are."""

import collections
import contextlib
import math
import os
from typing import Any

from ringleader.cluster.config.address import host_id
from ringleader.cluster.rpc import loop
from ringleader.collective.algorithms.choice import Topology
from ringleader.collective.communicator import Communicator
from ringleader.collective.engine import native_core
from ringleader.collective.engine.plan import Part
from ringleader.collective.mesh.data_plane import DataPlane
from ringleader.collective.mesh.mesh import GroupSpec, Mesh
from ringleader.collective.operations import kinds, objects
from ringleader.collective.transport import shm
from ringleader.collective.transport.transports import usable
from ringleader.core.deadline import Deadline


def create_communicator(
    plane: DataPlane, spec: GroupSpec, rank: int, timeout: float = math.inf, ordered: bool = False
) -> Communicator:
    """Return a rank that others can dial. It must `bootstrap` before its first call."""

    async def on_loop() -> Communicator:
        return Communicator(Mesh(plane, spec, rank), timeout, ordered)

    return loop.run(on_loop())


def bootstrap(communicator: Communicator, timeout: float) -> None:
    """Connect to the other ranks, which must all be doing the same. This is the group's call 0."""
    mesh, planner, deadline = communicator.mesh, communicator.planner, Deadline(timeout)

    def all_gather(own: Any) -> Any:
        parts, decode = objects.gather(planner, kinds.ALL_GATHER.serving("init"), own)
        left = round(deadline.remaining, 3) if timeout < math.inf else timeout
        assert decode
        return decode(communicator.wait(communicator.lane.start(parts, left, False, True)))

    for rank in communicator.neighbours:
        communicator.connect(rank)
    barrier = planner.plan(
        kinds.BARRIER.serving("init", f"ordered={communicator.ordered}"), None, None, 0
    )
    communicator.wait(communicator.lane.start([Part(barrier)], float(timeout), False, False))

    # Every neighbour has now been heard from or written to, so its link exists.
    own = {"host": host_id(), "transports": sorted(mesh.transports), "cores": _cores()}
    with contextlib.ExitStack() as sharing:
        # Two ranks gain nothing by a board, since one ring already joins them.
        if communicator.rank == 0 and communicator.size > 2 and mesh.transports == {"shm"}:
            with contextlib.suppress(OSError):
                own["board"] = sharing.enter_context(
                    shm.offer_board(mesh.plane.acceptor, communicator.size)
                )
        everyone = all_gather(own)
        transports = {name for each in everyone for name in each["transports"]}
        board = None
        if transports == {"shm"} and "board" in everyone[0]:
            board = shm.collect_board(everyone[0]["board"], communicator.rank, communicator.size)
            # If any rank could not map it, the links will do.
            if all(all_gather(board is not None)):
                communicator.lane.use_board(board)
            else:
                board = None

    preferred = next(iter(usable(mesh.plane.control_plane.settings)))
    transport = "mixed" if len(transports) > 1 else next(iter(transports), preferred)
    hosts = [each["host"] for each in everyone]
    communicator.arrange(Topology(hosts, transport, _crowded_hosts(everyone), board is not None))
    mesh.finish_bootstrap()


def _crowded_hosts(everyone: list[dict[str, Any]]) -> frozenset[str]:
    cores: collections.defaultdict[str, int] = collections.defaultdict(int)
    for each in everyone:
        cores[each["host"]] |= int(each["cores"], 16)
    ranks = collections.Counter(each["host"] for each in everyone)
    return frozenset(host for host, mask in cores.items() if ranks[host] > mask.bit_count())


def _cores() -> str:
    """Return a mask of the cores that this process may run on."""
    cores = os.sched_getaffinity(0) if native_core.AVAILABLE else range(os.cpu_count() or 1)
    return hex(sum(1 << core for core in cores))
