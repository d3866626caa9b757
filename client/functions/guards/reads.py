"""The values that traced code may read, each noted before the code gets to it.

Where a path leads, such as `self.config["rate"]`, exactly its lookups are noted. A value that is
then used in some other way has *escaped*: it may turn up anywhere. All the items of a container
that has escaped are noted. So are those attributes of an escaped object that any of the code
reads from an object that no path leads to, such as `layer.scale` in a loop.
"""

import array
import collections
import contextvars
import fnmatch
import functools
import inspect
import io
import operator
import queue
import socket
import sys
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ringleader.client.dispatch.values import BorrowedValue
from ringleader.client.functions.guards import accessors, origins, snapshots
from ringleader.client.functions.guards.accessors import MISSING, Accessor
from ringleader.client.functions.guards.additions import Addition, Additions, is_plain_sum
from ringleader.client.functions.guards.origins import Origin
from ringleader.client.tensors import nests
from ringleader.client.tensors.tensor import Tensor

_CONTAINERS: tuple[type[Any], ...] = (
    *(collections.OrderedDict, dict, list, tuple, set, frozenset, collections.deque),
    *(types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items())),
)
_BUFFERS = (np.ndarray, np.void, bytearray, memoryview, array.array)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_CACHED = type(functools.cache(print))
# A container's and a file's methods that tell their caller nothing.
_WRITERS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "update"),
    *("flush", "write", "writelines"),
}
# How Python itself gets from a wrapper or a descriptor to a function.
_WRAPPING = {"__wrapped__", "__func__", "__self__", "fget", "fset"}
# With these, code in C reads attributes whose names are not in the bytecode.
_REFLECTIVE = (operator.attrgetter, operator.methodcaller, getattr, hasattr, vars)
# These give all that is in an object. What the code puts there later has escaped on its way.
_WHOLE = (
    accessors.items,
    accessors.elements,
    accessors.state,
    accessors.matching,
    accessors.itself,
)


class Read(NamedTuple):
    """What an accessor gave at first."""

    value: Any
    snapshot: snapshots.Snapshot
    watched: Sequence[weakref.ref[Any]] = ()
    # True if the snapshot leaves out what is in the value.
    is_shallow: bool = False
    # True if the accessor makes a new object each time, such as a bound method.
    is_new: bool = False


class Reads:
    """All that has been noted, also of objects that the traced code made for itself."""

    def __init__(self) -> None:
        # The globals and the modules from which the program's paths start, by id.
        self.namespaces: dict[int, Any] = {}
        # The code that ran, with the free variables that it read.
        self.ran: dict[types.CodeType, set[str]] = {}
        # Both hold their objects, so that no id is used twice.
        self._reads: dict[int, tuple[Any, dict[tuple[Accessor, Any], Read]]] = {}
        self._escaped: dict[int, Any] = {}
        self._additions = Additions()
        self._unvisited: list[Any] = []
        # The escaped objects that have attributes, with the names that each has.
        self._objects: list[tuple[Any, set[str]]] = []
        self._everywhere = dict[tuple[str, str], None]()

    def of(self, owner: Any) -> Mapping[tuple[Accessor, Any], Read]:
        """Return what was read from one object."""
        return self._reads[id(owner)][1] if id(owner) in self._reads else {}

    def functions(self) -> list[types.FunctionType]:
        """Return the functions that have been found."""
        return [each for each, _ in self._reads.values() if type(each) is types.FunctionType]

    def _of(self, owner: Any) -> dict[tuple[Accessor, Any], Read]:
        return self._reads.setdefault(id(owner), (owner, {}))[1]

    def read(self, owner: Any, accessor: Accessor, key: Any = None) -> Any:
        """Return what an accessor gives now, and note it if it is the first time."""
        for addition in self._additions.take(owner, accessor, key):
            self._of(addition.owner).setdefault((addition.accessor, addition.key), addition.before)
        known = self._of(owner)
        first = known.get((accessor, key))
        if first and accessor in _WHOLE:
            return first.value
        try:
            value = accessor(owner, key)
        except Exception:
            # It cannot be looked at, so it may have changed at any time.
            known[accessor, key] = Read(MISSING, snapshots.never)
            return MISSING
        if first is None:
            first = _first_read(value, accessor)
            again = accessor(owner, key) if first.is_shallow else value
            known[accessor, key] = first._replace(is_new=again is not value)
            if again is not value and not first.snapshot(again):
                return MISSING  # No guard can hold, and each new object might lead to another.
        elif first.is_new and first.snapshot(value):
            # What is read from it later must be found under the first.
            return value if isinstance(value, _METHODS) and value != first.value else first.value
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        """Note an attribute and return it, or MISSING if only running code would tell."""
        is_inherited = name not in accessors.own_attributes(owner) and not isinstance(owner, type)
        if is_inherited and _is_programs(type(owner)):
            # The object may be one that the traced code made, of a class from outside.
            found = self.read(type(owner), accessors.definition, name)
            if inspect.isfunction(found):
                self.escape(found)
        if not accessors.is_computed(owner, name):
            return self.read(owner, accessors.attribute, name)
        self.escape(self.read(owner, accessors.definition, name))
        self.escape(owner)
        return MISSING

    def note_addition(self, owner: Any, accessor: Accessor, key: Any) -> bool:
        """Note a `+=` on an attribute or an entry, and return True, if it is only a side effect."""
        if accessor is accessors.attribute and accessors.is_computed(owner, key):
            return False
        value = accessor(owner, key)
        if not (is_plain_sum(value) or (value is MISSING and accessor is accessors.entry)):
            return False
        self._additions.add(Addition(owner, accessor, key, _first_read(value, accessor)))
        self.note_addition_to(value)
        return True

    def note_addition_to(self, value: Any) -> None:
        """Note that a container or an array is added to in place."""
        if isinstance(value, _CONTAINERS):
            accessor, key = accessors.items, _base(value)
            before = _first_read(accessor(value, key), accessor)
            self._additions.add(Addition(value, accessor, key, before._replace(is_new=True)))
        elif isinstance(value, np.ndarray):
            before = _first_read(value, accessors.elements)
            self._additions.add(Addition(value, accessors.elements, None, before))

    def escape(self, value: Any) -> None:
        """Note all that unknown code could learn from a value."""
        if value is MISSING or snapshots.is_plain(value) or id(value) in self._escaped:
            return
        self._escaped[id(value)] = value
        self._unvisited.append(value)
        # A chain of objects may be longer than the stack is deep, so the first caller visits all.
        if len(self._unvisited) == 1:
            for each in self._unvisited:
                self._visit(each)
            self._unvisited.clear()

    def read_everywhere(self, name: str, how: str = "used") -> None:
        """Note an attribute, or all that match a pattern, of every object that ever escapes.

        If it is "optional", so is its absence. If it is only "updated", a number is left out.
        """
        if (name, how) not in self._everywhere:
            self._everywhere[name, how] = None
            for owner, names in self._objects[:]:
                self._read_from(owner, names, name, how)

    def _read_from(self, owner: Any, names: set[str], name: str, how: str) -> None:
        if "*" in name:
            self.read(owner, accessors.matching, name)
            self._escape_attributes(owner, fnmatch.filter(_settings(owner), name))
        elif how == "optional" or (
            name in names
            and not (how == "updated" and self.note_addition(owner, accessors.attribute, name))
        ):
            self._escape_attributes(owner, [name])

    def _escape_attributes(self, owner: Any, names: Iterable[str]) -> None:
        for name in names:
            self.escape(self.attribute(owner, name))

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, Tensor):
            for index, leaf in enumerate(value._described.leaves()):
                if isinstance(leaf, BorrowedValue):
                    self.escape(self.read(value, accessors.borrowed, index))
            if _is_programs(type(getattr(value._described.device, "custom", None))):
                self.escape(self.read(value, accessors.device))
        elif any(kind is each or value is each for each in _REFLECTIVE):
            self.read_everywhere("*")
        elif issubclass(kind, _METHODS):
            self._visit_method(value)
        elif value is not sys.modules:
            self._visit_contents(value)
            if kind not in _CONTAINERS and kind not in _BUFFERS:
                self._visit_attributes(value)

    def _visit_method(self, method: Any) -> None:
        owner = self.read(method, accessors.attribute, "__self__")
        if type(method) is types.MethodType:
            self.escape(self.read(method, accessors.attribute, "__func__"))
        is_writable = isinstance(owner, (*_CONTAINERS, io.IOBase))
        if is_writable and getattr(method, "__name__", "") in _WRITERS:
            self.note_addition_to(owner)
        elif not (is_followed(method) or isinstance(owner, types.ModuleType)):
            self.escape(owner)

    def _visit_contents(self, value: Any) -> None:
        kind = type(value)
        if kind is types.FunctionType:
            self._visit_function(value)
        elif issubclass(kind, _CONTAINERS):
            self._read_items(value, escape=True)
        elif issubclass(kind, functools.partial):
            self.escape(self.read(value, accessors.attribute, "func"))
            for name in ("args", "keywords"):
                given = self.read(value, accessors.attribute, name)
                self._read_items(given, escape=not is_followed(value.func))
        elif issubclass(kind, accessors.GENERATORS):
            self.read(value, accessors.state)
        elif issubclass(kind, _BUFFERS) or (hasattr(kind, "__array__") and _is_programs(kind)):
            elements = self.read(value, accessors.elements)
            if elements is not MISSING and elements.dtype.hasobject:
                self.escape(self.read(value, accessors.objects))
        elif issubclass(kind, weakref.ref | contextvars.ContextVar) or _is_singleton(value):
            self.escape(self.read(value, accessors.referent))
        elif issubclass(kind, queue.SimpleQueue | socket.socket):
            self.read(value, accessors.itself)
        elif issubclass(kind, Iterator):
            is_output = issubclass(kind, io.IOBase) and (value.closed or not value.readable())
            if not (is_output or inspect.isfunction(kind.__next__)):
                self.read(value, accessors.itself)
        elif issubclass(kind, type) and _is_programs(value):
            self._visit_class(value)

    def _visit_class(self, kind: type) -> None:
        if kind.__bases__ != (object,):
            self.escape(self.read(kind, accessors.attribute, "__bases__"))
        for name, member in list(vars(kind).items()):
            # Python calls these without their names being in any code.
            if name.endswith("__") and callable(getattr(member, "__func__", member)):
                self.escape(self.read(kind, accessors.attribute, name))

    def _visit_function(self, function: types.FunctionType) -> None:
        """Note a closure and defaults without escaping them: its frame will show their use."""
        cells = range(len(function.__closure__ or ()))
        origin = origins.of(function.__globals__.get("__name__"))
        if origin is Origin.RINGLEADER:
            # Its frame is not followed, and it may call what it holds of the program's.
            for index in cells:
                held = accessors.cell(function, index)
                if isinstance(held, weakref.ref) or _functions_in(held):
                    self.escape(self.read(function, accessors.cell, index))
            return
        for index in cells:
            self.read(function, accessors.cell, index)
        if origin is Origin.PROGRAM:
            self.read(function, accessors.attribute, "__code__")
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self._read_items(self.read(function, accessors.attribute, name), escape=False)

    def _read_items(self, container: Any, escape: bool) -> None:
        base = _base(container)
        items = self.read(container, accessors.items, base)
        if items is not MISSING and not all(map(snapshots.is_plain, items)):
            for index in range(len(items)):
                item = self.read(items, accessors.item, index)
                if escape:
                    self.escape(item)

    def _visit_attributes(self, owner: Any) -> None:
        names = {name for name in accessors.own_attributes(owner) if isinstance(name, str)}
        is_class, is_module = isinstance(owner, type), isinstance(owner, types.ModuleType)
        module = owner.__name__ if is_module else (owner if is_class else type(owner)).__module__
        origin = origins.of(module)
        if origin is Origin.SILENT or (is_class and origin is not Origin.PROGRAM):
            return
        if isinstance(owner, property | staticmethod | classmethod):
            names |= {"fget", "fset"} if isinstance(owner, property) else {"__func__"}
        self._escape_attributes(owner, names & _WRAPPING)
        if isinstance(owner, functools.cached_property | functools.partialmethod):
            self._escape_attributes(owner, names & {"func", "args", "keywords"})
        if origin is Origin.RINGLEADER:
            self._escape_attributes(owner, _functions_in(owner))
            return
        if origin is Origin.PROGRAM and not (is_class or is_module):
            self.escape(self.read(owner, accessors.class_of))
        for each in () if inspect.isfunction(owner) else accessors.classes(owner):
            if each not in (object, type):
                names.update(vars(each))
        self._objects.append((owner, names))
        for name, how in list(self._everywhere):
            self._read_from(owner, names, name, how)
        # ringleader takes these apart, in frames that are not followed.
        if nests.is_record(owner):
            self._escape_attributes(owner, type(owner).__dataclass_fields__)
        elif isinstance(owner, collections.ChainMap | collections.UserDict | collections.UserList):
            self._escape_attributes(owner, names & {"data", "maps"})


def is_followed(callee: Any) -> bool:
    """Whether a call's arguments will all be seen in a frame of the program's."""
    function = callee.__func__ if type(callee) is types.MethodType else callee
    if type(function) is not types.FunctionType:
        return False
    return origins.of(function.__globals__.get("__name__")) is Origin.PROGRAM


def _settings(owner: Any) -> list[str]:
    """The attributes that a pattern may stand for. Those of Python's own types lead everywhere."""
    if isinstance(owner, types.ModuleType) and origins.of(owner.__name__) is not Origin.PROGRAM:
        return []
    holders = [owner, *filter(_is_programs, accessors.classes(owner))]
    names = {name for each in holders for name in accessors.own_attributes(each)}
    return [name for name in names if isinstance(name, str) and not name.endswith("__")]


def _base(container: Any) -> type:
    return next(each for each in _CONTAINERS if isinstance(container, each))


def _is_programs(kind: type) -> bool:
    return origins.of(kind.__module__) is Origin.PROGRAM


def _functions_in(ours: Any) -> list[str]:
    return [name for name, held in accessors.own_attributes(ours).items() if is_followed(held)]


def _first_read(value: Any, accessor: Accessor) -> Read:
    if accessor is accessors.elements:
        if value.dtype.hasobject:
            return Read(value, lambda now: now.dtype.hasobject)
        return Read(value, snapshots.of_elements(value))
    if accessor in (accessors.state, accessors.matching):
        return Read(value, lambda now: bool(now == value))
    if accessor is accessors.itself:
        return Read(value, snapshots.never)
    if accessor is accessors.items:
        if all(map(snapshots.is_plain, value)):
            return Read(value, snapshots.of_plain_items(value))
        count = len(value)
        return Read(value, lambda now: len(now) == count, is_shallow=True)
    watched: list[weakref.ref[Any]] = []
    return Read(value, snapshots.take(value, watched), watched, is_shallow=True)


def _is_singleton(value: Any) -> bool:
    code = getattr(value.__wrapped__, "__code__", None) if type(value) is _CACHED else None
    return code is not None and not inspect.signature(value).parameters
