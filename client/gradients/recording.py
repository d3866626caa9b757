"""What a tape remembers of the ops that it sees.

A step points to the steps that made its inputs, and only a value points to its own step. So a step
is freed, with the values that it kept, as soon as nothing made from it is alive.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ringleader.client.devices.device import Device
from ringleader.client.scopes import scope
from ringleader.client.values import Value
from ringleader.core.dtypes import is_inexact
from ringleader.core.ops import OpDef, Spec
from ringleader.core.ops.table import Gradient

if TYPE_CHECKING:
    from ringleader.client.tensor import Tensor
    from ringleader.client.views.bases import Base
    from ringleader.client.views.view import View

_clock = itertools.count()


class Output(NamedTuple):
    """One result of a step. Whoever uses the value keeps it alive, if a gradient will need it."""

    spec: Spec
    device: Device
    value: weakref.ref[Value]


class Step:
    """One recorded op. A watched tensor has a step with no op."""

    __slots__ = ("arguments", "attributes", "device", "kept", "op", "outputs", "parents", "time")

    def __init__(self, outputs: Sequence[Value]) -> None:
        self.time = next(_clock)
        self.outputs = [Output(value.spec, value.device, weakref.ref(value)) for value in outputs]
        self.op: OpDef | None = None
        self.device: Device | None = None
        self.attributes: Mapping[str, Any] = {}
        # For each input: where it came from if it is tracked, and what its gradient is given.
        self.parents: Sequence[Slot | None] = ()
        self.arguments: Sequence[Value | Spec] = ()
        self.kept: list[Any] = []


class Slot(NamedTuple):
    """One output of one step."""

    step: Step
    position: int


class Recording:
    """One tape's steps."""

    def __init__(self) -> None:
        self.slots: weakref.WeakKeyDictionary[Value, Slot] = weakref.WeakKeyDictionary()
        # Those that are watched though their base is not.
        self.watched_views: dict[Base, list[View]] = {}
        # By id, since tensors compare by their elements.
        self._sources: dict[int, tuple[weakref.ref[Tensor], Slot]] = {}

    def note_source(self, tensor: Tensor, slot: Slot) -> None:
        """Have a tensor keep its present slot as a source, whatever is written to it."""
        self._sources[id(tensor)] = weakref.ref(tensor), slot
        if tensor._steps and slot.step.op is None:
            self.watched_views.setdefault(tensor._view.base, []).append(tensor._view)

    def source(self, tensor: Tensor) -> Slot | None:
        """Return the slot whose gradient is a tensor's."""
        noted = self._sources.get(id(tensor))
        return noted[1] if noted and noted[0]() is tensor else self.slots.get(tensor._identity)

    def clear(self) -> None:
        """Forget everything."""
        self.slots.clear()
        self.watched_views.clear()
        self._sources.clear()

    def watch(self, value: Value) -> None:
        """Track a floating-point value from now on. One that has a history keeps it."""
        if is_inexact(value.dtype) and value not in self.slots:
            self.slots[value] = Slot(Step([value]), 0)

    def needs(self, value: Value) -> bool:
        """Whether what is computed from `value` must be recorded, for the gradients to be right."""
        if (slot := self.slots.get(value)) is None:
            return value.is_cell
        if not scope.custom_inputs:
            return True
        # A custom gradient stands for whatever its function does with its arguments.
        return bool(other_origins([slot], {self.slots.get(x) for x in scope.custom_inputs}))

    def record(
        self,
        op: OpDef,
        inputs: Sequence[Value],
        attributes: Mapping[str, Any],
        outputs: Sequence[Value],
        device: Device | None,
    ) -> None:
        """Remember an op, if it makes floating-point values of tracked ones."""
        if op.access == "read":
            self.watch(inputs[0])
        elif op.stateful and not (op.collective or op.joint_gradient):
            return
        parents = [self.slots.get(value) for value in inputs]
        if op.gradients:
            parents = [p if g else None for p, g in itertools.zip_longest(parents, op.gradients)]
        self.link(op, inputs, parents[: len(inputs)], attributes, outputs, device)

    def link(
        self,
        op: OpDef,
        inputs: Sequence[Value],
        parents: Sequence[Slot | None],
        attributes: Mapping[str, Any],
        outputs: Sequence[Value],
        device: Device | None,
    ) -> None:
        """Add a step with the given parents."""
        if not any(parents) or not any(is_inexact(value.dtype) for value in outputs):
            return
        step = Step(outputs)
        step.op, step.attributes, step.device, step.parents = op, attributes, device, parents
        step.arguments = [v.spec if op.linear and _shape_will_do(v) else v for v in inputs]
        used = (
            parent.step.outputs[parent.position].value()
            for parent in parents
            if parent and _is_needed(parent)
        )
        step.kept = [value for value in used if value is not None]
        # This keeps the step for as long as the tape, so it is only for what cannot be made again.
        if len(outputs) > 1 and _needs_all_outputs(op, outputs):
            step.kept += outputs
        for position, value in enumerate(outputs):
            if is_inexact(value.dtype):
                self.slots[value] = Slot(step, position)


def other_origins(ends: Sequence[Slot | None], starts: set[Slot | None]) -> list[Slot]:
    """Return the tracked values that `ends` use and that do not come from `starts`."""
    seen, unvisited = set[Step](), [slot for slot in ends if slot and slot not in starts]
    while unvisited:
        if (step := unvisited.pop().step) not in seen:
            seen.add(step)
            unvisited += [slot for slot in step.parents if slot and slot not in starts]
    inside = set[Step]()
    for step in sorted(seen, key=lambda step: step.time):
        if any(slot and (slot in starts or slot.step in inside) for slot in step.parents):
            inside.add(step)
    used = itertools.chain(ends, *(step.parents for step in inside))
    return [slot for slot in used if slot and slot not in starts and slot.step not in inside]


def _shape_will_do(value: Value) -> bool:
    return is_inexact(value.dtype) and value.spec.known


def _needs_all_outputs(op: OpDef, outputs: Sequence[Value]) -> bool:
    if op.linear or op.forgets_output:
        return not all(value.spec.known for value in outputs)
    return op.stateful


def _is_needed(slot: Slot) -> bool:
    """Whether the gradient of a slot's step will look at that output."""
    op, spec = slot.step.op, slot.step.outputs[slot.position].spec
    return (op is not None and not (op.linear or op.forgets_output)) or not spec.known


def function_op(name: str, gradients: Gradient) -> OpDef:
    """Return a stand-in op for Python code. `gradients` maps its outputs' to its inputs'."""

    def no_kernel() -> None:
        raise NotImplementedError

    def joint(xp: Any, g: Any, y: Any, *inputs: Any) -> Any:
        return gradients(g)

    return OpDef(name, no_kernel, no_kernel, (), joint, linear=True, many_outputs=True)


def record_function(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], gradients: Gradient
) -> None:
    """Show the tapes a step that is not one op."""
    for tape in scope.tapes:
        values = [x._value for x in inputs], [y._value for y in outputs]
        tape.record(function_op(name, gradients), values[0], {}, values[1], None)
