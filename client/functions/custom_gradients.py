"""custom_gradient: a user's function in place of the gradients of some ops."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ringleader.client.dispatch.recording import function_op, other_origins
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.trace import Trace
from ringleader.client.dispatch.values import Value
from ringleader.client.functions import packing, tracing
from ringleader.client.gradients.tape import stop_gradient
from ringleader.client.tensors import nests
from ringleader.client.tensors.tensor import Tensor, apply, asarray, tensor_of
from ringleader.core.errors import InternalError, InvalidTypeError
from ringleader.core.graphs import ops
from ringleader.core.ops import OpDef, calculus
from ringleader.core.ops.table import Gradient


def custom_gradient(f: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorate a function that returns its result and a function for its gradient.

    That gets the gradient of each tensor in the result, and returns one, or None, for each tensor
    among the positional arguments.
    """
    name = getattr(f, "__name__", "a custom gradient")

    @functools.wraps(f)
    def wrapper(*args: Any, **options: Any) -> Any:
        args = nests.map_leaves(lambda x: tensor_of(x) if isinstance(x, Tensor) else x, args)
        inputs = [x._value for x in nests.flatten_by_key(args) if isinstance(x, Tensor)]
        if any(isinstance(x, Tensor) for x in nests.flatten(options)):
            raise InvalidTypeError(f"{name} has a custom gradient, so give it tensors by position")
        with scope.changed(custom_inputs=(*scope.custom_inputs, *inputs)):
            returned = f(*args, **options)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise InvalidTypeError(f"{name} must return its result and its gradient's function")
        results = [tensor_of(y)._value for y in nests.flatten(returned[0])]
        return nests.fill(returned[0], map(Tensor, attach(name, returned[1], inputs, results)))

    return wrapper


def attach(
    name: str, backward: Callable[..., Any], inputs: Sequence[Value], results: Sequence[Value]
) -> list[Value]:
    """Return `results` as new values, whose gradients reach `inputs` only through `backward`."""

    def gradients(g: Sequence[Tensor]) -> list[Any]:
        given = nests.flatten_by_key(backward(*g))
        if len(given) != len(inputs):
            raise InternalError(f"{name} has {len(inputs)} inputs, but {len(given)} gradients")
        return given

    with scope.changed(tapes=()):
        if scope.trace:
            outputs = _add_node(scope.trace, name, gradients, inputs, results)
        else:
            outputs = [stop_gradient(Tensor(value))._value for value in results]
    for tape in scope.tapes:
        parents = [tape.tracked.get(value) for value in inputs]
        op = function_op(name, gradients)
        # Whatever else the function used has no gradient, and asking for one must not give None.
        if outside := other_origins([tape.tracked.get(y) for y in results], set(parents)):
            position = next(i for i, y in enumerate(results) if y in tape.tracked)
            marker = stop_gradient(Tensor(results[position]))._value
            reason = f"what {name} uses besides its positional arguments"
            tape.link(OpDef(reason, list, list, linear=True), [], outside, {}, [marker], None)
            parents.append(tape.tracked.get(marker))
            op = function_op(name, lambda g, at=position: [*gradients(g), g[at]])
        tape.link(op, [], parents, {}, outputs, scope.device)
    return outputs


def _add_node(
    trace: Trace, name: str, gradients: Gradient, inputs: Sequence[Value], results: Sequence[Value]
) -> list[Value]:
    """Put the gradient in the graph, for a tape that watches a later call."""
    results = [
        trace.own(value) if value.device else stop_gradient(Tensor(value))._value
        for value in results
    ]
    leaves = [leaf for value in results for leaf in value.leaves()]
    arguments = [trace.own(value).leaves() for value in inputs]
    attributes: dict[str, Any] = {"name": name, "results": len(leaves)}
    captured: list[Value] = []

    def of_leaves(*g: Value) -> list[Tensor | None]:
        given = gradients([packing.whole_gradient(each, each.leaves()) for each in g])
        return [
            leaf for x, each in zip(inputs, given, strict=True) for leaf in _shared_out(x, each)
        ]

    try:
        traced = tracing.trace(name, of_leaves, results)
    except Exception as error:
        # Raised only if the gradient is ever needed.
        attributes["problem"] = f"it could not be traced: {error}"
        given = [False] * sum(map(len, arguments))
    else:
        attributes["graphs"], given = (traced.graph,), [g is not None for g in traced.result]
        captured = [leaf for value in traced.captures for leaf in trace.own(value).leaves()]
    attributes["given"] = tuple(given)
    operands = [*leaves, *itertools.chain(*arguments), *captured]
    specs, devices = [leaf.spec for leaf in leaves], [leaf.device for leaf in leaves]
    outputs = iter(trace.add_node(ops.custom_gradient, operands, attributes, specs, devices))
    return [value.with_leaves(outputs) for value in results]


def _shared_out(x: Value, gradient: Any) -> list[Tensor | None]:
    """Return the gradients of an argument's leaves."""
    if gradient is None:
        return [None] * len(x.leaves())
    g = asarray(gradient)
    if x.is_sharded and x.spec.known and g.shape != x.spec.shape:
        g = apply(calculus.sum_to, g, shape=x.spec.shape)
    return packing.leaf_gradients(x)(g)
