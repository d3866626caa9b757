"""The backward pass: ordinary ops, submitted in reverse order where the forward ones ran."""

import importlib
from collections.abc import Iterable, Sequence
from typing import Any

from ringleader.client.dispatch import recording
from ringleader.client.dispatch.recording import OutputRef, RecordedOutput, TapeEntry
from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import Value
from ringleader.client.tensors.tensor import Tensor, apply, apply_all, tensor_of
from ringleader.core.dtypes import FLOAT32
from ringleader.core.errors import InternalError, InvalidArgumentError, UnimplementedError
from ringleader.core.ops import OpDef, calculus, elementwise, manipulation


class _Namespace:
    """The array namespace as gradients get it: with `apply`, for ops that it does not offer."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(importlib.import_module("ringleader.array"), name))
        return found

    def apply(self, op: OpDef, /, *inputs: Any, **attributes: Any) -> Any:
        return (apply_all if op.many_outputs else apply)(op, *inputs, **attributes)


_xp = _Namespace()


def propagate(
    seeds: Iterable[tuple[OutputRef, Tensor]], sources: Sequence[OutputRef | None], *, consume: bool
) -> list[Tensor | None]:
    """Return each source's gradient. With `consume`, an entry is freed once it has been used."""
    pending: dict[OutputRef, Tensor] = {}
    with scope.changed(device=None, policy="silent"):
        for ref, seed in seeds:
            _accumulate(pending, ref, seed, "the output gradient")
        wanted, found = set(filter(None, sources)), dict[OutputRef, Tensor | None]()
        entries = recording.ancestors(pending)
        useful = recording.descendants(entries, wanted)
        while entries:
            entry = entries.pop()
            refs = [OutputRef(entry, position) for position in range(len(entry.outputs))]
            g = [_total(pending, ref) for ref in refs]
            found.update((ref, each) for ref, each in zip(refs, g, strict=True) if ref in wanted)
            wanted_parents = [
                p if p and (p in wanted or p.entry in useful) else None for p in entry.parents
            ]
            if any(wanted_parents) and any(each is not None for each in g):
                _differentiate(entry, g, wanted_parents, pending)
            if consume:
                _release(entry)
    gradients = (found.get(ref) if ref else None for ref in sources)
    return [None if each is None else Tensor(each._value) for each in gradients]


def _release(entry: TapeEntry) -> None:
    # A parent's gradient is still to come, and may need the output that this entry kept for it.
    kept = set(entry.kept)
    for parent in filter(None, entry.parents):
        if (value := parent.entry.outputs[parent.position].value()) in kept:
            parent.entry.kept.append(value)
    entry.arguments, entry.parents, entry.kept = (), (), []


def _differentiate(
    entry: TapeEntry,
    g: list[Any],
    wanted_parents: Sequence[OutputRef | None],
    pending: dict[OutputRef, Tensor],
) -> None:
    op = entry.op
    assert op is not None
    if not (op.gradients or op.joint_gradient):
        raise UnimplementedError(f"{op.name} has no gradient")
    inputs = [Tensor(x) if isinstance(x, Value) else x for x in entry.arguments]
    # New tensors, since a user's gradient may change them in place.
    g = [None if each is None else Tensor(each._value) for each in g]
    with scope.changed(device=entry.device):
        y: Any = None
        if op.linear or op.forgets_output:
            given = zip(g, entry.outputs, strict=True)
            g = [_zeros(output) if each is None else each for each, output in given]
        elif not op.many_outputs:
            y = _held(entry.outputs[0])
        elif all(values := [output.value() for output in entry.outputs]):
            y = [*map(Tensor, filter(None, values))]
        else:
            # Unused outputs were not kept, since they would keep the entry alive.
            y = apply_all(op, *inputs, **entry.attributes)
        arguments = (_xp, g if op.many_outputs else g[0], y, *inputs)
        try:
            if op.joint_gradient:
                results = op.joint_gradient(*arguments, **entry.attributes)
            else:
                pairs = zip(wanted_parents, op.gradients, strict=False)
                results = [
                    parent and rule and rule(*arguments, **entry.attributes)
                    for parent, rule in pairs
                ]
                results += [None] * (len(wanted_parents) - len(results))
        except UnimplementedError as error:
            raise error.reworded(f"the gradient of {op.name}: {error}") from None
        if len(results) != len(wanted_parents):
            raise InternalError(
                f"{op.name} has {len(wanted_parents)} inputs, but {len(results)} gradients"
            )
        for parent, result in zip(wanted_parents, results, strict=True):
            if parent and result is not None:
                _accumulate(pending, parent, tensor_of(result), f"the gradient of {op.name}")


def _accumulate(pending: dict[OutputRef, Tensor], ref: OutputRef, g: Tensor, name: str) -> None:
    """Add at once, so that a tensor with many uses never has more than one gradient waiting."""
    output = ref.entry.outputs[ref.position]
    try:
        g = _fit(g, output)
    except InvalidArgumentError as error:
        raise error.reworded(f"{name} does not fit {output.spec}: {error}") from None
    if ref in pending:
        total = pending[ref]
        if total.dtype.itemsize == 2:
            total = apply(manipulation.astype, total, dtype=FLOAT32, device=output.device)
        g = apply(elementwise.add, total, g, device=output.device)
    pending[ref] = g


def _total(pending: dict[OutputRef, Tensor], ref: OutputRef) -> Tensor | None:
    """Take a finished gradient. A 16-bit one was summed in float32."""
    g, dtype = pending.pop(ref, None), ref.entry.outputs[ref.position].spec.dtype
    return g if g is None or g.dtype == dtype else apply(manipulation.astype, g, dtype=dtype)


def _fit(g: Tensor, output: RecordedOutput) -> Tensor:
    """Undo broadcasting, promotion and copying."""
    dtype, shape = output.spec
    if not output.spec.known:
        g = calculus.summed_like(_xp, g, _held(output))
    elif g._value.spec.shape != shape:
        g = calculus.summed_like(_xp, g, output.spec)
    if g.dtype.kind == "c" and dtype.kind != "c":
        g = apply(elementwise.real, g)
    if g.dtype != dtype:
        g = apply(manipulation.astype, g, dtype=dtype)
    return g if g._value.device is output.device else g.to_device(output.device)


def _held(output: RecordedOutput) -> Tensor:
    value = output.value()
    assert value is not None
    return Tensor(value)


def _zeros(output: RecordedOutput) -> Any:
    with scope.changed(device=output.device):
        return calculus.zeros_like(_xp, output.spec if output.spec.known else _held(output))
