"""What traced code adds to without looking, as in `self.calls += 1` and `log.append(x)`.

That is a side effect, and needs no guard. But other code may go on to read the sum, and its guard
must then have the value from before.
"""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ringleader.client.functions.guards import accessors, snapshots
from ringleader.client.functions.guards.accessors import Accessor

_CONTENTS = (accessors.items, accessors.elements)


class Addition(NamedTuple):
    """A place, and what it held before the first addition."""

    owner: Any
    accessor: Accessor
    key: Any
    before: Any


def is_plain_sum(value: Any) -> bool:
    """Whether `value += ...` is only a side effect in Python. On a variable it is an op."""
    return snapshots.is_plain(value) or type(value) in (list, tuple, np.ndarray)


class Additions:
    """The additions that nothing has read yet."""

    def __init__(self) -> None:
        self._unread: dict[int, dict[Any, Addition]] = collections.defaultdict(dict)

    def add(self, addition: Addition) -> None:
        """Keep an addition, unless its place already has one."""
        self._unread[_home(addition.owner)].setdefault((addition.accessor, addition.key), addition)

    def take(self, owner: Any, accessor: Accessor, key: Any) -> Iterator[Addition]:
        """Remove and yield those that a read may show."""
        is_attribute = accessor in (accessors.attribute, accessors.definition)
        holders = (owner, *accessors.classes(owner)) if is_attribute else (owner,)
        for holder in holders if self._unread else ():
            unread = self._unread.get(_home(holder), {})
            for place, addition in list(unread.items()):
                if addition.accessor in _CONTENTS:
                    is_shown = not is_attribute
                else:
                    is_shown = accessor in _CONTENTS or addition.key == key
                if is_shown:
                    yield unread.pop(place)


def _home(owner: Any) -> int:
    """An object and its `__dict__` are one place, as are a module and its globals."""
    attributes = accessors.own_attributes(owner)
    return id(attributes if type(attributes) is dict else owner)
