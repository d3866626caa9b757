"""Nested lists, tuples, dicts and frozen dataclasses, taken apart and put together again."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import quoted

_NESTS = (Mapping, list, tuple)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Return a nest of the same form, with `function` applied to each leaf in order."""
    if isinstance(nest, Mapping):
        return {key: map_leaves(function, item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [map_leaves(function, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    if is_record(nest):
        mapped = copy.copy(nest)
        for name, item in fields_of(nest).items():
            object.__setattr__(mapped, name, map_leaves(function, item))
        return mapped
    if hasattr(nest, "_map_tensors"):
        return nest._map_tensors(function)
    return function(nest)


def is_record(item: Any) -> bool:
    """Whether `item` is of a frozen dataclass. Any other may be changed, so it is not copied."""
    return dataclasses.is_dataclass(type(item)) and bool(item.__dataclass_params__.frozen)


def fields_of(record: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def flatten(nest: Any) -> list[Any]:
    """Return the leaves in order."""
    found: list[Any] = []
    map_leaves(found.append, nest)
    return found


def flatten_by_key(nest: Any) -> list[Any]:
    """Return the leaves in an order that does not depend on that of any dict."""
    if isinstance(nest, Mapping):
        nest = [nest[key] for key in sorted(nest, key=repr)]
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in flatten_by_key(item)]
    return flatten(nest)


def flatten_like(form: Any, nest: Any) -> list[Any]:
    """Return the leaves in the order of `form`'s. Lists and tuples are alike."""
    if isinstance(form, Mapping) and isinstance(nest, Mapping) and form.keys() == nest.keys():
        return [leaf for key in form for leaf in flatten_like(form[key], nest[key])]
    if isinstance(form, list | tuple) and isinstance(nest, list | tuple) and len(form) == len(nest):
        return [leaf for pair in zip(form, nest, strict=True) for leaf in flatten_like(*pair)]
    leaves = flatten(nest)
    if isinstance(form, _NESTS) or isinstance(nest, _NESTS) or len(leaves) != len(flatten(form)):
        raise InvalidArgumentError(f"{_outline(nest)} does not have the form of {_outline(form)}")
    return leaves


def _outline(nest: Any) -> str:
    blanks = map_leaves(lambda leaf: None if leaf is None else ..., nest)
    return quoted(blanks).replace("Ellipsis", "_")


def fill(nest: Any, leaves: Iterable[Any]) -> Any:
    """Return a nest of the same form, with other leaves."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), nest)
