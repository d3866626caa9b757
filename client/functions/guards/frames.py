"""Follows the paths of one frame's code from the variables that it starts with."""

import collections
import enum
import functools
import logging
import re
import types
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from ringleader.client.functions.guards import accessors, bytecode, reads, snapshots
from ringleader.client.functions.guards.accessors import MISSING
from ringleader.client.functions.guards.additions import is_plain_sum
from ringleader.client.functions.guards.origins import Origin
from ringleader.client.functions.guards.paths import Load, Path, Test
from ringleader.client.functions.guards.stores import Stores
from ringleader.client.tensors.tensor import Tensor

_ARRAY_FORM = {"shape", "dtype", "ndim", "size"}
_INDEXED = (list, tuple, collections.deque, np.ndarray)
_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")
# What these are given goes nowhere else.
_REPORTERS = {
    *(id(getattr(owner, name)) for owner in (logging, logging.Logger) for name in _LEVELS),
    *(id(print), id(warnings.warn)),
}


class FrameReader:
    """A value that cannot be known until the code has run is MISSING."""

    def __init__(
        self, stores: Stores, frame: types.FrameType, origin: Origin, is_starting: bool = True
    ) -> None:
        self._stores, self._reads, self._origin = stores, stores.reads, origin
        self._code, self._scan = frame.f_code, bytecode.scan(frame.f_code)
        self._globals, self._builtins = frame.f_globals, frame.f_builtins
        self._locals = dict(frame.f_locals)
        self._noted: set[int] = set()
        for name in self._scan.assigned if is_starting else ():
            self._reads.escape(self._locals.pop(name, None))

    def note(self, starts: Iterable[int]) -> None:
        """Note what some blocks read, and those that may come after them."""
        waiting = list(starts)
        while waiting:
            if (start := waiting.pop()) in self._noted:
                continue
            self._noted.add(start)
            block = self._scan.blocks[start]
            for load in block.loads:
                self._note_load(load)
            if block.test is None or (holds := self._decide(block.test)) is None:
                waiting += block.successors
            else:
                waiting.append(block.successors[not holds])
                names = block.test.left.names | block.test.right.names
                self._stores.if_stored(names, functools.partial(self.note, block.successors))

    def expose(self) -> None:
        """Let all the frame's variables escape, as `locals()` does."""
        for name in self._locals:
            self._reads.escape(self.follow(Path("local", name)))

    def _decide(self, test: Test) -> bool | None:
        left, right = self.follow(test.left), self.follow(test.right)
        if isinstance(left, np.generic) or isinstance(right, np.generic):
            return None  # It may be an array's element, which can change without a store.
        are_simple = all(snapshots.is_plain(x) or isinstance(x, enum.Enum) for x in (left, right))
        if test.operator == "is" and left is not MISSING and (are_simple or right is None):
            return (left is right) == test.expected
        if not (snapshots.is_plain(left) and snapshots.is_plain(right)):
            return None
        return bool(left if test.operator == "bool" else left == right) == test.expected

    def _note_load(self, load: Load) -> None:
        callee = MISSING if load.callee is None else self.follow(load.callee)
        if id(callee.__func__ if type(callee) is types.MethodType else callee) in _REPORTERS:
            return
        if load.purpose == "updated" and self._note_update(load.path):
            return
        value = self.follow(load.path)
        if load.purpose == "compared" and type(value) is types.SimpleNamespace:
            self._reads.escape(self._reads.attribute(value, "__dict__"))
        if load.purpose == "passed" and load.callee and reads.is_followed(callee):
            self._escape_if_stored(load.callee, value)
        elif load.purpose != "identified":
            self._reads.escape(value)

    def _note_update(self, path: Path) -> bool:
        """Return whether `path += ...` needs no more. On a number it is only a side effect."""
        if path.root == "global" and not path.lookups:
            return self._reads.note_addition(self._globals, accessors.entry, path.name)
        if not path.lookups:
            # Its cell was noted when the function was found.
            self._reads.note_addition_to(value := self._locals.get(path.name, MISSING))
            return is_plain_sum(value)
        owner, (kind, key) = self.follow(path.owner), path.lookups[-1]
        if kind == "attribute":
            if owner is MISSING:
                self._reads.read_everywhere(key, "updated")
            return owner is MISSING or self._reads.note_addition(owner, accessors.attribute, key)
        key = self.follow(key)
        if isinstance(owner, dict):
            return _is_key(key) and self._reads.note_addition(owner, accessors.entry, key)
        is_index = type(owner) is list and type(key) is int
        is_number = is_index and snapshots.is_plain(accessors.item(owner, key))
        if is_number or type(owner) is np.ndarray:
            self._reads.note_addition_to(owner)
            return True
        return False

    def follow(self, path: Path) -> Any:
        """Note a path's lookups, and return its value."""
        if path.root == "global" and self._origin is not Origin.PROGRAM:
            for key in (key for kind, key in path.lookups if kind == "item"):
                self._reads.escape(self.follow(key))
            return MISSING
        value, lookups = self._root(path), collections.deque(path.lookups)
        while lookups:
            behind = path._replace(lookups=path.lookups[: -len(lookups)])
            kind, key = lookups.popleft()
            if kind == "length":
                value = self._length(value)
            elif kind == "item":
                value = self._item(value, key)
            elif key in ("get", "__contains__") and lookups and lookups[0][0] == "item":
                value = self._lookup(value, key, lookups.popleft()[1])
            else:
                if key != "__dict__":
                    self._stores.read_if_stored(behind.names, key, key in self._scan.optional)
                value = self._attribute(value, key)
        return value

    def _root(self, path: Path) -> Any:
        name = path.name
        if path.root == "constant":
            return name
        if path.root == "global":
            self._reads.namespaces[id(self._globals)] = self._globals
            if name is None:
                return self._globals
            found = self._reads.read(self._globals, accessors.entry, name)
            return self._builtins.get(name, MISSING) if found is MISSING else found
        if name in self._code.co_freevars:
            self._reads.ran.setdefault(self._code, set()).add(name)
        return self._locals.get(name, MISSING)

    def _attribute(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if name == "__getattribute__":
            self._reads.read_everywhere("*")
        elif name in ("__dict__", "__setattr__"):
            self._stores.store_anything()
        if owner is MISSING:
            self._reads.read_everywhere(name, "optional" if name in self._scan.optional else "used")
        elif kind is str and name in ("format", "format_map"):
            for field in re.findall(r"\.(\w+)", owner):
                self._reads.read_everywhere(field)
        elif kind is np.ndarray and name not in _ARRAY_FORM:
            self._reads.escape(owner)
        elif issubclass(kind, Tensor):
            self._reads.escape(owner)
            # Its properties may be ops, but a subclass may have attributes of its own.
            if name in accessors.own_attributes(owner):
                return self._reads.attribute(owner, name)
        elif not snapshots.is_plain(owner):
            return self._reads.attribute(owner, name)
        return MISSING

    def _item(self, owner: Any, path: Path) -> Any:
        kind, key = type(owner), self.follow(path)
        if isinstance(owner, dict) and kind.__getitem__ is dict.__getitem__ and _is_key(key):
            self._escape_if_stored(path, owner)
            found = self._reads.read(owner, accessors.entry, key)
            if found is MISSING and kind is collections.defaultdict:
                self._reads.escape(self._reads.attribute(owner, "default_factory"))
            return found
        if kind in _INDEXED and type(key) is int:
            self._escape_if_stored(path, owner)
            return self._reads.read(owner, accessors.item, key)
        self._reads.escape(owner)
        self._reads.escape(key)
        return MISSING

    def _lookup(self, owner: Any, method: str, path: Path) -> Any:
        """A dict's `get` and `in` read one entry. Anything else's are ordinary methods."""
        key = self.follow(path)
        is_builtin = isinstance(owner, dict) and getattr(type(owner), method) is vars(dict)[method]
        if is_builtin and _is_key(key):
            self._escape_if_stored(path, owner)
            return self._reads.read(owner, accessors.entry, key)
        self._reads.escape(self._attribute(owner, method))
        self._reads.escape(key)
        if method == "__contains__":
            self._reads.escape(owner)  # It may only have `__iter__`.
        return MISSING

    def _length(self, owner: Any) -> Any:
        if type(owner) in (*_INDEXED, dict, set):
            return self._reads.read(owner, accessors.length)
        self._reads.escape(owner)
        return MISSING

    def _escape_if_stored(self, path: Path, value: Any) -> None:
        if not snapshots.is_plain(value):
            self._stores.if_stored(path.names, functools.partial(self._reads.escape, value))


def _is_key(key: Any) -> bool:
    """Whether a guard may keep and hash `key`."""
    return all(map(_is_key, key)) if type(key) is tuple else snapshots.is_plain(key)
