"""Where listed tasks have gone that were restarted at other addresses."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias


class Move(NamedTuple):
    """A task's new address. Of two moves of one task, the one with the higher number stands."""

    number: int
    address: str


# Each task's latest move.
Moves: TypeAlias = Mapping[str, Move]


def merge(known: dict[str, Move], heard: Moves) -> list[str]:
    """Add the moves that are news, and return their tasks."""
    news = {task: move for task, move in heard.items() if task not in known or move > known[task]}
    known.update(news)
    return list(news)


def encode(moves: Moves) -> dict[str, Any]:
    """Return the wire form."""
    return {task: move._asdict() for task, move in moves.items()}


def decode(proto: Mapping[str, Any]) -> dict[str, Move]:
    """Invert `encode`."""
    return {task: Move(move.number, move.address) for task, move in proto.items()}
