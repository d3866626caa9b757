"""The collectives: each checks its arguments, opens the call, and picks an algorithm.

An error before the opening is shared with the other ranks, and the group stays usable. So check
and allocate first.
"""

from typing import Any

from ringleader.collective.algorithms import slices
from ringleader.collective.arrays import Operands
from ringleader.collective.communicator import Communicator
from ringleader.collective.reduction import reduction_for
from ringleader.collective.signature import layout, sign
from ringleader.core.dtypes import Array, bytes_of

# While a rank receives no more than this, arrays ride in the opening and there is no second step.
INLINE_BYTES = 128 << 10


def barrier(member: Communicator) -> None:
    """Return once every rank has arrived."""
    member.open(b"barrier()")


def all_reduce(member: Communicator, x: Any, op: str, out: Any = None) -> Array:
    """Reduce every rank's `x`, and give every rank the same bits."""
    operands = Operands(x, out)
    source, target = operands.source, operands.target
    reduction = reduction_for(op, source.dtype)
    signature = sign("all_reduce", layout(source), op=op)
    if member.size == 1:
        member.open(signature)
        target[...] = source
    elif member.arena is not None and reduction.kernel is not None:
        member.reduce_in_arena(signature, reduction.kernel, op, source, target)
    elif source.nbytes * (member.size - 1) <= INLINE_BYTES:
        reduction.fold(target, member.open(signature, bytes_of(source)), member.size)
    else:
        member.open(signature)
        member.run(slices.all_reduce(member.rank, member.size, reduction, source, target))
    return operands.result()


def decline(member: Communicator, error: Exception) -> None:
    """Take a call's number only to tell the other ranks why this one cannot make it."""
    raise error
