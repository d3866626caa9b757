"""What a traced function does besides computing values: its writes, and the views that it returns.

A graph has neither. So the new value of whatever the function wrote becomes one more output, and
each call writes that back.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.client import nests
from ringleader.client.functions.tracing import Trace
from ringleader.client.tensor import Tensor
from ringleader.client.values import Value
from ringleader.client.views.bases import Base
from ringleader.client.views.view import View
from ringleader.client.views.writes import Write
from ringleader.core.ops import manipulation

_DELETED = object()


class _Link(NamedTuple):
    """A result that is a view. Its origin is a position among the arguments and then `extras`."""

    origin: int | Base
    # In place of its operands, each has their positions in `extras`.
    steps: Sequence[Any]


class Aliasing:
    """Made before the function runs, from the stand-ins for its arguments and its tensors."""

    def __init__(self, arguments: Any, stand_ins: Sequence[Tensor]) -> None:
        self._count = len(stand_ins)
        self._positions = {x._view.base: position for position, x in enumerate(stand_ins)}
        self._contents = [(each, each.copy()) for each in _containers(arguments)]
        self._written: list[int | Base] = []
        self._links: dict[int, _Link] = {}
        # A position among the arguments' lists and dicts, and a key that the function set there.
        self._edits: list[tuple[int, Any]] = []
        self._read: set[Base] = set()

    def outputs(self, trace: Trace, result: Any) -> tuple[Any, list[Any], list[Tensor]]:
        """Return all that a call needs: the result, the items that were set, and `extras`."""
        items = []
        for position, (now, before) in enumerate(self._contents):
            for key, item in _edits(before, now):
                self._edits.append((position, key))
                items.append(item)
        positions = {base: at for base, at in self._positions.items() if not base.is_variable}
        written = [*(base for base in positions if base.version), *trace.written]
        self._written = [positions.get(base, base) for base in written]
        extras = [Tensor(base.value) for base in written]

        views = [x._view for x in nests.flatten((result, items)) if isinstance(x, Tensor)]
        uses = collections.Counter(view.base for view in views)
        for number, view in enumerate(views):
            base = view.base
            if base.is_variable or (
                base.trace is trace and base not in positions and uses[base] < 2
            ):
                continue
            if base.trace is trace and base not in positions:
                positions[base] = self._count + len(extras)
                extras.append(Tensor(base.value))
            steps = [step._replace(operands=_add(step.operands, extras)) for step in view.steps]
            self._links[number] = _Link(positions.get(base, base), steps)
        self._read, self._positions, self._contents = set(trace.read), {}, []
        return result, items, extras

    @property
    def writes(self) -> bool:
        """Whether the function changes a tensor that its caller can see."""
        return bool(self._written)

    def overlaps(self, given: Sequence[Any], captured: set[Value]) -> bool:
        """Whether the function would see one of its writes by a second route, as no graph can."""
        bases = [x._view.base if isinstance(x, Tensor) else None for x in given]
        for target in self._written:
            if isinstance(target, Base):
                found = target in bases
            elif base := bases[target]:
                found = bases.count(base) > 1 or base in self._read or base.value in captured
            else:
                arrays = [x for x in given if isinstance(x, np.ndarray)]
                found = sum(np.may_share_memory(x, given[target]) for x in arrays) > 1
            if found:
                return True
        return False

    def finish(self, outputs: Any, arguments: Any, given: Sequence[Any]) -> Any:
        """Make a call's writes, and return its result. `given` are the arguments' tensors."""
        result, items, extras = outputs
        for target, new in zip(self._written, extras, strict=False):
            _write_back(Tensor(View(target)) if isinstance(target, Base) else given[target], new)
        if self._links:
            numbers, origins = itertools.count(), [*given, *extras]
            result, items = nests.map_leaves(
                lambda x: self._linked(next(numbers), x, origins) if isinstance(x, Tensor) else x,
                (result, items),
            )
        containers = list(_containers(arguments)) if self._edits else []
        for (position, key), item in zip(self._edits, items, strict=True):
            if item is _DELETED:
                del containers[position][key]
            else:
                containers[position][key] = item
        return result

    def _linked(self, number: int, output: Tensor, origins: Sequence[Any]) -> Any:
        if (link := self._links.get(number)) is None:
            return output
        origin = (
            Tensor(View(link.origin)) if isinstance(link.origin, Base) else origins[link.origin]
        )
        if not isinstance(origin, Tensor):
            return output
        if not link.steps:
            return origin
        steps = [
            step._replace(operands=[origins[self._count + at]._value for at in step.operands])
            for step in link.steps
        ]
        return Tensor(origin._view.descendant(steps, output._value))


def _add(values: Sequence[Value], extras: list[Tensor]) -> Any:
    """Add values to `extras`, and return their positions there."""
    extras += map(Tensor, values)
    return range(len(extras) - len(values), len(extras))


def _write_back(target: Any, new: Tensor) -> None:
    if isinstance(target, Tensor):
        target._view.write(Write(manipulation.replace, [new._value], {}))
    elif isinstance(target, np.ndarray):  # A NumPy scalar cannot change.
        new._check_untracked()
        target[...] = new.numpy()


def _containers(nest: Any) -> Iterator[Any]:
    """Yield each list and dict, outermost first."""
    if isinstance(nest, list | Mapping):
        yield nest
    items = nests.fields_of(nest) if nests.is_record(nest) else nest
    if isinstance(items, Mapping | list | tuple):
        for item in items.values() if isinstance(items, Mapping) else items:
            yield from _containers(item)


def _edits(before: Any, now: Any) -> list[tuple[Any, Any]]:
    """Return the assignments that turn one list or dict into another."""
    if isinstance(now, dict):
        changed = [(key, x) for key, x in now.items() if before.get(key, _DELETED) is not x]
        return changed + [(key, _DELETED) for key in before if key not in now]
    pairs = enumerate(zip(before, now, strict=False))
    changed = [(index, new) for index, (old, new) in pairs if new is not old]
    common = min(len(before), len(now))
    return changed + [(slice(common, None), now[common:])] * (len(before) != len(now))
