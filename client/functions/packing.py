"""Converts custom devices' values, which tapes track, to and from the leaves that graphs hold."""

from collections.abc import Callable, Iterator, Sequence

from ringleader.client.dispatch.dispatcher import dispatch, recorded
from ringleader.client.dispatch.recording import function_op
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.functions import sharded_values
from ringleader.client.tensors.tensor import Tensor
from ringleader.core.ops.manipulation import identity


def unpack(values: Sequence[Value]) -> list[Value]:
    """Return all the values' leaves, with each tape told where they came from."""
    return [leaf for value in values for leaf in _unpack(value)]


def pack(forms: Sequence[Value], leaves: Sequence[Value]) -> list[Value]:
    """Invert `unpack`, making values of the same kinds as `forms`."""
    remaining = iter(leaves)
    return [_pack(form, remaining) for form in forms]


def whole_gradient(form: Value, gradients: Sequence[Value]) -> Tensor:
    """Return a value's gradient, given those of its leaves."""
    return Tensor(_pack(form, iter(sharded_values.summed_replicas(form, gradients))))


def leaf_gradients(form: Value) -> Callable[[Tensor], list[Tensor | None]]:
    """Return a function from a value's gradient to those of its leaves."""
    arranged = sharded_values.gradient_splitter(form)
    # One replica takes it all.
    count = 1 if form.is_sharded and form.axis is None else len(form.leaves())
    return lambda g: [Tensor(x) if i < count else None for i, x in enumerate(_unpack(arranged(g)))]


def _unpack(packed: Value) -> list[Value]:
    if packed.device is None or not packed.device.custom:
        return [packed]
    leaves = (scope.trace.own(packed) if scope.trace else packed).leaves()
    if scope.tapes and not packed.is_cell:
        # A tape may know these already, as the inputs of a `pack`.
        with scope.changed(tapes=()):
            leaves = [dispatch(identity, [leaf], {}, leaf.device)[0] for leaf in leaves]
    op = function_op("unpack", lambda g: [whole_gradient(packed, [each._value for each in g])])
    for tape in scope.tapes:
        if packed.is_cell:
            tape.watch(packed)
        tape.record(op, [packed], {}, leaves, None)
    return leaves


def _pack(form: Value, remaining: Iterator[Value]) -> Value:
    if not (packed := form.with_leaves(remaining)).device.custom:
        return packed
    to_leaves = leaf_gradients(packed)
    op = function_op("pack", lambda g: to_leaves(g[0]))
    return recorded(op, packed.leaves(), {}, [packed], None)[0]
