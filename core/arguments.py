"""Reads users' arguments that must be integers."""

import math
import operator
from collections.abc import Iterable
from typing import Any

from ringleader.core.errors import InvalidArgumentError, InvalidTypeError
from ringleader.core.text import quoted


def integer(value: Any, name: str) -> int:
    """Read one integer."""
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{name} must be an integer, not {quoted(value)}") from None


def integer_within(value: Any, name: str, lowest: int, highest: float = math.inf) -> int:
    """Read one integer that must lie between two limits, or be one of them."""
    if not lowest <= (number := integer(value, name)) <= highest:
        limits = f"{lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"
        raise InvalidArgumentError(f"{name} must be {limits}, not {number}")
    return number


def integers(value: Any, name: str) -> tuple[int, ...]:
    """Read one integer, or several."""
    if type(value) is int:
        return (value,)
    try:
        several = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        return tuple(map(operator.index, value if several else [value]))
    except TypeError:
        raise InvalidTypeError(f"{name} must be made of integers, not {quoted(value)}") from None
