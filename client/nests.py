"""Nested lists, tuples and dicts, taken apart and put together again."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Return a nest of the same form, with `function` applied to each leaf in order."""
    if isinstance(nest, Mapping):
        return {key: map_leaves(function, item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [map_leaves(function, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    return function(nest)


def flatten(nest: Any) -> list[Any]:
    """Return the leaves in order."""
    found: list[Any] = []
    map_leaves(found.append, nest)
    return found


def fill(nest: Any, leaves: Iterable[Any]) -> Any:
    """Return a nest of the same form, with other leaves."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), nest)
