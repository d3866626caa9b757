"""The collectives that do arithmetic."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ringleader.collective import arrays
from ringleader.collective.algorithms import tuning
from ringleader.collective.arrays import Operands
from ringleader.collective.communicator import Communicator
from ringleader.collective.operations.arguments import rank_in, row_counts
from ringleader.collective.reduction import Reduction, check_op, reduction_for
from ringleader.collective.signature import layout, sign
from ringleader.core.dtypes import Array, DType, bytes_of
from ringleader.core.errors import InvalidArgumentError


def all_reduce(member: Communicator, x: Any, op: str, out: Any = None) -> Any:
    """Reduce every rank's `x`, and give every rank the same bits."""
    if isinstance(x, Mapping):
        return _all_reduce_fused(member, x, op, out)
    operands = Operands(x, out)
    source = operands.source
    reduction = reduction_for(op, source.dtype)
    signature = sign("all_reduce", layout(source), op=op)
    _reduce(member, signature, reduction, source, operands.target)
    member.remember(signature, reduction, source)
    return operands.result()


def reduce(member: Communicator, x: Any, op: str, root: Any, out: Any = None) -> Array | None:
    """Reduce every rank's `x`, and give the result to the root."""
    operands, root = Operands(x, out), rank_in(member.size, root, "root")
    source = operands.source
    signature = sign("reduce", layout(source), op=op, root=root)
    _reduce(member, signature, reduction_for(op, source.dtype), source, operands.target, root)
    return operands.result() if member.rank == root else None


def reduce_scatter(
    member: Communicator, x: Any, op: str, counts: Any = None, into: Array | None = None
) -> Array:
    """Reduce every rank's `x`, and give each rank some of the result's rows."""
    source = arrays.read(x)
    reduction, rows = reduction_for(op, source.dtype), row_counts(source.shape, member.size, counts)
    uneven = {} if rows == row_counts(source.shape, member.size) else {"counts": rows}
    signature = sign("reduce_scatter", layout(source), op=op, **uneven)
    target = arrays.room((rows[member.rank], *source.shape[1:]), source.dtype, into, source)
    row = math.prod(source.shape[1:])
    if _rides_in_opening(member, source):
        start = sum(rows[: member.rank]) * row * source.itemsize
        payloads = member.open(signature, bytes_of(source))
        mine = [memoryview(payload)[start : start + target.nbytes] for payload in payloads]
        _fold(reduction, target, mine)
    else:
        member.open(signature)
        member.run(member.choose.reduce_scatter(reduction, source, target, [n * row for n in rows]))
    return arrays.like(x, target)


def _all_reduce_fused(member: Communicator, x: Mapping[Any, Any], op: str, out: Any) -> Any:
    """Pack the arrays of each dtype into one. The keys' order need not agree between ranks."""
    check_op(op)
    outs = dict.fromkeys(x) if out is None else out
    if out is not None and not (
        isinstance(out, Mapping) and out.keys() == x.keys() and all(out[k] is not None for k in x)
    ):
        raise InvalidArgumentError("out must be a dict with an array for each key")
    operands = {key: Operands(x[key], outs[key]) for key in sorted(x, key=_spell_key)}
    layouts = (f"{_spell_key(key)}: {layout(each.source)}" for key, each in operands.items())
    signature = sign("all_reduce", f"{{{', '.join(layouts)}}}", op=op)

    # Copying a large array costs more than the exchange that fusing it would save.
    alone = [each for each in operands.values() if each.source.nbytes > tuning.SEGMENT_BYTES]
    small: dict[DType, list[Operands]] = {}
    for each in operands.values():
        if each.source.nbytes <= tuning.SEGMENT_BYTES:
            small.setdefault(each.source.dtype, []).append(each)
    buckets = {d: np.concatenate([each.source.reshape(-1) for each in small[d]]) for d in small}
    work = [(bucket, bucket) for bucket in buckets.values()]
    for index, each in enumerate(alone):
        # Tied weights are one array under two keys, and must not be summed twice.
        tied = any(np.may_share_memory(each.source, other.target) for other in alone[:index])
        work.append((each.source.copy() if tied else each.source, each.target))
    reductions = [reduction_for(op, source.dtype) for source, _ in work]

    if not work:
        member.open(signature)
    for reduction, (source, target) in zip(reductions, work, strict=True):
        _reduce(member, signature, reduction, source, target)
    for dtype, bucket in buckets.items():
        start = 0
        for each in small[dtype]:
            each.target.reshape(-1)[:] = bucket[start : start + each.target.size]
            start += each.target.size
    results = {key: operands[key].result() for key in x}
    return out if all(outs[key] is results[key] for key in x) and out is not None else results


def _spell_key(key: object) -> str:
    return repr(key.item() if isinstance(key, np.generic) else key)


def _reduce(
    member: Communicator,
    signature: bytes,
    reduction: Reduction,
    source: Array,
    target: Array,
    root: int | None = None,
) -> None:
    if member.arena is not None and reduction.kernel is not None:
        member.reduce_in_arena(signature, reduction.kernel, source, target)
    elif _rides_in_opening(member, source):
        _fold(reduction, target, member.open(signature, bytes_of(source)))
    else:
        member.open(signature)
        member.run(member.choose.reduce(reduction, source, target, root))


def _rides_in_opening(member: Communicator, source: Array) -> bool:
    return source.nbytes * (member.size - 1) <= tuning.INLINE_BYTES


def _fold(reduction: Reduction, target: Array, terms: list[Any]) -> None:
    if len(terms) == 1:
        bytes_of(target)[:] = terms[0]
    else:
        reduction.fold(bytes_of(target), terms, len(terms))
