"""Registers optimisation passes, and runs them."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple, TypeAlias

from ringleader.core.errors import AlreadyExistsError, InvalidArgumentError, InvalidTypeError
from ringleader.core.graphs import fusion, passes, validation
from ringleader.core.graphs.graph import Graph, with_graphs
from ringleader.core.text import listing, quoted

Pass: TypeAlias = Callable[[Graph, Set[str]], Graph]


class _Registered(NamedTuple):
    function: Pass
    default: bool
    # A user's pass is checked each time that it runs.
    trusted: bool = True


# In the order in which they run. Users' passes go before the last.
PASSES = {
    "mixed_precision": _Registered(passes.mixed_precision, False),
    "fold_constants": _Registered(passes.fold_constants, True),
    "merge_duplicates": _Registered(passes.merge_duplicates, True),
    "fuse_all_reduces": _Registered(fusion.fuse_all_reduces, True),
    "prune": _Registered(passes.prune, True),
}


def register_pass(name: str, function: Pass, *, default: bool = True) -> None:
    """Add a pass for functions that are traced from now on, or without `default`, that ask for it.

    `function(graph, preserve)` returns a graph that computes the same. It must keep the nodes that
    `preserve` names, and the stateful ones in their order. It also gets each branch and loop body.
    """
    if not isinstance(name, str) or not callable(function):
        raise InvalidTypeError("register_pass takes a name and a function")
    if name in PASSES:
        raise AlreadyExistsError(f"there is already a pass called {name!r}")
    PASSES[name] = _Registered(function, default, trusted=False)
    PASSES["prune"] = PASSES.pop("prune")


def chosen(switches: Mapping[str, bool]) -> list[str]:
    """Return the names of the passes that are on, given some that are to be on or off."""
    if not isinstance(switches, Mapping):
        raise InvalidTypeError("passes must map names to True or False")
    for name in switches:
        if name not in PASSES:
            known = listing(PASSES, 20)
            raise InvalidArgumentError(f"there is no pass {quoted(name)}, only {known}")
    return [name for name, entry in PASSES.items() if switches.get(name, entry.default)]


def optimise(graph: Graph, names: Sequence[str]) -> Graph:
    """Run passes over a graph and the graphs inside it."""
    graph = graph.replace(nodes=[with_graphs(n, lambda g: optimise(g, names)) for n in graph.nodes])
    preserve = frozenset([*graph.inputs, *(edge.node for edge in graph.outputs)])
    for name in names:
        before, graph = graph, PASSES[name].function(graph, preserve)
        if not PASSES[name].trusted:
            try:
                _check_result(before, graph, preserve)
            except InvalidArgumentError as error:
                raise error.reworded(f"pass {quoted(name)} broke {before.name}: {error}") from None
    return graph


def _check_result(before: Graph, after: Graph, preserve: Set[str]) -> None:
    if not isinstance(after, Graph):
        raise InvalidArgumentError(f"it returned a {type(after).__name__}, not a Graph")
    if missing := sorted(name for name in preserve if name not in after):
        raise InvalidArgumentError(f"it did not preserve {listing(missing)}")
    validation.check(after)
    if any(type(device) is str for node in after for device in node.devices):
        raise InvalidArgumentError("a node's devices must be taken from other nodes or tensors")
    if _interface(after) != _interface(before):
        raise InvalidArgumentError("it changed the inputs or the outputs")
    if [n.name for n in before if n.stateful] != [n.name for n in after if n.stateful]:
        raise InvalidArgumentError("it added, dropped or moved a stateful node")


def _interface(graph: Graph) -> object:
    return graph.inputs, [(graph.spec(edge), graph.device(edge)) for edge in graph.outputs]
