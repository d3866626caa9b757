"""The ops that exist only in graphs.

A branch's first `deciders` inputs hold its index, one for each component of a parallel tensor. The
other inputs of a branch or a loop are its operands, and each inner graph takes a prefix of them.
A kernel gets the `CallFrame`, and each graph compiled, so that `graph(frame, operands)` runs it.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ringleader.core import cuda
from ringleader.core.dtypes import Array, accumulator, is_inexact
from ringleader.core.errors import InvalidArgumentError, OutOfRangeError
from ringleader.core.ops import Dims, OpDef, Spec, define, rules
from ringleader.core.ops.variables import Cell
from ringleader.core.text import listing


def declared(*inputs: Any, **attributes: Any) -> NoReturn:
    """The rule of an op whose node states its own outputs."""
    raise InvalidArgumentError("it can only be a node of a graph")


def decide(deciders: Sequence[Array]) -> int:
    """Return the one number that every decider holds."""
    choices = {int(cuda.to_host(decider).item()) for decider in deciders}
    if len(choices) > 1:
        raise InvalidArgumentError(
            f"the components would go different ways, {listing(sorted(choices))}, which they may "
            "only if each has a task to itself and they exchange nothing"
        )
    return choices.pop()


def choose(index: int, branches: Sequence[Any]) -> Any:
    """Return the branch with this index."""
    if not 0 <= index < len(branches):
        raise OutOfRangeError(f"there is no branch {index} among {len(branches)}")
    return branches[index]


def _case(frame: Any, *inputs: Array, graphs: Any, deciders: int) -> Any:
    return choose(decide(inputs[:deciders]), graphs)(frame, inputs[deciders:])


def _while(frame: Any, *operands: Array, graphs: Any, states: Any = None) -> list[Array]:
    condition, body, state = graphs[0], graphs[1], list(operands)
    while decide(condition(frame, state)):
        frame.check()
        if states is not None:
            states.append(state.copy())
        state[: body.output_count] = body(frame, state)
    return state[: body.output_count]


def _while_gradient(frame: Any, *inputs: Array, graphs: Any) -> list[Array]:
    """Run the loop again, keeping each state, and then pull the gradients back through each."""
    body, pull_back, states = graphs[1], graphs[2], list[list[Array]]()
    operands, carried = inputs[: body.input_count], list(inputs[body.input_count :])
    _while(frame, *operands, graphs=graphs, states=states)
    fixed = operands[body.output_count :]
    floats = [x for x in fixed if not isinstance(x, Cell) and is_inexact(x.dtype)]
    sums = [np.zeros(x.shape, accumulator(x.dtype)) for x in floats]
    while states:
        frame.check()
        gradients = pull_back(frame, [*states.pop(), *carried])
        carried, rest = gradients[: len(carried)], gradients[len(carried) :]
        for total, gradient in zip(sums, rest, strict=True):
            total += cuda.to_host(gradient)
    return [*carried, *(total.astype(x.dtype) for total, x in zip(sums, floats, strict=True))]


def _unbucket(bucket: Array, *, shapes: tuple[Dims, ...]) -> list[Array]:
    parts, end = [], 0
    for shape in shapes:
        start, end = end, end + math.prod(shape)
        parts.append(bucket[start:end].reshape(shape).copy())
    return parts


def _unbucket_rule(bucket: Spec, *, shapes: tuple[Dims, ...]) -> list[Spec]:
    if bucket.shape != (sum(map(math.prod, shapes)),):
        raise InvalidArgumentError(f"{bucket} does not hold shapes {listing(shapes)}")
    return [rules.new_tensor(bucket.dtype, shape) for shape in shapes]


_control = functools.partial(
    define, rule=declared, many_outputs=True, stateful=True, takes_context=True
)

input = define("input", declared, declared)
constant = define(
    "constant", lambda *, value: value, lambda *, value: Spec(value.dtype, value.shape)
)
case = _control("case", _case)
while_loop = _control("while", _while)
while_gradient = _control("while_gradient", _while_gradient)
# Its inputs are the function's results, its arguments, and what the gradient's graph captures.
custom_gradient = define(
    "custom_gradient", lambda *inputs, results, **_: inputs[:results], declared, many_outputs=True
)
# Its inputs are the shards of a sharded op's results, and then those of its arguments.
whole_op = define("whole_op", custom_gradient.kernel, declared, many_outputs=True)
bucket: OpDef = define(
    "bucket",
    lambda *parts: np.concatenate(parts, axis=None),
    lambda *parts: Spec(parts[0].dtype, (sum(math.prod(part.shape) for part in parts),)),
    joint_gradient=lambda xp, g, y, *xs: xp.apply(unbucket, g, shapes=tuple(x.shape for x in xs)),
    linear=True,
)
unbucket: OpDef = define(
    "unbucket",
    _unbucket,
    _unbucket_rule,
    lambda xp, g, y, x, shapes: xp.apply(bucket, *g),
    linear=True,
    many_outputs=True,
)

# Partitioning adds these where a graph crosses tasks. `WorkerCallFrame` implements them.
send = _control("send", lambda frame, x, *, peer, tag: frame.send(x, peer, tag))
receive = _control("receive", lambda frame, *, peer, tag: frame.receive(peer, tag))
take_part = _control("take_part", lambda frame, *inputs, **call: frame.take_part(inputs, **call))

# A collective whose ranks are all in the client. The runtime defines it.
LOCAL_COLLECTIVE = "local_collective"
CONTROL = {case.name, while_loop.name, while_gradient.name}
# These only tell a tape how to differentiate their first inputs.
FOR_TAPES = {custom_gradient.name, whole_op.name}
EXCHANGES = {send.name, receive.name, take_part.name}
