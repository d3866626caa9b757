"""Expressions that only look something up, such as `self.config["rate"]`, and their uses."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, Literal, NamedTuple, TypeAlias

Lookup: TypeAlias = Literal["attribute", "item", "length"]
# A path's value may be used in any way, passed to a call, compared by `==` or `<`, identified by
# `is` or by a store into it, or updated, as in `n += 1`.
Purpose: TypeAlias = Literal["used", "passed", "compared", "identified", "updated"]

# Among the names of variables and attributes, this stands for any container's items.
ITEMS = "[]"


class Path(NamedTuple):
    """A variable or a constant, and then attributes, items (whose keys are paths) and lengths.

    A global without a name is `globals()`. `d.get(k)` and `k in d` are an item of the method.
    """

    root: Literal["local", "global", "constant", "unknown"]
    name: Any = None
    lookups: tuple[tuple[Lookup, Any], ...] = ()

    def then(self, kind: Lookup, key: Any = None) -> Path:
        """Return a path that is one lookup longer."""
        return Path(self.root, self.name, (*self.lookups, (kind, key)))

    @property
    def owner(self) -> Path:
        """The path that is one lookup shorter."""
        return Path(self.root, self.name, self.lookups[:-1])

    @property
    def without_get(self) -> Path:
        """`d[k]`, if this is `d.get(k)`."""
        is_get = self.lookups[-2:-1] == (("attribute", "get"),)
        return self.owner.owner.then(*self.lookups[-1]) if is_get else self

    @property
    def names(self) -> set[str]:
        """What a store would have to name, to make the path lead elsewhere."""
        names = {self.name} if self.root in ("local", "global") else set()
        for kind, key in self.lookups:
            names.add(key if kind == "attribute" else ITEMS)
            if kind == "item":
                names |= key.names
        return names

    def is_fixed(self, assigned: Container[str]) -> bool:
        """Whether it depends only on what a frame has as it starts."""
        if self.root == "unknown" or (self.root == "local" and self.name in assigned):
            return False
        return all(key.is_fixed(assigned) for kind, key in self.lookups if kind == "item")


UNKNOWN = Path("unknown")


class Load(NamedTuple):
    """A path that code evaluates. If its value goes into an argument, `callee` is what gets it."""

    path: Path
    purpose: Purpose
    callee: Path | None = None


class Test(NamedTuple):
    """A branch's condition: that `left is right`, `left == right` or `bool(left)` is `expected`."""

    left: Path
    operator: Literal["is", "==", "bool"]
    right: Path
    expected: bool = True
