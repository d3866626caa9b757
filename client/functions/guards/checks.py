"""Guards: what must still be as it was, for a trace to be used again.

A guard reads again what the traced code read, by the same lookups from the function, its arguments
or a module. So it holds none of the objects on the way, and leaves out those that the code made.
"""

import types
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from ringleader.client.functions.guards import accessors, bytecode, origins, snapshots, watching
from ringleader.client.functions.guards.accessors import Accessor
from ringleader.client.functions.guards.origins import Origin
from ringleader.client.functions.guards.watching import Watcher
from ringleader.client.tensors import nests

_PARTS_OF_A_CALL = ("__code__", "__defaults__", "__kwdefaults__")


# (owner, accessor, key, snapshot, same_as). `owner` and `same_as` index a list of the roots and
# then each guard's value. Unless `same_as` is -1, the value must be that very object.
_Guard: TypeAlias = tuple[int, Accessor, Any, snapshots.Snapshot, int]


class Guards:
    """One trace's guards. The `roots` are the function and the objects among its arguments."""

    def __init__(self, watcher: Watcher, roots: Sequence[Any]) -> None:
        self._namespaces, self._ran = [*watcher.reads.namespaces.values()], watcher.reads.ran
        self._watched: list[weakref.ref[Any]] = []
        self._guards: list[_Guard] = []
        values, cells = [*self._namespaces, *roots], set(_cells_read(watcher))
        # Each root is visited, since two that are one object now may differ at the next call.
        unvisited, positions = [*range(len(values))], {id(x): i for i, x in enumerate(values)}
        for position in () if watcher.unrepeatable else unvisited:
            owner = values[position]
            for (accessor, key), read in watcher.reads.of(owner).items():
                if not self._was_needed(owner, accessor, key, cells):
                    continue
                first = len(values)
                if read.is_shallow and watcher.reads.of(read.value):
                    if not read.is_new:
                        first = positions.setdefault(id(read.value), first)
                    if first == len(values):
                        unvisited.append(first)
                same_as = -1 if first == len(values) else first
                self._guards.append((position, accessor, key, read.snapshot, same_as))
                self._watched += read.watched
                values.append(read.value)
        # If set, why the trace is good for only one call.
        self.unrepeatable = watcher.unrepeatable or _hidden_closure(watcher, values)
        if not self.unrepeatable and not self.hold(roots):
            # The function changed what it read, and using the trace would not do so again.
            self.unrepeatable = f"it changes or consumes {self.changed(roots)}"

    def hold(self, roots: Sequence[Any]) -> bool:
        """Whether all is as it was."""
        return self._read_again(roots)[1]

    def objects(self, roots: Sequence[Any]) -> list[Any]:
        """Return all that the code would read from outside now."""
        return self._read_again(roots)[0]

    def changed(self, roots: Sequence[Any]) -> str:
        """Name the first variable, attribute or key that is not as it was."""
        values, held = self._read_again(roots)
        count, position = len(self._namespaces) + len(roots), len(values)
        while not held and position >= count:
            position, accessor, key, *_ = self._guards[position - count]
            if accessor is accessors.cell:
                return repr(values[position].__code__.co_freevars[key])
            if isinstance(key, str) and not key.startswith("__"):
                return repr(key)
        return "a value from outside"

    @property
    def have_expired(self) -> bool:
        """Whether they can never hold again, because an object that was read has gone."""
        return any(each() is None for each in self._watched)

    def pass_on(self, roots: Sequence[Any], result: Any) -> None:
        """If another function is being traced, it has read all that this one did."""
        if outer := Watcher.current():
            watching.call_with_profile(None, lambda: self._repeat_for(outer, roots, result))

    def _repeat_for(self, outer: Watcher, roots: Sequence[Any], result: Any) -> None:
        outer.unrepeatable = outer.unrepeatable or self.unrepeatable
        if outer.unrepeatable:
            return
        outer.reads.namespaces.update((id(each), each) for each in self._namespaces)
        for code, names in self._ran.items():
            outer.reads.ran.setdefault(code, set()).update(names)
        values = [*self._namespaces, *roots]
        for owner, accessor, key, *_ in self._guards:
            values.append(outer.reads.read(values[owner], accessor, key))
        outer.reads.escape(nests.flatten(result))

    def _read_again(self, roots: Sequence[Any]) -> tuple[list[Any], bool]:
        """Return the values up to the first broken guard, and whether every guard held."""
        values = [*self._namespaces, *roots]
        try:
            for owner, accessor, key, snapshot, same_as in self._guards:
                value = accessor(values[owner], key)
                if not (snapshot(value) if same_as < 0 else value is values[same_as]):
                    return values, False
                values.append(value)
        except Exception:
            # What could be read then cannot be now. Tracing again raises the program's own error.
            return values, False
        return values, True

    def _was_needed(self, owner: Any, accessor: Accessor, key: Any, cells: set[int]) -> bool:
        """A function's parts were noted when it was found, before it was known whether it runs."""
        if type(owner) is not types.FunctionType:
            return True
        if accessor is not accessors.cell:
            return key not in _PARTS_OF_A_CALL or owner.__code__ in self._ran
        is_ours = origins.of(owner.__globals__.get("__name__")) is Origin.RINGLEADER
        return is_ours or id((owner.__closure__ or ())[key]) in cells


def _cells_read(watcher: Watcher) -> Iterator[int]:
    """Yield the ids of the closures' cells that were read. Several functions may share one."""
    for function in watcher.reads.functions():
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if any(name in watcher.reads.ran.get(each, ()) for each in bytecode.nested(code)):
                yield id(cell)


def _hidden_closure(watcher: Watcher, reached: Sequence[Any]) -> str:
    """Describe a closure of the program's that ran, but was neither reached nor made meanwhile."""
    known = {each.__code__ for each in reached if type(each) is types.FunctionType}
    known.update(inner for code in watcher.reads.ran for inner in [*bytecode.nested(code)][1:])
    hidden = (code for code in watcher.programs - known if watcher.reads.ran[code] - {"__class__"})
    return next((f"nothing leads to the variables of {code.co_qualname}" for code in hidden), "")
