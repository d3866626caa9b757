"""Runs the real collectives for any number of ranks in one process, and counts what they send.

The Python interpreter runs them over links that have no buffer: bytes are copied when both ends
have asked. An algorithm that counts on buffering therefore hangs here, and one that changes a
buffer too soon gives a wrong answer.
"""

import collections
import concurrent.futures
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ringleader.collective.algorithms.choice import Algorithms, Topology
from ringleader.collective.engine.python.call import run_call
from ringleader.collective.engine.python.interpreter import Routine, Transfers
from ringleader.collective.operations import arrays, kinds
from ringleader.collective.operations.planner import Planner
from ringleader.core.deadline import Deadline


class Counts:
    """What one rank did."""

    def __init__(self) -> None:
        self.steps = 0
        self.sent: collections.Counter[int] = collections.Counter()
        self.partners: set[int] = set()


class _Network:
    def __init__(self, size: int) -> None:
        self.lock = threading.Lock()
        self.progress = [threading.Condition(self.lock) for _ in range(size)]
        self.unsent = [0] * size
        self.unfilled: list[set[int]] = [set() for _ in range(size)]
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
            if not spaces:
                self.unfilled[target].discard(source)
            self.progress[source].notify()
            self.progress[target].notify()


class Rank:
    """One rank of a group in which nothing fails."""

    def __init__(
        self, network: _Network, rank: int, algorithms: Algorithms, deadline: Deadline
    ) -> None:
        self.rank, self.size = rank, len(network.progress)
        self.traffic = Counts()
        self._network, self._algorithms, self._deadline = network, algorithms, deadline

    def call(
        self,
        name: str,
        x: Any,
        op: str = "sum",
        root: int = 0,
        *,
        counts: Any = None,
        out: Any = None,
        stack: bool = False,
        exclusive: bool = False,
    ) -> Any:
        """Make the call that `Group` has by this name."""
        kind = getattr(kinds, "STACKED_" * stack + "EXCLUSIVE_" * exclusive + name.upper())
        planner = Planner(self.rank, self.size, self._algorithms)
        parts, finish = arrays.prepare(planner, kind, x, out, op, root, counts)
        pattern = list(self._algorithms.header_exchange())
        result = self._run(run_call(self.rank, self.size, 1, pattern, parts), self._deadline)
        return finish(result) if finish else result

    def _run(self, routine: Routine[Any], deadline: Deadline) -> Any:
        try:
            while True:
                self._complete(next(routine), deadline)
        except StopIteration as finished:
            assert not self._network.unsent[self.rank], "a call must end by flushing its sends"
            return finished.value

    def _complete(self, transfers: Transfers, deadline: Deadline) -> None:
        network, me, traffic = self._network, self.rank, self.traffic
        sends = [(rank, memoryview(data)) for rank, data in transfers.sends if data]
        receives = [(rank, space) for rank, space in transfers.receives if space]
        traffic.steps += bool(sends)
        traffic.partners.update(rank for rank, _ in sends + receives)
        with network.lock:
            for rank, data in sends:
                traffic.sent[rank] += len(data)
                network.unsent[me] += len(data)
                network.offers[me, rank].append(data)
                network.carry(me, rank)
            for rank, space in receives:
                network.unfilled[me].add(rank)
                network.spaces[rank, me].append(space)
                network.carry(rank, me)

            def complete() -> bool:
                is_filling = any(rank in transfers.fill for rank in network.unfilled[me])
                return not (is_filling or (transfers.flush and network.unsent[me]))

            if not network.progress[me].wait_for(complete, deadline.remaining):
                raise TimeoutError(f"rank {me} is stuck")


def simulate(
    hosts: Sequence[Any] | Topology,
    call: Callable[[Rank], Any],
    *,
    ordered: bool = False,
    timeout: float = 20,
) -> tuple[list[Any], list[Counts]]:
    """Make one call on a rank for each entry of `hosts`. Return the results and the traffic."""
    topology = hosts if isinstance(hosts, Topology) else Topology([*map(str, hosts)])
    size, deadline = len(topology.hosts), Deadline(timeout)
    network = _Network(size)
    ranks = [Rank(network, r, Algorithms(r, topology, ordered), deadline) for r in range(size)]
    with concurrent.futures.ThreadPoolExecutor(size) as pool:
        return list(pool.map(call, ranks)), [rank.traffic for rank in ranks]
