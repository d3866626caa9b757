"""Reads users' arguments that must be integers."""

import operator
from collections.abc import Iterable
from typing import Any

from ringleader.core.errors import InvalidTypeError
from ringleader.core.text import quoted


def integer(value: Any, name: str) -> int:
    """Read one integer."""
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{name} must be an integer, not {quoted(value)}") from None


def integers(value: Any, name: str) -> tuple[int, ...]:
    """Read one integer, or several."""
    if type(value) is int:
        return (value,)
    try:
        several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        return tuple(map(operator.index, value if several else [value]))
    except TypeError:
        raise InvalidTypeError(f"{name} must be made of integers, not {quoted(value)}") from None
