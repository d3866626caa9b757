"""Runs a Python function with its ops going into a graph.

Custom devices and tapes see each op first, so the graph has only plain ops on real devices.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.trace import Trace
from ringleader.client.dispatch.values import Value
from ringleader.client.tensors import nests
from ringleader.client.tensors.operands import SCALARS
from ringleader.client.tensors.tensor import Tensor, asarray
from ringleader.core import cuda
from ringleader.core.graphs.graph import Graph
from ringleader.core.graphs.nodes import Edge
from ringleader.core.ops import manipulation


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
        if to_tensors and (
            isinstance(leaf, (*SCALARS, np.ndarray, np.generic)) or cuda.is_cupy(leaf)
        ):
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

    with scope.changed(trace=new, tapes=()), contextlib.ExitStack() as ending:
        ending.callback(new.end)
        labels = [*names, *["input"] * (len(arguments) - len(names))]
        placeholders = [new.parameter(*pair) for pair in zip(arguments, labels, strict=True)]
        for value in captures:
            new.own(value)
        returned = f(*placeholders)
        numbers = {i for i, leaf in enumerate(nests.flatten(returned)) if type(leaf) in SCALARS}
        result = nests.map_leaves(output, returned)
        captured, exported = list(new.captured), new.exported
    if outer := scope.trace:
        outer.exported.update(exported)
    graph = Graph(name, tuple(new.builder.nodes.values()), tuple(new.inputs), tuple(outputs))
    return Traced(graph, captured, result, numbers, exported)
