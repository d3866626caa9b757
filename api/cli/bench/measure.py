"""Times one collective at one size, with sizes and bandwidths as nccl-tests defines them."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ringleader.collective.group import Group
from ringleader.core.dtypes import Array, DType

DTYPES = ["float32", "float64", "float16", "bfloat16", "int32", "int64"]
# Bus bandwidth is what each link must have carried, so it is comparable with the hardware's.
BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "all_reduce": lambda ranks: 2 * (ranks - 1) / ranks,
    "reduce_scatter": lambda ranks: (ranks - 1) / ranks,
    "all_gather": lambda ranks: (ranks - 1) / ranks,
    "all_to_all": lambda ranks: (ranks - 1) / ranks,
    "broadcast": lambda ranks: 1,
    "reduce": lambda ranks: 1,
}
_SPLIT = ("reduce_scatter", "all_gather", "all_to_all")
_SECONDS_PER_SIZE = 0.2
_PERIOD = 13


class Row(NamedTuple):
    """One size's results. Bandwidths are in 1e9 bytes a second."""

    bytes: int
    calls: int
    latency_us: float
    algorithm_gb_per_s: float
    bus_gb_per_s: float
    # Elements that differed from the right answer, over all ranks.
    wrong: int


def sizes(collective: str, dtype: DType, ranks: int, least: int, most: int) -> list[int]:
    """Return sizes four times apart. Each is the whole array's, and divides among the ranks."""
    unit = dtype.itemsize * (ranks if collective in _SPLIT else 1)
    wanted = [least * 4**k for k in range(32) if least * 4**k < most] + [most]
    return sorted({max(size // unit, 1) * unit for size in wanted})


def measure(world: Group, collective: str, dtype: DType, size: int) -> Row:
    """Time calls on every rank, and average over calls and ranks."""
    x, expected = _example(world, collective, dtype, size // dtype.itemsize)
    call = functools.partial(getattr(world, collective), x)
    if collective in ("all_reduce", "broadcast"):
        call = functools.partial(call, out=np.empty_like(x))

    def mean_seconds(calls: int) -> tuple[float, int]:
        if "out" in call.keywords:
            call.keywords["out"].fill(-1)
        world.barrier()
        began = time.perf_counter()
        for _ in range(calls):
            result = call()
        seconds = (time.perf_counter() - began) / calls
        world.barrier()
        wrong = 0 if result is None else np.count_nonzero(result != expected)
        return float(world.all_reduce(seconds, "mean")), int(world.all_reduce(wrong))

    (_, wrong_cold), (estimate, wrong_warm) = mean_seconds(1), mean_seconds(2)
    calls = min(max(int(_SECONDS_PER_SIZE / estimate), 5), 2000)
    seconds, wrong = mean_seconds(calls)
    bandwidth = size / seconds / 1e9
    bus = bandwidth * BUS_FACTORS[collective](world.size)
    return Row(size, calls, seconds * 1e6, bandwidth, bus, wrong_cold + wrong_warm + wrong)


def _example(world: Group, collective: str, dtype: DType, length: int) -> tuple[Array, Array]:
    """Return this rank's input and its right result. Sums are exact in float32, in any order."""
    ranks, share = range(world.size), length // world.size
    mine = world.rank * share

    def pattern(rank: int) -> Array:
        return (np.arange(_PERIOD) + rank) % _PERIOD

    def repeat(period: Array, count: int, start: int = 0) -> Array:
        return np.tile(np.roll(period, -start).astype(dtype), count // _PERIOD + 1)[:count]

    total = np.sum([pattern(rank) for rank in ranks], axis=0)
    x = repeat(pattern(world.rank), share if collective == "all_gather" else length)
    match collective:
        case "broadcast":
            return x, repeat(pattern(0), length)
        case "reduce_scatter":
            return x, repeat(total, share, mine)
        case "all_gather":
            return x, np.concatenate([repeat(pattern(rank), share) for rank in ranks])
        case "all_to_all":
            return x, np.concatenate([repeat(pattern(rank), share, mine) for rank in ranks])
    return x, repeat(total, length)
