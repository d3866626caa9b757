"""Runs the real collectives for any number of ranks in one process, and counts what they send.

Only the mesh is replaced. Its links have no buffer: bytes are copied when both ends have asked.
An algorithm that counts on buffering therefore hangs here, and one that changes a buffer too soon
gives a wrong answer.
"""

import collections
import concurrent.futures
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ringleader.collective.algorithms.choice import Chooser
from ringleader.collective.algorithms.steps import Step, Steps
from ringleader.collective.communicator import Communicator
from ringleader.collective.recorder import Logbook, Recorder
from ringleader.core.deadline import Deadline


class Traffic:
    """What one rank did."""

    def __init__(self) -> None:
        self.steps = 0
        self.sent: collections.Counter[int] = collections.Counter()
        self.partners: set[int] = set()


class _Network:
    def __init__(self, size: int) -> None:
        self.lock = threading.Lock()
        self.progress = [threading.Condition(self.lock) for _ in range(size)]
        self.unsent, self.unfilled = [0] * size, [0] * size
        self.offers: dict[tuple[int, int], collections.deque[memoryview]]
        self.offers = collections.defaultdict(collections.deque)
        self.spaces: dict[tuple[int, int], collections.deque[memoryview]]
        self.spaces = collections.defaultdict(collections.deque)

    def carry(self, source: int, target: int) -> None:
        offers, spaces = self.offers[source, target], self.spaces[source, target]
        while offers and spaces:
            offer, space = offers.popleft(), spaces.popleft()
            count = min(len(offer), len(space))
            space[:count] = offer[:count]
            for queue, rest in ((offers, offer[count:]), (spaces, space[count:])):
                if rest:
                    queue.appendleft(rest)
            self.unsent[source] -= count
            self.unfilled[target] -= count
            self.progress[source].notify()
            self.progress[target].notify()


class _Mesh:
    """A mesh and its wire in one, for a group whose members never fail."""

    def __init__(self, network: _Network, rank: int, size: int) -> None:
        self.rank, self.peers = rank, [None] * size
        self.calls, self.last_call = 0, math.inf
        self.waiting_for: list[int] = []
        self.logbook = Logbook(Recorder(), "in memory", None)
        self.traffic = Traffic()
        self._network = network

    def describe(self, rank: int) -> str:
        return f"rank {rank}"

    def blame(self, error: Exception, *details: object) -> Any:
        raise error

    def new_wire(self, lane: object) -> "_Mesh":
        return self

    def run(self, steps: Steps[Any], deadline: Deadline) -> Any:
        try:
            while True:
                self._complete(next(steps), deadline)
        except StopIteration as finished:
            assert not self._network.unsent[self.rank], "the last step must flush"
            return finished.value

    def _complete(self, step: Step, deadline: Deadline) -> None:
        network, me, traffic = self._network, self.rank, self.traffic
        sends = [(rank, memoryview(data)) for rank, data in step.sends if data]
        receives = [(rank, space) for rank, space in step.receives if space]
        traffic.steps += bool(sends or receives)
        traffic.partners.update(rank for rank, _ in sends + receives)
        with network.lock:
            for rank, data in sends:
                traffic.sent[rank] += len(data)
                network.unsent[me] += len(data)
                network.offers[me, rank].append(data)
                network.carry(me, rank)
            for rank, space in receives:
                network.unfilled[me] += len(space)
                network.spaces[rank, me].append(space)
                network.carry(rank, me)

            def complete() -> bool:
                return not (network.unfilled[me] or (step.flush and network.unsent[me]))

            if not network.progress[me].wait_for(complete, deadline.remaining):
                raise TimeoutError(f"rank {me} is stuck")


def simulate(
    hosts: Sequence[Any],
    call: Callable[[Communicator], Any],
    *,
    ordered: bool = False,
    timeout: float = 20,
) -> tuple[list[Any], list[Traffic]]:
    """Make one call on a rank for each entry of `hosts`. Return the results and the traffic."""
    size, network = len(hosts), _Network(len(hosts))
    meshes: list[Any] = [_Mesh(network, rank, size) for rank in range(size)]

    def take_part(mesh: Any) -> Any:
        member = Communicator(mesh, timeout, ordered)
        member.choose = Chooser(mesh.rank, hosts, ordered)
        return member.perform(call, timeout=None)

    with concurrent.futures.ThreadPoolExecutor(size) as pool:
        return list(pool.map(take_part, meshes)), [mesh.traffic for mesh in meshes]
