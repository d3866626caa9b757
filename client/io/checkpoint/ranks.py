"""Takes the ranks of a group through a save or a restore together, so that all succeed or fail."""

from collections.abc import Callable
from typing import Any, TypeVar

from grpc import StatusCode

from ringleader.collective.group import Group
from ringleader.core.errors import InvalidTypeError, MismatchError, error_class, translate

T = TypeVar("T")


class Ranks:
    """A group, or with None this process alone."""

    def __init__(self, group: Group | None) -> None:
        if not isinstance(group, Group | None):
            raise InvalidTypeError(f"group must be a Group, not a {type(group).__name__}")
        self._group = group
        self.rank = 0 if group is None else group.rank

    def all(self, action: Callable[..., T], *arguments: Any) -> T:
        """Return this rank's result, once every rank has its own. If one fails, they all raise."""
        try:
            result = action(*arguments)
        except Exception as error:
            told = translate(error)
            self.all_gather([told.code.name, type(told).__name__, str(told)])
            raise
        for rank, failure in enumerate(self.all_gather(None)):
            if failure:
                code, name, message = failure
                raise error_class(StatusCode[code], name)(f"on rank {rank}: {message}")
        return result

    def first(self, action: Callable[[], Any]) -> Any:
        """Like `all`, for something that only rank 0 does. The others get None."""
        return self.all(lambda: None if self.rank else action())

    def agree(self, call: str) -> None:
        """Raise unless every rank is making the same call."""
        calls = self.all_gather(call)
        for rank, other in enumerate(calls):
            if other != calls[0]:
                raise MismatchError(f"rank 0 called {calls[0]}, but rank {rank} called {other}")

    def all_gather(self, value: Any) -> Any:
        """Return every rank's value."""
        return [value] if self._group is None else self._group.all_gather_object(value)

    def broadcast(self, value: Any) -> Any:
        """Return rank 0's value."""
        return value if self._group is None else self._group.broadcast_object(value)
