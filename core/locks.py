"""A condition and a future that Ctrl-C cannot leave locked.

The standard ones take their lock inside a Python function. An interrupt just after that escapes
before the `with` block has begun, and the next thread to want the lock waits for ever.
"""

import concurrent.futures
import operator
import threading
from typing import TypeVar

T = TypeVar("T")


class Condition(threading.Condition):
    """`with` gets the lock's own methods, which are in C."""

    __enter__ = property(operator.attrgetter("_lock.__enter__"))  # type: ignore[assignment]
    __exit__ = property(operator.attrgetter("_lock.__exit__"))  # type: ignore[assignment]


class Future(concurrent.futures.Future[T]):
    """A future with that condition."""

    def __init__(self) -> None:
        super().__init__()
        self._condition = Condition()
