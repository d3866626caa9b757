"""The native core. Its source is in `native/`, and `lanes.py` describes its lanes."""

from collections.abc import Callable
from typing import Any

from ringleader.collective.engine.lanes import CollectiveLane, MessageLane
from ringleader.core.dtypes import Array

def Collectives(owner: Any, rank: int, size: int, timeout: float, /) -> CollectiveLane: ...
def Messages(owner: Any, rank: int, size: int, timeout: float, /) -> MessageLane: ...
def Plan(*fields: Any) -> Any:
    """Return the C form of a plan. `plan.Plan.native` lists the fields."""

def ring_memory(capacity: int, /) -> int:
    """Return a descriptor of memory for a `Ring`. It has no name, so nothing outlives a kill."""

def Ring(fd: int, side: bool, /) -> Any:
    """Map one end of a two-way byte stream in shared memory, for a native lane to use."""

def board_memory(size: int, /) -> int:
    """Return the same for the `Board` of a group of `size` ranks."""

def Board(fd: int, rank: int, size: int, /) -> Any:
    """Map memory that a whole group shares, for a native lane to take over."""

def sent_bytes() -> dict[str, int]:
    """Return what this process's lanes have ever sent by themselves, over "shm" and "tcp"."""

def find_kernel(dtype: str, op: str, /) -> int:
    """Return the number of the vectorised kernel for a dtype and a reduction, or -1."""

def parse_frame(data: bytes, ranks: int, /) -> tuple[tuple[int, ...], bytes, int] | None:
    """Return the header, layout and row size that a lane would read, or None if it would refuse."""

def fingerprint(arrays: tuple[Any, ...], writable: bool, /) -> bytes | None:
    """Return bytes that stand for the arrays' dtypes and shapes.

    Return None unless they are all NumPy arrays of numbers in this machine's byte order, and if
    asked, writable and contiguous.
    """

def empty_like(arrays: dict[Any, Array], /) -> dict[Any, Array]:
    """Return a dict with a new contiguous array like each."""

def copy_state(other: Callable[[Any], Any], freezes: bool, state: Any, /) -> Any:
    """Return a state in new dicts, lists and tuples, with `other` applied to all but its scalars.

    With `freezes`, its NumPy arrays are instead made read-only.
    """
