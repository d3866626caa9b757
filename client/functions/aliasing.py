"""What a traced function does besides computing values: its writes, and the views that it returns.

A graph has neither. So the new value of whatever the function wrote becomes one more output, and
each call writes that back.
"""

import collections
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.client.dispatch.scopes import scope
from ringleader.client.dispatch.values import BorrowedValue, Value
from ringleader.client.functions.concrete import ConcreteFunction
from ringleader.client.tensors import nests
from ringleader.client.tensors.operands import borrow
from ringleader.client.tensors.tensor import Tensor, read_only
from ringleader.client.tensors.views.base_value import Base
from ringleader.client.tensors.views.view import View
from ringleader.client.tensors.views.view_ops import ViewOp
from ringleader.client.tensors.views.writes import Write
from ringleader.core import cuda
from ringleader.core.cuda import GpuArray
from ringleader.core.ops import manipulation

_DELETED = object()


class _ReturnedView(NamedTuple):
    """A result that is a view. Its origin is a position in `given` and then `extras`."""

    origin: int | Base
    # Each view op, and the positions of its operands.
    ops: Sequence[tuple[ViewOp, Sequence[int]]]
    writable: bool


class Aliasing:
    """What one trace does to its caller's objects.

    A call's `given` are its arguments' tensors and arrays. Its `extras` are the graph's outputs
    that only this class needs: the written values first, and then what the views are made of.
    """

    def __init__(self) -> None:
        self._written: list[int | Base] = []
        self._read: weakref.WeakSet[object] = weakref.WeakSet()
        self._links: dict[int, _ReturnedView] = {}
        # A position among the arguments' lists and dicts, and a key that the function set there.
        self._edits: list[tuple[int, Any]] = []

    def observe(
        self, run: Callable[[], Any], arguments: Any, placeholders: Sequence[Tensor]
    ) -> Any:
        """Run the function in a trace. Return its result, the items that it set, and `extras`."""
        trace = scope.trace
        assert trace is not None
        bases = enumerate(x._view.base for x in placeholders)
        positions = {base: position for position, base in bases if not base.is_variable}
        containers = [(each, each.copy()) for each in _containers(arguments)]
        result, items = run(), []
        for position, (now, before) in enumerate(containers):
            for key, item in _edits(before, now):
                self._edits.append((position, key))
                items.append(item)
        written = [base for base in positions if base.version]
        written += (base for base in trace.written if isinstance(base, Base))
        self._written = [positions.get(base, base) for base in written]
        self._read.update(trace.read)
        extras = [Tensor(base.value) for base in written]

        def add(value: Value) -> int:
            extras.append(Tensor(value))
            return len(placeholders) + len(extras) - 1

        views = [x._view for x in nests.flatten((result, items)) if isinstance(x, Tensor)]
        uses = collections.Counter(view.base for view in views)
        for number, view in enumerate(views):
            base = view.base
            is_new = base.trace is trace and base not in positions
            if base.is_variable or (is_new and uses[base] == 1 and view.layout.writable):
                continue
            if is_new:
                positions[base] = add(base.value)
            ops = [(s._replace(operands=()), [*map(add, s.operands)]) for s in view.ops]
            origin = positions.get(base, base)
            self._links[number] = _ReturnedView(origin, ops, view.layout.writable)
        return result, items, extras

    def overlaps(
        self,
        arguments: Any,
        given: Sequence[Any],
        concrete: ConcreteFunction,
        outside: Callable[[], Any],
    ) -> bool:
        """Whether the function might see one of its writes through another name, as no graph can.

        `outside` gives the objects that it reads other than through its arguments.
        """
        views = [x._view.base for x in given if isinstance(x, Tensor) and x._view_depth]
        if not (self._written or self._edits or (views and concrete.assigns)):
            return False
        bases = [x._view.base if isinstance(x, Tensor) else None for x in given]

        def is_shared(base: Base) -> bool:
            return bases.count(base) > 1 or base in self._read or base.value in concrete.captured

        def is_seen_twice(target: int | Base) -> bool:
            if isinstance(target, Base):
                return target in bases or _sharing(_memory(Tensor(View(target))), given) > 0
            if (base := bases[target]) and is_shared(base):
                return True
            memory = _memory(given[target])
            return memory is not None and _sharing(memory, [*given, *outside()]) > 1

        if self._edits:
            containers = [*_containers(arguments)]
            uses = collections.Counter(map(id, [*containers, *outside()]))
            if any(uses[id(containers[position])] > 1 for position, _ in self._edits):
                return True
        of_variables = (base for base in views if base.is_variable and concrete.assigns)
        return any(map(is_shared, of_variables)) or any(map(is_seen_twice, self._written))

    def finish(self, outputs: Any, arguments: Any, given: Sequence[Any]) -> Any:
        """Make a call's writes, and return its result."""
        result, items, extras = outputs
        for target, new in zip(self._written, extras, strict=False):
            _write_back(_resolved(target, given), new)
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
        if not isinstance(origin := _resolved(link.origin, origins), Tensor):
            return output
        ops = [s._replace(operands=[origins[i]._value for i in at]) for s, at in link.ops]
        linked = Tensor(origin._view.descendant(ops, output._value)) if ops else origin
        return linked if link.writable else read_only(linked)


def _resolved(origin: int | Base, given: Sequence[Any]) -> Any:
    return Tensor(View(origin)) if isinstance(origin, Base) else given[origin]


def _memory(x: Any) -> GpuArray | None:
    """Return the NumPy or CuPy array that an array or a tensor has its elements in, if any."""
    if isinstance(x, Tensor) and isinstance(value := x._view.base.value, BorrowedValue):
        return value.memory
    return x if cuda.is_array(x) else None


def _sharing(memory: GpuArray | None, others: Sequence[Any]) -> int:
    if memory is None:
        return 0
    arrays = (array for array in map(_memory, others) if array is not None)
    beside = (array for array in arrays if cuda.gpu_of(array) == cuda.gpu_of(memory))
    return sum(bool(np.may_share_memory(memory, array)) for array in beside)


def _write_back(target: Any, new: Tensor) -> None:
    if isinstance(target, Tensor):
        target._store(Write(manipulation.replace, [new._value], {}))
    elif isinstance(target, np.ndarray):  # A NumPy scalar cannot change.
        new._check_untracked()
        target[...] = new.numpy()
    elif cuda.is_cupy(target):
        new._check_untracked()
        borrow(target, may_copy=False).overwrite(new._value)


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
