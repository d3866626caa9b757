"""The native core. Its source is in `native/`."""

from collections.abc import Callable
from typing import Any, TypeAlias

from ringleader.core.dtypes import Array

_Buffer: TypeAlias = bytes | bytearray | memoryview | Array

def find_kernel(dtype: str, op: str, /) -> int | None:
    """Return the number of the vectorised kernel for a dtype and a reduction, if there is one."""

def fold(kernel: int, out: _Buffer, sources: list[_Buffer], divisor: int, /) -> None:
    """Reduce two or more sources from left to right. Only a mean's kernel divides."""

def shared_memory(size: int, /) -> int:
    """Return a descriptor of zeroed memory that has no name, so nothing outlives a kill."""

def arena_bytes(size: int, slot: int, /) -> int:
    """Return how much shared memory an arena needs."""

def pipe_bytes(capacity: int, /) -> int:
    """Return how much shared memory a pipe needs."""

class Arena:
    """One rank's view of a group's shared memory. Waits raise TimeoutError or InterruptedError."""

    def __init__(self, fd: int, rank: int, size: int, slot: int, crowded: bool, /) -> None: ...
    def exchange(
        self, number: int, signature: bytes, timeout: float, payload: _Buffer, /
    ) -> list[bytes] | None:
        """Return every rank's payload, or None if the signatures differ."""

    def all_reduce(
        self, number: int, signature: bytes, timeout: float, kernel: int, x: Array, out: Array, /
    ) -> bool:
        """Reduce packed arrays, and return whether the signatures agreed."""

    def has_arrived(self, rank: int, /) -> bool:
        """Whether a rank has reached the round that this one is in."""

    def interrupt(self) -> None:
        """End this rank's present wait and all its later ones. Any thread may call it."""

class Shortcut:
    """Repeats all-reduces that have passed their checks before.

    It holds `turn`, an RLock, and counts the call in `mesh.calls` as `Communicator.perform` does.
    If the call fails it calls `on_trouble`, which must raise, with the signature, the timeout, when
    it began, and the exception or None for a mismatch. Every other call goes into a ring.
    """

    def __init__(
        self, arena: Arena, turn: Any, mesh: Any, timeout: float, on_trouble: Callable[..., Any], /
    ) -> None: ...
    def remember(self, x: Array, op: str, signature: bytes, kernel: int, /) -> None:
        """Allow `op` on arrays with this one's type, dtype and shape."""

    def all_reduce(self, x: Any, op: Any, out: Any, timeout: Any, /) -> Array | None:
        """Return the result, or None having done nothing if anything is out of the ordinary."""

    def latest_calls(self, count: int, /) -> list[tuple[int, bytes, float, float | None]]:
        """Return each call's number, signature, start, and end if it has one, oldest first."""

class Pipe:
    """One end of a two-way byte stream in shared memory. Nothing blocks."""

    def __init__(self, fd: int, side: bool, capacity: int, /) -> None: ...
    def write(self, data: _Buffer, /) -> int:
        """Write what fits, and return how much that was."""

    def read_into(self, into: memoryview, /) -> int:
        """Read what is there, and return how much that was."""

    def arm(self) -> None:
        """Say that this end is about to sleep."""

    def claim_wakeup(self) -> bool:
        """Whether the other end may be asleep, in which case the caller must wake it."""
