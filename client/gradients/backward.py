"""The backward pass: ordinary ops, submitted in reverse order where the forward ones ran."""

import importlib
from collections.abc import Iterable, Sequence
from typing import Any

from ringleader.client import scopes
from ringleader.client.gradients.recording import Output, Slot, Step
from ringleader.client.tensor import Tensor, apply, apply_all, tensor_of
from ringleader.client.values import Value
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
    seeds: Iterable[tuple[Slot, Tensor]], sources: Sequence[Slot | None], *, consume: bool
) -> list[Tensor | None]:
    """Return each source's gradient. With `consume`, a step is freed once it has been used."""
    pending: dict[Slot, Tensor] = {}
    with scopes.changed(device=None, policy="silent"):
        for slot, seed in seeds:
            _accumulate(pending, slot, seed, "the output gradient")
        wanted, found = set(filter(None, sources)), dict[Slot, Tensor | None]()
        steps, useful = _steps_between([slot.step for slot in pending], wanted)
        while steps:
            step = steps.pop()
            slots = [Slot(step, position) for position in range(len(step.outputs))]
            g = [_total(pending, slot) for slot in slots]
            found.update(
                (slot, each) for slot, each in zip(slots, g, strict=True) if slot in wanted
            )
            leads = [p if p and (p in wanted or p.step in useful) else None for p in step.parents]
            if any(leads) and any(each is not None for each in g):
                _step_back(step, g, leads, pending)
            if consume:
                _spend(step)
    gradients = (found.get(slot) if slot else None for slot in sources)
    return [None if each is None else Tensor(each._value) for each in gradients]


def _steps_between(ends: list[Step], sources: set[Slot]) -> tuple[list[Step], set[Step]]:
    """Return the steps that `ends` came from, oldest first, and those that came from a source."""
    seen, unvisited = set(ends), list(ends)
    while unvisited:
        for parent in unvisited.pop().parents:
            if parent and parent.step not in seen:
                seen.add(parent.step)
                unvisited.append(parent.step)
    steps, useful = sorted(seen, key=lambda step: step.time), set[Step]()
    for step in steps:
        if any(p and (p in sources or p.step in useful) for p in step.parents):
            useful.add(step)
    return steps, useful


def _spend(step: Step) -> None:
    # A parent's gradient is still to come, and may need the output that this step kept for it.
    kept = set(step.kept)
    for parent in filter(None, step.parents):
        if (value := parent.step.outputs[parent.position].value()) in kept:
            parent.step.kept.append(value)
    step.arguments, step.parents, step.kept = (), (), []


def _step_back(
    step: Step, g: list[Any], leads: Sequence[Slot | None], pending: dict[Slot, Tensor]
) -> None:
    op = step.op
    assert op is not None
    if not (op.gradients or op.joint_gradient):
        raise UnimplementedError(f"{op.name} has no gradient")
    inputs = [Tensor(x) if isinstance(x, Value) else x for x in step.arguments]
    # Objects of their own, since a user's gradient may change them in place.
    g = [None if each is None else Tensor(each._value) for each in g]
    with scopes.changed(device=step.device):
        y: Any = None
        if op.linear or op.forgets_output:
            g = [
                _zeros(out) if each is None else each
                for each, out in zip(g, step.outputs, strict=True)
            ]
        elif not op.many_outputs:
            y = _held(step.outputs[0])
        elif all(values := [output.value() for output in step.outputs]):
            y = [*map(Tensor, filter(None, values))]
        else:
            # Keeping outputs that nobody uses would keep the step, too, for as long as the tape.
            y = apply_all(op, *inputs, **step.attributes)
        arguments = (_xp, g if op.many_outputs else g[0], y, *inputs)
        try:
            if op.joint_gradient:
                results = op.joint_gradient(*arguments, **step.attributes)
            else:
                pairs = zip(leads, op.gradients, strict=False)
                results = [
                    lead and rule and rule(*arguments, **step.attributes) for lead, rule in pairs
                ]
                results += [None] * (len(leads) - len(results))
        except UnimplementedError as error:
            raise error.reworded(f"the gradient of {op.name}: {error}") from None
        if len(results) != len(leads):
            raise InternalError(f"{op.name} has {len(leads)} inputs, but {len(results)} gradients")
        for lead, result in zip(leads, results, strict=True):
            if lead and result is not None:
                _accumulate(pending, lead, tensor_of(result), f"the gradient of {op.name}")


def _accumulate(pending: dict[Slot, Tensor], slot: Slot, g: Tensor, name: str) -> None:
    """Add at once, so that a tensor with many uses never has more than one gradient waiting."""
    output = slot.step.outputs[slot.position]
    try:
        g = _fit(g, output)
    except InvalidArgumentError as error:
        raise error.reworded(f"{name} does not fit {output.spec}: {error}") from None
    if slot in pending:
        total = pending[slot]
        if total.dtype.itemsize == 2:
            total = apply(manipulation.astype, total, dtype=FLOAT32, device=output.device)
        g = apply(elementwise.add, total, g, device=output.device)
    pending[slot] = g


def _total(pending: dict[Slot, Tensor], slot: Slot) -> Tensor | None:
    """Take a finished gradient. That of a half type was added up in float32."""
    g, dtype = pending.pop(slot, None), slot.step.outputs[slot.position].spec.dtype
    return g if g is None or g.dtype == dtype else apply(manipulation.astype, g, dtype=dtype)


def _fit(g: Tensor, output: Output) -> Tensor:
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


def _held(output: Output) -> Tensor:
    value = output.value()
    assert value is not None
    return Tensor(value)


def _zeros(output: Output) -> Tensor:
    with scopes.changed(device=output.device):
        zeros: Tensor = calculus.zeros_like(
            _xp, output.spec if output.spec.known else _held(output)
        )
    return zeros
