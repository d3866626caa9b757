"""Turns a list of members into a working group: opens its links, and learns where its ranks are."""

import collections
import math
import os

from ringleader.cluster import loop
from ringleader.cluster.address import host_id
from ringleader.collective.algorithms.choice import Topology
from ringleader.collective.communicator import Communicator
from ringleader.collective.data_plane import DataPlane
from ringleader.collective.engine import native_core
from ringleader.collective.mesh import GroupSpec, Mesh
from ringleader.collective.operations import kinds, objects
from ringleader.collective.operations.arrays import Prepared, prepare
from ringleader.collective.transport.transports import usable
from ringleader.core.deadline import Deadline


def enrol(
    plane: DataPlane, spec: GroupSpec, rank: int, timeout: float = math.inf, ordered: bool = False
) -> Communicator:
    """Return a member that others can dial. It must `bootstrap` before its first call."""

    async def on_loop() -> Communicator:
        return Communicator(Mesh(plane, spec, rank), timeout, ordered)

    return loop.run(on_loop())


def bootstrap(member: Communicator, timeout: float) -> None:
    """Meet the other members, who must all be doing the same. This is the group's call 0."""
    mesh, planner, deadline = member.mesh, member.planner, Deadline(timeout)

    def call(prepared: Prepared, resumes: bool) -> object:
        left = round(deadline.remaining, 3) if resumes and timeout < math.inf else timeout
        result = member.wait(member.lane.start(prepared.parts, float(left), False, resumes))
        return prepared.finish(result) if prepared.finish else result

    greeting = kinds.BARRIER.serving("init", f"ordered={member.ordered}")
    for rank in member.neighbours:
        member.connect(rank)
    call(prepare(planner, greeting, None, None, None, 0, None), False)

    # Every neighbour has now been heard from or written to, so its link exists.
    own = {"host": host_id(), "transports": sorted(mesh.transports), "cores": _cores()}
    everyone = call(objects.gather(planner, kinds.ALL_GATHER.serving("init"), own), True)
    assert isinstance(everyone, list)
    transports = {name for each in everyone for name in each["transports"]}
    alone = next(iter(usable(mesh.plane.node.settings)))
    transport = "mixed" if len(transports) > 1 else next(iter(transports), alone)
    hosts = [each["host"] for each in everyone]
    cores: collections.defaultdict[str, int] = collections.defaultdict(int)
    for each in everyone:
        cores[each["host"]] |= int(each["cores"], 16)
    ranks = collections.Counter(hosts)
    crowded = frozenset(host for host, mask in cores.items() if ranks[host] > mask.bit_count())
    member.arrange(Topology(hosts, transport, crowded))
    mesh.finish_bootstrap()


def _cores() -> str:
    """Return a mask of the cores that this process may run on."""
    cores = os.sched_getaffinity(0) if native_core.AVAILABLE else range(os.cpu_count() or 1)
    return hex(sum(1 << core for core in cores))
