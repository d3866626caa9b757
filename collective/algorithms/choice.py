"""Picks the algorithm for each collective, from what every rank of the group knows alike."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ringleader.collective.algorithms import (
    chain,
    circulant,
    direct,
    header_exchange,
    hierarchical,
    shared,
    trees,
    tuning,
)
from ringleader.collective.algorithms.neighbours import doublings
from ringleader.collective.engine.pattern import Hop
from ringleader.collective.engine.schedule import (
    INPUT,
    OUTPUT,
    Copy,
    Loop,
    Reduce,
    Schedule,
    Wait,
    block,
)

_ANY_SIZE = 2**63


@dataclasses.dataclass(frozen=True)
class Topology:
    """Where the ranks are, and how they are joined."""

    # A name for each rank, equal where they could share memory.
    hosts: Sequence[str]
    transport: str = "tcp"
    # The hosts on which ranks outnumber cores.
    crowded: frozenset[str] = frozenset()
    has_board: bool = False


class Variant(NamedTuple):
    """A `plan.CompiledVariant` whose schedules have yet to be compiled."""

    schedule: Schedule
    max_block_bytes: int = _ANY_SIZE
    in_place: Schedule | None = None


class Algorithms:
    """Gives one rank's schedules for each collective, in order of size."""

    def __init__(self, rank: int, topology: Topology, ordered: bool) -> None:
        self._rank, self._size = rank, len(topology.hosts)
        by_host: dict[str, list[int]] = {}
        for peer, host in enumerate(topology.hosts):
            by_host.setdefault(host, []).append(peer)
        self._hosts = list(by_host.values())
        self._has_few_ranks = self._size <= tuning.DIRECT_RANKS
        self._is_hierarchical = not ordered and 1 < len(self._hosts) < self._size
        self._reduces_directly = ordered or self._has_few_ranks
        self._uses_shm = topology.transport == "shm"
        self._is_crowded = len(self._hosts) == 1 and bool(topology.crowded)
        self._has_board = topology.has_board
        self._segment = tuning.SEGMENT_BYTES
        # With many ranks, shorter segments keep the working space bounded.
        longest = tuning.SEGMENT_BYTES if self._uses_shm else tuning.SOCKET_SEGMENT_BYTES
        self._segment_for_each = min(longest, tuning.WORKING_SPACE_BYTES // self._size)
        self._board_segment = min(self._segment, tuning.WORKING_SPACE_BYTES // 2 // self._size)
        # With too few cores, the number of writes to sockets matters more than that of rounds.
        is_write_bound = self._is_crowded and not self._uses_shm and self._size.bit_count() == 1
        self._is_direct = self._size <= 2 or (self._has_few_ranks and not is_write_bound)

    def header_exchange(self) -> Iterator[Hop]:
        """Return the pattern with which every call begins."""
        if self._is_direct:
            return header_exchange.direct(self._rank, self._size)
        if self._size.bit_count() == 1:
            return header_exchange.recursive_doubling(self._rank, self._size)
        return header_exchange.bruck(self._rank, self._size)

    def inline_bytes(self, splits: bool) -> int:
        """Return the size of the largest input that travels in the header exchange."""
        if self._has_board:
            return tuning.SHM_INLINE_BYTES // (1 if splits else min(self._size - 1, 4))
        received = tuning.SHM_INLINE_BYTES if self._uses_shm else tuning.INLINE_BYTES
        per_peer = received // max(self._size - 1, 1)
        return per_peer * self._size if splits and self._is_direct else per_peer

    def shares(self, reduces: bool, splits: bool) -> int:
        """Return in how many parts, side by side, a schedule reads its input."""
        is_direct = self._reduces_directly and not (self._has_board or self._is_hierarchical)
        return self._size if splits or (reduces and is_direct) else 1

    def all_reduce(self, wide: bool) -> list[Variant]:
        """Reduce into every output."""
        return [Variant(self._reduce_scatter_then_gather(None, wide))]

    def reduce(self, root: int, wide: bool) -> list[Variant]:
        """Reduce into the root's output."""
        if self._size <= 2:
            return [Variant(direct.reduce_at_root(self._rank, self._size, root, self._segment))]
        return [Variant(self._reduce_scatter_then_gather(root, wide))]

    def reduce_scatter(self, wide: bool) -> list[Variant]:
        """Reduce each block into its rank's output."""
        rank, size = self._rank, self._size
        terms = [block(rank, r, INPUT) for r in range(size)]
        if self._reduces_directly:
            return [
                Variant(direct.reduce(rank, terms, [OUTPUT] * size, (), self._segment_for_each))
            ]
        terms = [each.segment() for each in terms]
        work = [each.scratch(r, wide=wide) for r, each in enumerate(terms)]
        finish = Reduce(OUTPUT.segment(), [work[rank]], size), Wait(sends=True)
        body = itertools.chain(circulant.reduce_scatter(rank, terms, work), finish)
        return [Variant(iter([Loop(self._segment_for_each, body)]))]

    def scan(self, exclusive: bool, wide: bool) -> list[Variant]:
        """Reduce the ranks up to each into its output."""
        return [Variant(chain.scan(self._rank, self._size, exclusive, wide, self._segment))]

    def broadcast(self, root: int) -> list[Variant]:
        """Copy the root's input into every output."""
        rank, size, rounds = self._rank, self._size, len(doublings(self._size))
        if self._has_board:
            return [Variant(shared.broadcast(rank, root, self._segment))]
        if size <= 2:
            return [Variant(direct.broadcast(rank, size, root))]
        # Short segments fill a pipeline sooner, which gains nothing if its ranks must take turns.
        segment = tuning.SOCKET_SEGMENT_BYTES if self._is_crowded else self._segment

        def cheapest(segments: int) -> str:
            """Each way's cost is in the time to send one segment."""
            costs = {
                "chain": size - 2 + segments,
                "tree": segments * rounds,
                "shares": 2 * segments + rounds,
            }
            return min(costs, key=costs.__getitem__)

        def schedule(way: str) -> Schedule:
            tree = (trees.chain if way == "chain" else trees.binomial)(rank, size, root)
            if way != "shares":
                yield from trees.broadcast(tree, segment)
                return
            yield from [Copy(OUTPUT, INPUT)] if rank == root else []
            yield from trees.scatter_in_place(rank, tree, OUTPUT.shares(size))
            # The all-gather receives into blocks that may still be being sent.
            yield Wait(sends=True)
            yield from circulant.all_gather(rank, OUTPUT.shares(size))

        runs = itertools.groupby(range(1, size + 1), cheapest)
        return [Variant(schedule(way), max(run) * segment) for way, run in runs]

    def all_gather(self) -> list[Variant]:
        """Copy every input into every output."""
        rank, size = self._rank, self._size
        blocks = [block(r, rank, OUTPUT) for r in range(size)]
        if self._has_board:
            return [Variant(shared.all_gather(rank, blocks, self._board_segment))]
        if self._has_few_ranks:
            return [Variant(direct.all_to_all(rank, [INPUT] * size, blocks))]
        own = [Copy(blocks[rank], INPUT)]
        return [Variant(itertools.chain(own, circulant.all_gather(rank, blocks)))]

    def gather(self, root: int) -> list[Variant]:
        """Copy every input into the root's output."""
        return self._over_tree(trees.gather, root)

    def scatter(self, root: int) -> list[Variant]:
        """Copy each block of the root's input into its rank's output."""
        return self._over_tree(trees.scatter, root)

    def all_to_all(self) -> list[Variant]:
        """Copy each block of every input into its rank's output."""
        rank, size = self._rank, self._size
        outgoing = [block(rank, r, INPUT) for r in range(size)]
        incoming = [block(r, rank, OUTPUT) for r in range(size)]
        pairwise = Variant(
            direct.all_to_all(rank, outgoing, incoming),
            in_place=direct.all_to_all_in_place(rank, incoming, self._segment_for_each),
        )
        if self._has_few_ranks:
            return [pairwise]
        return [Variant(circulant.all_to_all(rank, size), tuning.FORWARDED_BLOCK_BYTES), pairwise]

    def _over_tree(self, algorithm: Callable[..., Schedule], root: int) -> list[Variant]:
        rank, size = self._rank, self._size
        if self._has_few_ranks:
            return [Variant(algorithm(rank, root, trees.star(rank, size, root), None))]
        tree = trees.binomial(rank, size, root)
        at_once = Variant(algorithm(rank, root, tree, None), tuning.WORKING_SPACE_BYTES // size)
        return [at_once, Variant(algorithm(rank, root, tree, self._segment))]

    def _reduce_scatter_then_gather(self, root: int | None, wide: bool) -> Schedule:
        """Each rank reduces a share, for the root or with None for everyone."""
        rank, size = self._rank, self._size
        if self._has_board:
            return shared.reduce(rank, size, root, self._segment)
        has_output = root in (None, rank)
        if self._is_hierarchical or not self._reduces_directly:
            # With each rank as its own host, this is Bruck's reduce-scatter and all-gather.
            hosts = self._hosts if self._is_hierarchical else [[r] for r in range(size)]
            return hierarchical.all_reduce(rank, hosts, wide, has_output)
        results = OUTPUT.shares(size) if has_output else None
        receivers = range(size) if root is None else [root]
        return direct.reduce(rank, INPUT.shares(size), results, receivers, self._segment_for_each)
