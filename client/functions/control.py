"""cond, case and while_loop: branches and loops that run where their tensors are."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ringleader.client.devices.sharded.value import ShardedValue
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.trace import TracedValue
from ringleader.client.dispatch.values import Value
from ringleader.client.functions import packing, sharded_values
from ringleader.client.functions.concrete import call_once
from ringleader.client.functions.replay import add_control, loosen
from ringleader.client.functions.tracing import Traced, trace
from ringleader.client.tensors import nests
from ringleader.client.tensors.operands import scalar_dtype
from ringleader.client.tensors.tensor import Tensor, asarray, tensor_of
from ringleader.core.dtypes import is_string
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.graphs import ops
from ringleader.core.graphs.graph import Graph
from ringleader.core.ops import Spec
from ringleader.core.ops.manipulation import astype
from ringleader.core.text import quoted


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """Return what one of two functions does, without waiting for `pred`, which is one bool.

    Both are traced, and must return the same form and dtypes. Only the chosen one's ops run.
    """
    if not isinstance(pred, Tensor):
        return true_fn() if pred else false_fn()
    return _branch("cond", pred, "b", [false_fn, true_fn])


def case(index: Any, branches: Sequence[Callable[[], Any]]) -> Any:
    """Like `cond`, for `branches[index]`. An index that is out of range is an error."""
    if not isinstance(branches, Sequence) or not branches:
        raise InvalidTypeError("case takes a list of functions")
    if not isinstance(index, Tensor):
        return ops.choose(operator.index(index), branches)()
    return _branch("case", index, "iu", branches)


def while_loop(cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)`, and return the last.

    Anything but a list or a tuple is one argument. The body must keep each dtype and number of
    axes; a length that it changes is unknown. `executor.cancel()` stops the loop between rounds.
    """
    if scope.trace is None:
        return call_once("while_loop", lambda: while_loop(cond, body, loop_vars))
    form = tuple(loop_vars) if isinstance(loop_vars, list | tuple) else (loop_vars,)
    start = [
        (tensor_of(x) if isinstance(x, Tensor) else asarray(x))._value for x in nests.flatten(form)
    ]

    def run_condition(*values: Value) -> Any:
        return sharded_values.replicated(cond(*nests.fill(form, map(Tensor, values))))

    def run_body(*values: Value) -> list[Any]:
        result = body(*nests.fill(form, map(Tensor, values)))
        bare = len(form) == 1 and not (isinstance(result, list | tuple) and len(result) == 1)
        results = nests.flatten_like(form, (result,) if bare else result)
        return [*map(sharded_values.conformed, values, results)]

    likes = start
    while True:
        test = trace("condition", run_condition, likes, to_tensors=True)
        after = trace("body", run_body, likes, captures=test.captures, to_tensors=True)
        # A loop variable that the body makes sharded must start so.
        moved = [
            x if x.is_sharded else sharded_values.conformed(y, Tensor(x))._value
            for x, y in zip(start, after.returned, strict=False)
        ]
        if any(map(operator.is_not, moved, start)):
            likes = start = moved
            continue
        _check_alike("while_loop's body", [*map(Tensor, likes)], after.result)
        looser = [_covering(*pair) for pair in zip(likes, after.returned, strict=True)]
        if _specs(looser) == _specs(likes):
            break
        likes = looser

    _check_decider("while_loop's condition", test.result, "b")
    ends = (start, after.returned)
    homes = _homes([[leaf.device for x in each for leaf in x.leaves()] for each in ends])
    graphs = [_placed(test.graph, homes, []), _placed(after.graph, homes, homes)]
    operands = packing.unpack([*start, *after.captures])
    outputs = add_control(ops.while_loop, graphs, [], operands)
    return nests.fill(loop_vars, map(Tensor, packing.pack(start, outputs)))


def _branch(name: str, index: Tensor, kinds: str, branches: Sequence[Callable[[], Any]]) -> Any:
    _check_decider(f"{name}'s first argument", index, kinds)
    if scope.trace is None:
        return call_once(name, lambda: _branch(name, index, kinds, branches))
    deciders = scope.trace.own(sharded_values.replicated(index)._value).leaves()
    first = trace("branch_0", branches[0], [], to_tensors=True)
    traces = [first]
    for number, branch in enumerate(branches[1:], 1):
        traces.append(_trace_like(first, f"branch_{number}", branch, traces[-1].captures))
    traces = _sharded_alike(traces, branches)
    traces = [_with_numbers_like(traces, each) for each in traces]
    first, form = traces[0], nests.flatten(traces[0].result)
    for other in traces[1:]:
        _check_alike(f"a branch of {name}", form, nests.flatten(other.result))
    homes = _homes([[*map(each.graph.device, each.graph.outputs)] for each in traces])
    graphs = [_placed(each.graph, [], homes) for each in traces]
    operands = packing.unpack(traces[-1].captures)
    outputs = add_control(ops.case, graphs, deciders, operands)
    tensors = map(Tensor, packing.pack(first.returned, outputs))
    return nests.fill(first.result, [next(tensors) if isinstance(x, Tensor) else x for x in form])


def _trace_like(
    first: Traced, name: str, f: Callable[[], Any], captures: Sequence[Value]
) -> Traced:
    return trace(
        name, lambda: nests.flatten_like(first.result, f()), [], captures=captures, to_tensors=True
    )


def _sharded_alike(traces: list[Traced], branches: Sequence[Callable[[], Any]]) -> list[Traced]:
    """Trace the branches again if need be, so that each result is split alike in all of them."""
    first, again = traces[0], list[Traced]()
    columns = [*zip(*(nests.flatten(each.result) for each in traces), strict=True)]
    if all(len(set(map(_sharding, column))) == 1 for column in columns):
        return traces
    models = [next((x._value for x in column if _sharding(x)), Value()) for column in columns]

    def split_alike(branch: Callable[[], Any]) -> Any:
        results = nests.flatten_like(first.result, branch())
        return nests.fill(first.result, map(sharded_values.conformed, models, results))

    for old, branch in zip(traces, branches, strict=True):
        run, captures = functools.partial(split_alike, branch), (again or traces)[-1].captures
        new = trace(old.graph.name, run, [], captures=captures, to_tensors=True)
        again.append(new._replace(numbers=old.numbers))
    return again


def _sharding(x: Any) -> Any:
    return (
        x._value.sharding if isinstance(x, Tensor) and isinstance(x._value, ShardedValue) else None
    )


def _with_numbers_like(everyone: Sequence[Traced], own: Traced) -> Traced:
    """A Python number takes the dtype of another branch's tensor, as it would beside it."""
    leaves, graph = nests.flatten(own.result), own.graph
    for position in own.numbers:
        others = (nests.flatten(t.result)[position] for t in everyone if position not in t.numbers)
        model, value = next(others, None), leaves[position]._value
        if not isinstance(model, Tensor) or is_string(model.dtype):
            continue
        if scalar_dtype(value.dtype.type(1).item(), model.dtype) == model.dtype:
            spec, ends = Spec(model.dtype, ()), {leaf.edge.node for leaf in value.leaves()}
            cast = {"op": astype.name, "attributes": {"dtype": spec.dtype}, "outputs": (spec,)}
            graph = graph.replace(nodes=[n.replace(**cast) if n.name in ends else n for n in graph])
            parts = (TracedValue(spec, x.device) for x in value.leaves())
            leaves[position] = Tensor(value.with_leaves(parts))
    return own._replace(graph=graph, result=nests.fill(own.result, leaves))


def _check_decider(what: str, x: Any, kinds: str) -> None:
    spec = x._described.spec if isinstance(x, Tensor) else None
    if spec is None or spec.dtype.kind not in kinds or set(spec.shape) - {1}:
        wanted = "bool" if kinds == "b" else "integer"
        raise InvalidTypeError(f"{what} must be one {wanted}, not {spec or quoted(x)}")


def _outline(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    custom = x.device if x._value.device.custom else None
    return custom, x.dtype, x._value.axis, [leaf.spec.ndim for leaf in x._value.leaves()]


def _check_alike(what: str, expected: Sequence[Any], found: Sequence[Any]) -> None:
    for position, (a, b) in enumerate(zip(expected, found, strict=True)):
        if _outline(a) != _outline(b):
            was, now = (x._value.describe() if isinstance(x, Tensor) else quoted(x) for x in (a, b))
            raise InvalidArgumentError(
                f"{what} gives {now} for item {position}, which must be like {was}"
            )


def _specs(values: Sequence[Value]) -> list[Any]:
    return [leaf.spec for value in values for leaf in value.leaves()]


def _covering(before: Value, after: Value) -> Value:
    pairs = zip(before.leaves(), after.leaves(), strict=True)
    return before.with_leaves(TracedValue(loosen(a.spec, b.spec), a.device) for a, b in pairs)


def _homes(choices: Sequence[Sequence[Any]]) -> list[Any]:
    """Choose each result's device, preferring a worker's, and then a GPU."""
    return [
        min(each, key=lambda d: d.is_local + d.is_local_cpu) for each in zip(*choices, strict=True)
    ]


def _placed(graph: Graph, inputs: Sequence[Any], outputs: Sequence[Any]) -> Graph:
    """Move the first inputs, and the outputs, which are copies and may be made anywhere."""
    homes = dict(zip(graph.inputs, inputs, strict=False))
    homes.update(zip((edge.node for edge in graph.outputs), outputs, strict=False))
    moved = (n.replace(devices=(homes[n.name],)) if n.name in homes else n for n in graph)
    return graph.replace(nodes=moved)
