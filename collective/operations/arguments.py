"""Checks on the arguments that several collectives share."""

from typing import Any

from ringleader.core.arguments import integer
from ringleader.core.dtypes import Shape
from ringleader.core.errors import InvalidArgumentError
from ringleader.core.text import quoted


def rank_in(size: int, value: Any, name: str) -> int:
    """Check an argument that names a rank."""
    if not 0 <= (rank := integer(value, name)) < size:
        raise InvalidArgumentError(f"{name} must be a rank from 0 to {size - 1}, not {rank}")
    return rank


def row_counts(shape: Shape, size: int, counts: Any = None) -> list[int]:
    """Return how many of an array's rows go to each rank: by default, as `array_split` says."""
    if not shape:
        raise InvalidArgumentError("a scalar cannot be split: it has no axis 0")
    if counts is None:
        each, extra = divmod(shape[0], size)
        return [each + 1] * extra + [each] * (size - extra)
    rows = [integer(count, "each of counts") for count in counts]
    if len(rows) != size or min(rows) < 0 or sum(rows) != shape[0]:
        raise InvalidArgumentError(
            f"counts must be {size} numbers, 0 or more, that add up to {shape[0]}, "
            f"not {quoted(rows)}"
        )
    return rows
