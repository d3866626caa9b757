"""Converts custom devices' values, which tapes track, to and from the leaves that graphs hold."""

from collections.abc import Iterator, Sequence

from ringleader.client.dispatch.dispatcher import dispatch, recorded
from ringleader.client.dispatch.recording import function_op
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.tensors.tensor import Tensor
from ringleader.core.ops.manipulation import identity


def unpack(values: Sequence[Value]) -> list[Value]:
    """Return all the values' leaves, with each tape told where they came from."""
    return [leaf for value in values for leaf in _unpack(value)]


def pack(forms: Sequence[Value], leaves: Sequence[Value]) -> list[Value]:
    """Invert `unpack`, making values of the same kinds as `forms`."""
    remaining = iter(leaves)
    return [_pack(form, remaining) for form in forms]


def _unpack(packed: Value) -> list[Value]:
    if packed.device is None or not packed.device.custom:
        return [packed]
    leaves = (scope.trace.own(packed) if scope.trace else packed).leaves()
    if scope.tapes and not packed.is_cell:
        # A tape may know these already, as the inputs of a `pack`.
        with scope.changed(tapes=()):
            leaves = [dispatch(identity, [leaf], {}, leaf.device)[0] for leaf in leaves]
    op = function_op("unpack", lambda g: [Tensor(_pack(packed, (each._value for each in g)))])
    for tape in scope.tapes:
        if packed.is_cell:
            tape.watch(packed)
        tape.record(op, [packed], {}, leaves, None)
    return leaves


def _pack(form: Value, remaining: Iterator[Value]) -> Value:
    if not (packed := form.with_leaves(remaining)).device.custom:
        return packed
    op = function_op("pack", lambda g: [*map(Tensor, _unpack(g[0]._value))])
    return recorded(op, packed.leaves(), {}, [packed], None)[0]
