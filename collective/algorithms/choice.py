"""Picks the algorithm for each collective, from what every rank of the group knows alike."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ringleader.collective.algorithms import circulant, direct, trees, tuning
from ringleader.collective.algorithms.steps import (
    Buffer,
    Steps,
    among,
    blocks_of,
    bounds_of,
    doublings,
    even_counts,
)
from ringleader.collective.reduction import Reduction
from ringleader.core.dtypes import Array, bytes_of


class Chooser:
    """One rank's algorithms. `hosts` has a name for each rank, equal where they share memory."""

    def __init__(self, rank: int, hosts: Sequence[str], ordered: bool) -> None:
        self._rank = rank
        self._size = len(hosts)
        by_host: dict[str, list[int]] = {}
        for member, host in enumerate(hosts):
            by_host.setdefault(host, []).append(member)
        self._hosts = list(by_host.values())
        self._neighbours = by_host[hosts[rank]]
        self._layered = not ordered and 1 < len(self._hosts) < self._size
        self._ordered = ordered

    @property
    def _small(self) -> bool:
        return self._size <= tuning.DIRECT_RANKS

    @property
    def _folds_directly(self) -> bool:
        # Only the direct reduction adds in rank order.
        return self._ordered or self._small

    def reduce(self, reduction: Reduction, x: Array, out: Array, root: int | None) -> Steps[None]:
        """Reduce into `out` on `root`, or with None on every rank. Elsewhere it is scratch."""
        if self._layered:
            return _in_chunks(reduction, x, out, self._size, self._by_host)
        if not self._folds_directly:
            flat = functools.partial(_all_reduce_in_place, self._rank, self._size)
            return _in_chunks(reduction, x, out, self._size, flat)
        bounds = bounds_of(even_counts(x.size, self._size), x.itemsize)
        audience = range(self._size) if root is None else [root]
        results = blocks_of(bytes_of(out), bounds)
        return direct.reduce(self._rank, reduction, bytes_of(x), bounds, results, audience)

    def reduce_scatter(
        self, reduction: Reduction, x: Array, out: Array, counts: Sequence[int]
    ) -> Steps[None]:
        """Reduce into `out` this rank's share of the elements, which `counts` gives."""
        rank = self._rank
        if self._folds_directly:
            bounds, results = bounds_of(counts, x.itemsize), [bytes_of(out)] * self._size
            yield from direct.reduce(rank, reduction, bytes_of(x), bounds, results, ())
            return
        work = x.reshape(-1).astype(reduction.partial.dtype)
        bounds = bounds_of(counts, work.itemsize)
        yield from circulant.reduce_scatter(rank, reduction.partial, bytes_of(work), bounds)
        start = bounds[rank] // work.itemsize
        reduction.finish(work[start : start + out.size], out.reshape(-1), self._size)

    def broadcast(self, data: memoryview, root: int) -> Steps[None]:
        """Copy the root's `data` into everyone's. It must be writable on the root too."""
        rank, size = self._rank, self._size
        # Each way's cost, in the time to send one segment.
        segments = -(-len(data) // tuning.SEGMENT_BYTES)
        by_chain = size - 2 + segments
        by_tree = segments * len(doublings(size))
        by_slices = 2 * segments + len(doublings(size))
        if by_chain <= min(by_tree, by_slices):
            yield from trees.broadcast(trees.chain(rank, size, root), data)
        elif by_tree <= by_slices:
            yield from trees.broadcast(trees.binomial(rank, size, root), data)
        else:
            bounds = bounds_of(even_counts(len(data), size))
            blocks = dict(enumerate(blocks_of(data, bounds)))
            yield from trees.scatter(rank, trees.binomial(rank, size, root), blocks)
            yield from circulant.all_gather(rank, data, bounds)

    def all_gather(self, data: memoryview, sizes: Sequence[int]) -> Steps[None]:
        """Fill in every block of `data`, given this rank's own."""
        if not self._small:
            return circulant.all_gather(self._rank, data, bounds_of(sizes))
        blocks = blocks_of(data, bounds_of(sizes))
        return direct.swap(self._rank, [blocks[self._rank]] * self._size, blocks)

    def gather(self, data: memoryview, sizes: Sequence[int], root: int) -> Steps[None]:
        """On the root, `data` has room for every block. Elsewhere it is this rank's block."""
        return trees.gather(self._rank, *self._rooted(data, sizes, root))

    def scatter(self, data: memoryview, sizes: Sequence[int], root: int) -> Steps[None]:
        """On the root, `data` has every block. Elsewhere it has room for this rank's."""
        return trees.scatter(self._rank, *self._rooted(data, sizes, root))

    def all_to_all(
        self,
        outgoing: Sequence[Buffer],
        incoming: Sequence[memoryview],
        block_bytes: Callable[[int, int], int],
        largest: int,
    ) -> Steps[None]:
        """Swap blocks. `block_bytes` gives the size of any, and `largest` that of the largest."""
        if not self._small and largest <= tuning.FORWARDED_BLOCK_BYTES:
            return circulant.all_to_all(self._rank, outgoing, incoming, block_bytes)
        incoming[self._rank][:] = outgoing[self._rank]
        return direct.swap(self._rank, outgoing, incoming)

    def _rooted(
        self, data: memoryview, sizes: Sequence[int], root: int
    ) -> tuple[trees.Tree, dict[int, memoryview]]:
        tree = (trees.star if self._small else trees.binomial)(self._rank, self._size, root)
        if self._rank == root:
            return tree, dict(enumerate(blocks_of(data, bounds_of(sizes))))
        forwarded = {r: bytes_of(np.empty(sizes[r], np.uint8)) for r in tree.descendants}
        return tree, {self._rank: data, **forwarded}

    def _by_host(self, reduction: Reduction, work: Array) -> Steps[None]:
        """Reduce within each host, then across hosts, then share within each host.

        The network carries each host's sum once. The first few ranks of each host, as many as
        the smallest host has, each take one slice of it across.
        """
        local, carriers = self._neighbours, min(map(len, self._hosts))
        place, data = local.index(self._rank), bytes_of(work)
        counts = even_counts(work.size, carriers) + [0] * (len(local) - carriers)
        bounds = bounds_of(counts, work.itemsize)
        yield from among(local, circulant.reduce_scatter(place, reduction, data, bounds))
        if place < carriers:
            across = [ranks[place] for ranks in self._hosts]
            mine = np.frombuffer(data[bounds[place] : bounds[place + 1]], work.dtype)
            steps = _all_reduce_in_place(across.index(self._rank), len(across), reduction, mine)
            yield from among(across, steps)
        yield from among(local, circulant.all_gather(place, data, bounds))


def _all_reduce_in_place(rank: int, size: int, reduction: Reduction, work: Array) -> Steps[None]:
    data, bounds = bytes_of(work), bounds_of(even_counts(work.size, size), work.itemsize)
    if size <= tuning.DIRECT_RANKS:
        yield from direct.reduce(
            rank, reduction, data, bounds, blocks_of(data, bounds), range(size)
        )
    else:
        yield from circulant.reduce_scatter(rank, reduction, data, bounds)
        yield from circulant.all_gather(rank, data, bounds)


def _in_chunks(
    reduction: Reduction,
    x: Array,
    out: Array,
    size: int,
    all_reduce: Callable[[Reduction, Array], Steps[None]],
) -> Steps[None]:
    """Run an algorithm that passes partial results on, and so needs them in a wide dtype."""
    partial, sources, targets = reduction.partial, x.reshape(-1), out.reshape(-1)
    chunk = max(tuning.CHUNK_BYTES // partial.dtype.itemsize, 1)
    for start in range(0, x.size, chunk):
        source, target = sources[start : start + chunk], targets[start : start + chunk]
        work = target if partial.dtype == target.dtype else np.empty(len(target), partial.dtype)
        if x is not out or work is not target:
            work[:] = source
        yield from all_reduce(partial, work)
        reduction.finish(work, target, size)
