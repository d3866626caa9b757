"""Makes the plan for each kind of call, and compiles its schedules once."""

import functools

from ringleader.collective.algorithms.choice import Algorithms, Variant
from ringleader.collective.engine.plan import (
    EXCLUSIVE,
    NO_DATA,
    PREFIX,
    REDUCES,
    SPLITS,
    STACKS,
    CompiledVariant,
    Plan,
)
from ringleader.collective.engine.reduction import reduction_for
from ringleader.collective.engine.schedule import compile_schedule
from ringleader.collective.operations import kinds, signatures
from ringleader.collective.operations.kinds import Kind
from ringleader.core.dtypes import DType

# Neither depends on a length or a shape, so only a great many dtypes and roots could fill it.
_CACHED = 1024


class Planner:
    """One rank's plans."""

    def __init__(self, rank: int, size: int, algorithms: Algorithms) -> None:
        self.rank, self.size = rank, size
        self._algorithms = algorithms
        self.plan = functools.lru_cache(_CACHED)(self._plan)
        self._choices = functools.lru_cache(_CACHED)(self._compile)

    def _plan(self, kind: Kind, dtype: DType | None, op: str | None, root: int) -> Plan:
        reduction = reduction_for(op, dtype) if kind.flags & REDUCES and dtype is not None else None
        itemsize = reduction.wide.itemsize if reduction else 1
        wide = bool(reduction and reduction.wide != dtype)
        return Plan(
            signatures.sign(kind, op, root),
            kind.flags,
            dtype,
            root=root,
            reduction=reduction,
            inline_bytes=self._algorithms.inline_bytes(bool(kind.flags & SPLITS)),
            choices=self._choices(kind.flags & ~STACKS, root, itemsize, wide),
            shares=self._algorithms.shares(
                kind.flags & (REDUCES | PREFIX) == REDUCES, bool(kind.flags & SPLITS)
            ),
        )

    def _compile(self, flags: int, root: int, itemsize: int, wide: bool) -> list[CompiledVariant]:
        return [
            CompiledVariant(
                option.max_block_bytes,
                compile_schedule(option.schedule, itemsize),
                compile_schedule(option.in_place, itemsize) if option.in_place else None,
            )
            for option in ([] if flags & NO_DATA else self._options(flags, root, wide))
        ]

    def _options(self, flags: int, root: int, wide: bool) -> list[Variant]:
        algorithms = self._algorithms
        match flags:
            case kinds.ALL_REDUCE.flags:
                return algorithms.all_reduce(wide)
            case kinds.REDUCE.flags:
                return algorithms.reduce(root, wide)
            case kinds.REDUCE_SCATTER.flags:
                return algorithms.reduce_scatter(wide)
            case kinds.BROADCAST.flags:
                return algorithms.broadcast(root)
            case kinds.SCATTER.flags:
                return algorithms.scatter(root)
            case kinds.ALL_GATHER.flags:
                return algorithms.all_gather()
            case kinds.GATHER.flags:
                return algorithms.gather(root)
            case kinds.ALL_TO_ALL.flags:
                return algorithms.all_to_all()
        return algorithms.scan(bool(flags & EXCLUSIVE), wide)
