"""Trace: collects ops into a graph, in place of running them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Protocol

from ringleader.client.dispatch.device import Device
from ringleader.client.dispatch.inference import predict, predict_collective
from ringleader.client.dispatch.values import Value
from ringleader.client.execution.call_site import calling_line
from ringleader.client.execution.operation import FOREVER
from ringleader.core.deadline import Deadline
from ringleader.core.errors import FailedPreconditionError, InvalidTypeError
from ringleader.core.graphs import ops
from ringleader.core.graphs.builder import Builder
from ringleader.core.graphs.nodes import Edge
from ringleader.core.ops import OpDef, Spec


class Mutable(Protocol):
    """What a trace needs of a tensor's `Base`, to undo the traced function's writes."""

    value: Value
    trace: Trace | None

    def replace(self, value: Value) -> None:
        """Take another value."""


class TracedValue(Value):
    """An output of a node. Without a `trace` it only describes an input."""

    def __init__(
        self, spec: Spec, device: Device, trace: Trace | None = None, *, is_cell: bool = False
    ) -> None:
        self.spec, self.device, self.trace = spec, device, trace
        self.accesses = {} if is_cell else None

    def usable(self) -> NoReturn:
        """Refuse to be an input of an op that is to run now."""
        raise FailedPreconditionError(
            f"a tensor of {self.spec} was made while a function was traced, and does not exist "
            "outside it: return it, or assign it to a variable"
        )

    def read(self, deadline: Deadline = FOREVER) -> NoReturn:
        """Refuse, since the value differs at each call."""
        if not (self.trace and self.trace.active):
            self.usable()
        raise InvalidTypeError(
            f"a traced tensor of {self.spec} has no value yet, so bool(), float() and .numpy() "
            "cannot be used in a traced function: use rl.cond, rl.while_loop or xp.where"
        )

    def _state(self) -> str:
        return ", traced"


class Trace:
    """A graph in the making. A value from outside becomes an input when it is first used."""

    def __init__(self, may_write: bool) -> None:
        self.may_write = may_write
        self.builder = Builder()
        self.inputs: list[str] = []
        self.captured: dict[Value, Value] = {}
        # If set, the line that new nodes are said to come from.
        self.site = ""
        self.active = True
        # Tensors from outside that the function has read or written, and what the latter held.
        self.read: set[Mutable] = set()
        self.written: dict[Mutable, Value] = {}
        # Values from outside that NumPy or another library has read, and the line that did it.
        self.exported: dict[Value, str] = {}

    def note_read(self, base: Mutable) -> None:
        """Note that the function reads a tensor, if that is from outside."""
        if base.trace is not self:
            self.read.add(base)

    def note_write(self, base: Mutable) -> None:
        """Note a write that is about to be made, or refuse it."""
        if base.trace is self:
            return
        if not self.may_write:
            raise FailedPreconditionError(
                f"at {calling_line()}, a branch or a loop writes to a tensor from outside it: "
                "return the new value, as one of loop_vars in a loop, or use a variable"
            )
        self.written.setdefault(base, base.value)

    def end(self) -> None:
        """Leave the tensors from outside as they were."""
        self.active = False
        for base, value in self.written.items():
            base.replace(value)
        # The trace is in a cycle with its values, so it would keep these until it is collected.
        self.captured, self.read, self.written, self.exported = {}, set(), {}, {}

    def parameter(self, like: Value, name: str) -> Value:
        """Add an input for each of a value's leaves."""
        leaves = []
        for leaf in like.leaves():
            attributes = {} if leaf.accesses is None else {"variable": True}
            (value,) = self.add_node(ops.input, [], attributes, [leaf.spec], [leaf.device], name)
            assert value.edge is not None
            value.accesses = None if leaf.accesses is None else {}
            self.inputs.append(value.edge.node)
            leaves.append(value)
        return like.with_leaves(iter(leaves))

    def owns(self, value: Value) -> bool:
        """Whether `value` was made in this trace, but for any constants in it."""
        leaves = (x for x in value.leaves() if x.device is not None or x is value)
        return all(isinstance(x, TracedValue) and x.trace is self for x in leaves)

    def own(self, value: Value) -> Value:
        """Return `value` as this graph knows it."""
        if value.device is None or self.owns(value):
            return value
        if value not in self.captured:
            name = "variable" if value.is_cell else "captured"
            self.captured[value] = self.parameter(value, name)
        return self.captured[value]

    def add(
        self, op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any], target: Device
    ) -> Sequence[Value]:
        """Add an op that has been placed."""
        inputs = [self.own(value) for value in inputs]
        specs = predict(op, inputs, attributes).outputs
        return self.add_node(op, inputs, attributes, specs, [target])

    def add_collective(
        self, op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> Sequence[Value]:
        """Add a collective."""
        inputs = [self.own(value) for value in inputs]
        specs = predict_collective(op, inputs, attributes)
        settings = {name: value for name, value in attributes.items() if name != "devices"}
        devices = attributes["devices"]
        return self.add_node(
            op, inputs, settings, specs, devices * max(1, len(specs) // len(devices))
        )

    def add_node(
        self,
        op: OpDef,
        inputs: Sequence[Value],
        attributes: Mapping[str, Any],
        specs: Sequence[Spec],
        devices: Sequence[Device],
        name: str = "",
    ) -> list[TracedValue]:
        """Add a node whose outputs are known."""
        site = self.site or calling_line()
        edges = [self._edge(self.own(value), devices[0], site) for value in inputs]
        node = self.builder.add(op, edges, attributes, devices, site, outputs=specs, name=name)
        outputs = [TracedValue(spec, node.devices[i], self) for i, spec in enumerate(specs)]
        for output, edge in zip(outputs, node.edges, strict=True):
            output.edge = edge
        return outputs

    def _edge(self, value: Value, device: Device, site: str) -> Edge:
        if value.edge:
            return value.edge
        constant = {"value": value.array}
        node = self.builder.add(ops.constant, [], constant, [device], site, outputs=[value.spec])
        return Edge(node.name)
