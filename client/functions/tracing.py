"""Runs a Python function with its ops going into a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ringleader.client import collectives, nests, scopes
from ringleader.client.array.creation import asarray
from ringleader.client.constants import SCALARS
from ringleader.client.devices.device import Device
from ringleader.client.execution.operation import calling_line
from ringleader.client.inference import predict
from ringleader.client.tensor import Tensor
from ringleader.client.values import Value
from ringleader.client.views.bases import Base
from ringleader.core.deadline import Deadline
from ringleader.core.errors import FailedPreconditionError, InvalidTypeError
from ringleader.core.graphs import ops
from ringleader.core.graphs.builder import Builder
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge
from ringleader.core.ops import OpDef, Spec, manipulation


class TracedValue(Value):
    """An output of a node. Without a `trace` it only says what an input is to be like."""

    def __init__(
        self, spec: Spec, device: Device, trace: Trace | None = None, edge: Edge | None = None
    ) -> None:
        self.spec, self.device, self.trace, self.edge = spec, device, trace, edge

    def usable(self) -> NoReturn:
        """Refuse to be an input of an op that is to run now."""
        raise FailedPreconditionError(
            f"a tensor of {self.spec} was made while a function was traced, and does not exist "
            "outside it: return it, or assign it to a variable"
        )

    def read(self, deadline: Deadline) -> NoReturn:
        """Refuse: the value will be another at each call."""
        if scopes.scope.trace is None:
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
        self.read: set[Base] = set()
        self.written: dict[Base, Value] = {}
        # Values from outside that NumPy or another library has read, and the line that did it.
        self.exported: dict[Value, str] = {}

    def note_read(self, base: Base) -> None:
        """Take notice of a tensor that is being read."""
        if base.trace is not self:
            self.read.add(base)

    def note_write(self, base: Base) -> None:
        """Take notice of a write that is about to be made, or refuse it."""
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
        """Whether `value` was made in this trace."""
        return all(getattr(leaf, "trace", None) is self for leaf in value.leaves())

    def own(self, value: Value) -> Value:
        """Return `value` as this graph knows it."""
        if value.device is None or self.owns(value):
            return value
        if value not in self.captured:
            self.captured[value] = self.parameter(
                value, "variable" if value.is_cell else "captured"
            )
        return self.captured[value]

    def add(
        self, op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any], target: Device
    ) -> Sequence[Value]:
        """Take an op that has been placed."""
        inputs = [self.own(value) for value in inputs]
        specs = predict(op, inputs, attributes).outputs
        return self.add_node(op, inputs, attributes, specs, [target])

    def add_collective(
        self, op: OpDef, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> Sequence[Value]:
        """Take a collective."""
        inputs = [self.own(value) for value in inputs]
        specs = collectives.predict(op, inputs, attributes)
        settings = {name: value for name, value in attributes.items() if name != "devices"}
        return self.add_node(op, inputs, settings, specs, attributes["devices"])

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
        return [
            TracedValue(spec, node.devices[position], self, Edge(node.name, position))
            for position, spec in enumerate(specs)
        ]

    def _edge(self, value: Any, device: Device, site: str) -> Edge:
        if value.device is not None:
            return value.edge  # type: ignore[no-any-return]
        constant = {"value": value.array}
        return Edge(
            self.builder.add(ops.constant, [], constant, [device], site, outputs=[value.spec]).name
        )


class Traced(NamedTuple):
    """A graph's inputs are the leaves of the arguments and then of `captures`.

    Its outputs are the leaves of the tensors in `result`, which is what the function returned.
    """

    graph: Graph
    captures: list[Value]
    result: Any
    # The positions, among the leaves of `result`, of those that were Python numbers.
    numbers: set[int]
    exported: dict[Value, str]

    @property
    def returned(self) -> list[Value]:
        """The values of the tensors in `result`."""
        return [leaf._value for leaf in nests.flatten(self.result) if isinstance(leaf, Tensor)]


def trace(
    name: str,
    f: Callable[..., Any],
    arguments: Sequence[Value],
    *,
    captures: Sequence[Value] = (),
    names: Sequence[str] = (),
    to_tensors: bool = False,
    may_write: bool = False,
) -> Traced:
    """Call `f` with stand-ins for `arguments`.

    `to_tensors` converts numbers that it returns. `may_write` lets it write tensors from outside.
    """
    new, outputs = Trace(may_write), list[Edge]()

    def output(leaf: Any) -> Any:
        if to_tensors and isinstance(leaf, (*SCALARS, np.ndarray, np.generic)):
            leaf = asarray(leaf)
        if not isinstance(leaf, Tensor):
            return leaf
        value = leaf._value
        value = new.own(value if value.device else asarray(value.array)._value)
        ends = [
            new.add_node(manipulation.identity, [x], {}, [x.spec], [x.device], "output")[0]
            for x in value.leaves()
        ]
        outputs.extend(end.edge for end in ends if end.edge)
        return Tensor(value.with_leaves(iter(ends)))

    with scopes.changed(trace=new, tapes=()), contextlib.ExitStack() as ending:
        ending.callback(new.end)
        labels = [*names, *["input"] * (len(arguments) - len(names))]
        stand_ins = [new.parameter(*pair) for pair in zip(arguments, labels, strict=True)]
        for value in captures:
            new.own(value)
        returned = f(*stand_ins)
        numbers = {i for i, leaf in enumerate(nests.flatten(returned)) if type(leaf) in SCALARS}
        result = nests.map_leaves(output, returned)
        captured, exported = list(new.captured), new.exported
    if outer := scopes.scope.trace:
        outer.exported.update(exported)
    graph = Graph(name, tuple(new.builder.nodes.values()), tuple(new.inputs), tuple(outputs))
    return Traced(graph, captured, result, numbers, exported)
