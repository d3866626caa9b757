"""Between custom devices' tensors, which tapes track, and their leaves, which graphs hold."""

from collections.abc import Iterator, Sequence

from ringleader.client import scopes
from ringleader.client.dispatch import dispatch
from ringleader.client.gradients.recording import function_op
from ringleader.client.scopes import scope
from ringleader.client.tensor import Tensor
from ringleader.client.values import Value
from ringleader.core.ops.manipulation import identity


def take_apart(values: Sequence[Value]) -> list[Value]:
    """Return all the values' leaves, with each tape told where they came from."""
    return [leaf for value in values for leaf in _leaves(value)]


def put_together(forms: Sequence[Value], leaves: Sequence[Value]) -> list[Value]:
    """Invert `take_apart`, making values of the same kinds as `forms`."""
    remaining = iter(leaves)
    return [_whole(form, remaining) for form in forms]


def _leaves(whole: Value) -> list[Value]:
    if whole.device is None or not whole.device.custom:
        return [whole]
    leaves = (scope.trace.own(whole) if scope.trace else whole).leaves()
    if scope.tapes and not whole.is_cell:
        # A tape may know these already, as what the whole was made of.
        with scopes.changed(tapes=()):
            leaves = [dispatch(identity, [leaf], {}, leaf.device)[0] for leaf in leaves]
    op = function_op("unpack", lambda g: [Tensor(_whole(whole, (each._value for each in g)))])
    for tape in scope.tapes:
        if whole.is_cell:
            tape.watch(whole)
        tape.record(op, [whole], {}, leaves, None)
    return leaves


def _whole(form: Value, remaining: Iterator[Value]) -> Value:
    if not (whole := form.with_leaves(remaining)).device.custom:
        return whole
    op = function_op("pack", lambda g: [*map(Tensor, _leaves(g[0]._value))])
    for tape in scope.tapes:
        tape.record(op, whole.leaves(), {}, [whole], None)
    return whole
