"""Trainer: what the elastic loop needs of the state and of the step that advances it."""

import abc
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ringleader.collective.engine import native_core
from ringleader.collective.group import Group

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})


@dataclasses.dataclass(frozen=True)
class Stop:
    """What a step returns, on every rank, to be the last one: `return rl.Stop(new_state)`."""

    state: Any = None


class Revision(NamedTuple):
    """Names a state. Equal revisions are equal states, and the greater is the more advanced."""

    # How many steps have taken effect.
    steps: int
    # The epoch of the group that made the last of them. Two groups may each have finished one
    # step, and have rounded its sums differently.
    epoch: int
    has_stopped: bool = False


# The state that this process was started with, which other ranks may not share.
INITIAL = Revision(0, -1)
# No state: the initial one has been given up for a transfer, which has not ended.
MISSING = Revision(-1, -1)


class Trainer(abc.ABC):
    """Holds one rank's state."""

    revision = INITIAL

    def begin(self, world: Group) -> None:  # noqa: B027
        """Prepare to take steps in a new group, whose ranks all have the same revision."""

    @abc.abstractmethod
    def step(self, world: Group) -> None:
        """Take the next step, and advance the revision."""

    @abc.abstractmethod
    def recover(self) -> None:
        """Prepare to regroup: undo any step or transfer that failed. The revision may go back."""

    @abc.abstractmethod
    def finish(self, world: Group) -> None:
        """Give every rank the same bits, after the last step. It is a collective."""

    @abc.abstractmethod
    def snapshot(self) -> Any:
        """Return the state in a form that later steps leave alone, or None if it cannot be yet."""

    @abc.abstractmethod
    def load(self, state: Any, revision: Revision) -> None:
        """Adopt a snapshot that a checkpoint held."""

    @abc.abstractmethod
    def send(self, world: Group, destination: int) -> None:
        """Send the state to a rank that lacks it."""

    @abc.abstractmethod
    def receive(self, world: Group, source: int, revision: Revision) -> None:
        """Adopt what `send` sends."""


def rebuilt(item: Any, convert: Callable[[Any], Any]) -> Any:
    """Return a state in new dicts, lists and tuples, with all but its scalars converted."""
    if (kind := type(item)) in _SCALARS:
        return item
    if isinstance(item, dict):
        result = item.copy() if kind is dict else copy.copy(item)
        for key, value in item.items():
            result[key] = rebuilt(value, convert)
        return result
    if isinstance(item, list | tuple):
        items = [rebuilt(each, convert) for each in item]
        return kind._make(items) if hasattr(kind, "_fields") else kind(items)
    return item if isinstance(item, np.generic | int | float | str) else convert(item)


def rebuilder(convert: Callable[[Any], Any], *, freezes: bool = False) -> Callable[[Any], Any]:
    """Return `rebuilt` for one conversion, fast enough for every step if there is a native core.

    `freezes` says that the conversion only makes an array read-only, which C can do by itself.
    """
    in_python = functools.partial(rebuilt, convert=convert)
    if not native_core.AVAILABLE:
        return in_python
    return functools.partial(native_core.native.copy_state, in_python, freezes)
