"""Stores: the names that traced code assigns, which may make a path lead to another object."""

import collections
import functools
from collections.abc import Callable, Iterable

from ringleader.client.functions.guards.reads import Reads


class Stores:
    """The names so far, and what more must be noted if another is assigned."""

    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.fallbacks: dict[str, list[Callable[[], None]]] = collections.defaultdict(list)
        self._stored: set[str] = set()
        self._following: set[tuple[str, str]] = set()
        self._stores_anything = False

    def if_stored(self, names: set[str], fallback: Callable[[], None]) -> None:
        """Call `fallback` if the code may assign one of `names`.

        A path is followed as its frame starts. The code may make it lead elsewhere, and back again
        before a guard could see that.
        """
        if names & self._stored or (names and self._stores_anything):
            fallback()
        else:
            for name in names:
                self.fallbacks[name].append(fallback)

    def read_if_stored(self, names: set[str], attribute: str, is_optional: bool) -> None:
        """Note an attribute of whatever a path may come to lead to."""
        new = {name for name in names if (name, attribute) not in self._following}
        self._following.update((name, attribute) for name in new)
        how = "optional" if is_optional else "used"
        self.if_stored(new, functools.partial(self.reads.read_everywhere, attribute, how))

    def note(self, names: Iterable[str]) -> None:
        """Note that the code may assign these."""
        for name in names:
            self._stored.add(name)
            for fallback in self.fallbacks.pop(name, ()):
                fallback()

    def store_anything(self) -> None:
        """Note that the code assigns attributes that it does not name."""
        self._stores_anything = True
        self.note([*self.fallbacks])
