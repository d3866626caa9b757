"""An all-reduce within each host, then across hosts, and then within each host again.

The network carries each host's sum once. The first few ranks of each host, as many as the smallest
host has, each all-reduce one share of it across hosts. With one rank on each host, only that middle
part is left.
"""

from collections.abc import Sequence

from ringleader.collective.algorithms import circulant, direct, tuning
from ringleader.collective.engine.schedule import (
    INPUT,
    OUTPUT,
    Loop,
    Reduce,
    Schedule,
    Wait,
    among,
)


def all_reduce(rank: int, hosts: Sequence[Sequence[int]], wide: bool, has_output: bool) -> Schedule:
    """`hosts` lists each host's ranks. A rank without an output still passes results on."""
    yield Loop(tuning.WORKING_SPACE_BYTES, _one_chunk(rank, hosts, wide, has_output))


def _one_chunk(rank: int, hosts: Sequence[Sequence[int]], wide: bool, has_output: bool) -> Schedule:
    local = next(ranks for ranks in hosts if rank in ranks)
    place, shares, size = local.index(rank), min(map(len, hosts)), sum(map(len, hosts))
    chunk = INPUT.segment()
    result = OUTPUT.segment() if has_output else chunk.scratch("result")
    work = chunk.scratch("work", wide=True) if wide else result
    terms, sums, results = (
        [whole.share(i, shares) for i in range(len(local))] for whole in (chunk, work, result)
    )
    if has_neighbours := size > len(hosts):
        yield from among(local, circulant.reduce_scatter(place, terms, sums))

    if place < shares:
        across = [ranks[place] for ranks in hosts]
        host, count = across.index(rank), len(across)
        parts = (sums if has_neighbours else terms)[place].shares(count)
        totals, finished = sums[place].shares(count), results[place].shares(count)
        if count <= tuning.DIRECT_RANKS:
            yield from among(across, direct.reduce_scatter(host, parts, totals[host]))
        else:
            yield from among(across, circulant.reduce_scatter(host, parts, totals))
        yield Reduce(finished[host], [totals[host]], size)
        family = direct if count <= tuning.DIRECT_RANKS else circulant
        yield from among(across, family.all_gather(host, finished))

    yield from among(local, circulant.all_gather(place, results))
    yield Wait(sends=True)
