"""A client's collectives, as ops.

The client sees one op with an input and an output on each of `devices`, and `options` such as the
reduction. It sends one op to each task that takes part. There, `groups` holds the group's id and
each rank's task, and the inputs and outputs are those of the task's own ranks.

An op with several inputs or outputs on each device lists them device by device, and then again. It
has a `size`, the number of ranks.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ringleader.collective.engine.plan import REDUCES
from ringleader.collective.engine.reduction import reduction_for
from ringleader.collective.operations import kinds
from ringleader.collective.operations.arguments import row_counts
from ringleader.collective.operations.kinds import Kind
from ringleader.core import cuda
from ringleader.core.dtypes import Array, accumulator
from ringleader.core.errors import (
    MismatchError,
    ResourceExhaustedError,
    RingleaderError,
)
from ringleader.core.graphs.ops import LOCAL_COLLECTIVE
from ringleader.core.ops import Dims, OpDef, Spec, define, find_op, manipulation, rules
from ringleader.core.ops.calculus import conj, lengths, reshaped_like, zeros_like
from ringleader.core.ops.table import Gradient
from ringleader.runtime.contacts import Contacts
from ringleader.runtime.groups import GroupRef
from ringleader.runtime.kernel_context import KernelContext

DEFAULT_COLLECTIVE_TIMEOUT = 300.0


def _collective(
    kind: Kind, rule: Callable[..., list[Spec]], gradient: Gradient | None = None, **flags: Any
) -> OpDef:
    def kernel(
        context: KernelContext,
        *inputs: Array,
        groups: Any,
        options: tuple[Any, ...],
        timeout: float | None,
        contacts: Contacts = (),
        dynamic: bool = False,
    ) -> list[Array]:
        if timeout is None:
            timeout = context.operation_timeout or DEFAULT_COLLECTIVE_TIMEOUT
        group_ref = GroupRef(groups[0][0], groups[0][1], contacts)
        if dynamic:
            # The inputs' sizes depend on data, so the ranks first tell each other theirs.
            told = [{"x": np.array([x.nbytes])} for x in inputs]
            sizes = context.groups.perform(group_ref, kinds.ALL_GATHER, told, timeout)[0].tolist()
            try:
                size = _result_size(kind, sizes, options) * len(inputs)
                context.store.budget(cuda.gpu_of(inputs[0])).check_room(size)
            except ResourceExhaustedError as error:
                context.groups.withdraw(group_ref, error)
                raise
        shared = {"op" if kind.flags & REDUCES else "root": options[0]} if options else {}
        own = [*inputs, *[None] * (group_ref.tasks.count(context.task) - len(inputs))]
        return context.groups.perform(group_ref, kind, [{"x": x, **shared} for x in own], timeout)

    return define(
        kind.name,
        kernel,
        lambda *specs, options, **_: rule(specs, *options),
        joint_gradient=gradient,
        many_outputs=True,
        takes_strings=True,
        stateful=True,
        takes_context=True,
        collective=True,
        forgets_output=True,
        on_skip=withdraw,
        **flags,
    )


def _result_size(kind: Kind, sizes: list[int], options: tuple[Any, ...]) -> int:
    if kind is kinds.BROADCAST:
        return int(sizes[options[0]])
    total = sizes[0] if kind.flags & REDUCES else sum(sizes)
    return total // len(sizes) if kind in (kinds.ALL_TO_ALL, kinds.REDUCE_SCATTER) else total


def withdraw(context: KernelContext, error: RingleaderError, **attributes: Any) -> None:
    """Tell the other ranks in each of an op's groups that this task will not make the call."""
    for group, tasks in attributes["groups"]:
        if context.task in tasks:
            context.groups.withdraw(GroupRef(group, tasks, attributes.get("contacts", ())), error)


def _all_reduce_rule(specs: Sequence[Spec], op: str) -> list[Spec]:
    shape = rules.agree(*(spec.shape for spec in specs))
    if shape is None or len({spec.dtype for spec in specs}) > 1:
        raise MismatchError("the tensors must have one dtype and one shape")
    reduction_for(op, specs[0].dtype)
    return [Spec(specs[0].dtype, shape)] * len(specs)


def _shares(shape: Dims, size: int) -> list[Any]:
    return [None] * size if shape[:1] == (None,) else list(row_counts(shape, size))


def _reduce_scatter_rule(specs: Sequence[Spec], op: str) -> list[Spec]:
    dtype, shape = _all_reduce_rule(specs, op)[0]
    return [Spec(dtype, (rows, *shape[1:])) for rows in _shares(shape, len(specs))]


def _all_gather_rule(specs: Sequence[Spec]) -> list[Spec]:
    return [_with_rows(specs, [spec.shape[0] if spec.shape else 1 for spec in specs])] * len(specs)


def _all_to_all_rule(specs: Sequence[Spec]) -> list[Spec]:
    sent = [_shares(spec.shape, len(specs)) for spec in specs]
    return [_with_rows(specs, rows) for rows in zip(*sent, strict=True)]


def _with_rows(specs: Sequence[Spec], rows: Sequence[Any]) -> Spec:
    row = rules.agree(*(spec.shape[1:] for spec in specs))
    if row is None or len({spec.dtype for spec in specs}) > 1:
        raise MismatchError("the tensors must have one dtype, and one shape after axis 0")
    return Spec(specs[0].dtype, (rules.total(rows), *row))


def _share_out(xp: Any, totals: Any, inputs: Any, op: str, call: dict[str, Any]) -> list[Any]:
    """Return each input's gradient, given that of the reduced tensor on each device."""
    if op in ("sum", "mean"):
        return [total / len(inputs) if op == "mean" else total for total in totals]
    if op == "prod":
        # Dividing the product by a rank's own factor would fail at zero.
        stacks = xp.apply(all_gather, *(x[None] for x in inputs), **call, options=())
        others = (xp.concat([stack[:i], stack[i + 1 :]]) for i, stack in enumerate(stacks))
        return [g * conj(xp, xp.prod(z, axis=0)) for g, z in zip(totals, others, strict=True)]
    extremes = xp.apply(all_reduce, *inputs, **call, options=(op,))
    chosen = [
        xp.astype(x == y, accumulator(x.dtype)) for x, y in zip(inputs, extremes, strict=True)
    ]
    ties = xp.apply(all_reduce, *chosen, **call, options=("sum",))
    return [g * own / count for g, own, count in zip(totals, chosen, ties, strict=True)]


def _all_reduce_gradient(xp: Any, g: Any, y: Any, *inputs: Any, options: Any, **call: Any) -> Any:
    totals = xp.apply(all_reduce, *g, **call, options=("sum",))
    return _share_out(xp, totals, inputs, options[0], call)


def _reduce_scatter_gradient(
    xp: Any, g: Any, y: Any, *inputs: Any, options: Any, **call: Any
) -> Any:
    totals = xp.apply(all_gather, *g, **call, options=())
    return _share_out(xp, totals, inputs, options[0], call)


def _all_gather_gradient(xp: Any, g: Any, y: Any, *inputs: Any, options: Any, **call: Any) -> Any:
    rows = [x.shape[0] if x.ndim else 1 for x in inputs]
    if None not in rows and rows == row_counts((sum(rows),), len(rows)):
        parts = xp.apply(reduce_scatter, *g, **call, options=("sum",))
    else:
        totals = xp.apply(all_reduce, *g, **call, options=("sum",))
        # Zeros give `split_like` the length of every part, without moving the parts' data.
        likes = [zeros_like(xp, x) for x in inputs]
        likes = [xp.reshape(z, (-1,)) if not z.ndim else z for z in likes]
        parts = [
            xp.apply(manipulation.split_like, total, *likes, axis=0)[rank]
            for rank, total in enumerate(totals)
        ]
    return [reshaped_like(xp, part, x) for part, x in zip(parts, inputs, strict=True)]


def _all_to_all_gradient(xp: Any, g: Any, y: Any, *inputs: Any, **call: Any) -> Any:
    sent = [row_counts(lengths(x, 0), len(inputs)) for x in inputs]
    if len(set(itertools.chain(*sent))) == 1:
        return xp.apply(all_to_all, *g, **call)
    received = [
        xp.apply(manipulation.split, each, lengths=rows, axis=0)
        for each, rows in zip(g, zip(*sent, strict=True), strict=True)
    ]
    return [
        xp.apply(manipulation.concat, *parts, axis=0, device=device)
        for parts, device in zip(zip(*received, strict=True), call["devices"], strict=True)
    ]


def _broadcast_gradient(xp: Any, g: Any, y: Any, *inputs: Any, options: Any, **call: Any) -> Any:
    totals = xp.apply(all_reduce, *g, **call, options=("sum",))
    return [total if rank == options[0] else None for rank, total in enumerate(totals)]


def _in_one_process(*inputs: Array, collective: str, options: tuple[Any, ...]) -> list[Array]:
    """Run a collective whose ranks are all in the client."""
    if kernel := find_op(collective).in_one_process:
        return list(kernel(*inputs, options=options))
    inputs = tuple(map(cuda.to_host, inputs))
    if collective == all_gather.name:
        return [np.concatenate([np.atleast_1d(x) for x in inputs])] * len(inputs)
    if len(inputs) == 1:
        return [inputs[0]]
    if collective == broadcast.name:
        return [inputs[options[0]]] * len(inputs)
    if collective == all_to_all.name:
        sent = [np.array_split(x, len(inputs)) for x in inputs]
        return [np.concatenate(parts) for parts in zip(*sent, strict=True)]
    result = np.empty(inputs[0].shape, inputs[0].dtype)
    sources = [x.reshape(-1) for x in inputs]
    reduction_for(options[0], result.dtype).fold(result.reshape(-1), sources, len(inputs))
    if collective == reduce_scatter.name:
        return [part.copy() for part in np.array_split(result, len(inputs))]
    return [result] * len(inputs)


all_reduce = _collective(kinds.ALL_REDUCE, _all_reduce_rule, _all_reduce_gradient)
reduce_scatter = _collective(kinds.REDUCE_SCATTER, _reduce_scatter_rule, _reduce_scatter_gradient)
all_gather = _collective(kinds.ALL_GATHER, _all_gather_rule, _all_gather_gradient, linear=True)
all_to_all = _collective(kinds.ALL_TO_ALL, _all_to_all_rule, _all_to_all_gradient, linear=True)
broadcast = _collective(
    kinds.BROADCAST,
    lambda specs, root: [specs[root]] * len(specs),
    _broadcast_gradient,
    linear=True,
)
barrier = _collective(kinds.BARRIER, lambda specs: [])
in_one_process = define(
    LOCAL_COLLECTIVE,
    _in_one_process,
    lambda *specs, collective, options: find_op(collective).rule(*specs, options=options),
    many_outputs=True,
    takes_strings=True,
    stays_on_gpu=True,
)
