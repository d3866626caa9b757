"""Makes a collective op of a kernel that is written as an MPI program: one function for all ranks.

The kernel gets `Ranks` and its own shard of each input, and returns its shard of each output. The
op has each input's shards in turn, and likewise its outputs. Its `options` are the outputs' shapes,
which the sharding rule states, and the kernel's keywords.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ringleader.collective.communicator import Communicator
from ringleader.collective.operations.kinds import Kind
from ringleader.core import cuda
from ringleader.core.dtypes import Array
from ringleader.core.errors import InternalError, translate
from ringleader.core.graphs import validation
from ringleader.core.ops import OpDef, Spec, define, rules
from ringleader.core.text import listing
from ringleader.runtime import placement
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.execution import computing
from ringleader.runtime.groups import GroupRef
from ringleader.runtime.kernel_context import KernelContext
from ringleader.runtime.memory import Budget
from ringleader.runtime.ops.collective_ops import withdraw
from ringleader.runtime.ops.sharded.ranks import Block, Counts, Ranks, run_in_threads


def spmd(kernel: Callable[..., Any], name: str = "", **flags: Any) -> OpDef:
    """Define the op "sharded.NAME". The kernel returns an array, or a list of several.

    It gets NumPy's arrays, unless it `stays_on_gpu`.
    """

    def run(
        ranks: Ranks, shards: Sequence[Array], options: Any, host: Budget | None = None
    ) -> list[Array]:
        outputs, keywords = options
        shards = shards if flags.get("stays_on_gpu") else placement.on_host(shards, host)
        with np.errstate(all="ignore"), computing():
            result = kernel(ranks, *shards, **dict(keywords))
        results = result if isinstance(result, list) else [result]
        arrays = [y if cuda.is_cupy(y) else np.asarray(y) for y in results]
        made = [Spec(y.dtype, y.shape) for y in arrays]
        stated = [_shard_spec(ranks.rank, *output) for output in outputs]
        if not validation.all_fit(made, stated):
            raise InternalError(f"it made ({listing(made)}), not ({listing(stated)})")
        return arrays

    def on_worker(
        context: KernelContext,
        *inputs: Array,
        groups: Any,
        options: Any,
        contacts: Contacts = (),
        **_: Any,
    ) -> list[Array]:
        group_ref = GroupRef(groups[0][0], groups[0][1], contacts)
        own = group_ref.tasks.count(context.task)
        # No timeout by default: a peer may compute for long, and one that dies breaks the group.
        timeout = context.operation_timeout or math.inf

        def run_rank(communicator: Communicator, index: int, timeout: float) -> list[Array]:
            try:
                with _ranks_of(communicator, timeout, context) as ranks:
                    return run(ranks, inputs[index::own], options, context.store.budget())
            except Exception as error:
                # The other ranks may be waiting in the kernel's next collective.
                communicator.mesh.fail(translate(error), between_calls=True)
                raise

        return _in_turn(context.groups.run(group_ref, run_rank, timeout))

    def in_one_process(*inputs: Array, options: Any) -> list[Array]:
        size = _size(options)
        return _in_turn(run_in_threads(size, lambda r: run(r, inputs[r.rank :: size], options)))

    return define(
        f"sharded.{name or kernel.__name__}",
        on_worker,
        _rule,
        many_outputs=True,
        takes_strings=True,
        stateful=True,
        takes_context=True,
        collective=True,
        on_skip=withdraw,
        in_one_process=in_one_process,
        **flags,
    )


def spmd_on_gpu(kernel: Callable[..., Any]) -> OpDef:
    """Like `spmd`, for a kernel that takes shards in any memory."""
    return spmd(kernel, stays_on_gpu=True)


def _size(options: Any) -> int:
    return len(options[0][0][-1])


def _shard_spec(rank: int, dtype: Any, shape: Any, axis: int | None, lengths: Any) -> Spec:
    return rules.new_tensor(
        dtype, shape if axis is None else rules.replaced(shape, axis, lengths[rank])
    )


def _rule(*inputs: Spec, options: Any, **_: Any) -> list[Spec]:
    return [_shard_spec(rank, *output) for output in options[0] for rank in range(_size(options))]


def _in_turn(outputs: Sequence[list[Array]]) -> list[Array]:
    return [*itertools.chain(*zip(*outputs, strict=True))]


@contextlib.contextmanager
def _ranks_of(
    communicator: Communicator, timeout: float, context: KernelContext
) -> Iterator[Ranks]:
    """Hold one of the worker's cores, except while waiting for a rank that may need it."""
    cores, limit = context.cores, timeout

    def collective(kind: Kind, x: Array | None, op: str | None, root: int, counts: Counts) -> Array:
        if cores:
            cores.release()
        try:
            result: Array = communicator.lane.call(kind, x, None, op, root, counts, limit, False)
            return result
        finally:
            if cores:
                cores.acquire()

    @contextlib.contextmanager
    def critical_section(lock: Block) -> Iterator[None]:
        nonlocal limit
        with context.groups.deferring_aborts(communicator), contextlib.ExitStack() as held:
            if cores:
                cores.release()  # Whoever has the lock may need it.
            held.enter_context(lock)
            if cores:
                cores.acquire()
            limit = math.inf
            yield
            limit = timeout

    with cores or contextlib.nullcontext():
        rank, size = communicator.rank, communicator.size
        yield Ranks(rank, size, collective, context.files, critical_section)
