"""The native core. Its source is in `native/`."""

from typing import TypeAlias

from ringleader.core.dtypes import Array

_Buffer: TypeAlias = bytes | bytearray | memoryview | Array

def find_kernel(dtype: str, op: str, /) -> int | None:
    """Return the number of the vectorised kernel for a dtype and a reduction, if there is one."""

def fold(kernel: int, out: _Buffer, sources: list[_Buffer], divisor: int, /) -> None:
    """Reduce two or more sources from left to right. Only a mean's kernel divides."""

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
    ) -> bool | None:
        """Reduce into `out`, and return whether the signatures agreed.

        Return None, having done nothing, if the arrays' layout does not suit the kernel.
        """

    def has_arrived(self, rank: int, /) -> bool:
        """Whether a rank has reached the round that this one is in."""

    def interrupt(self) -> None:
        """End this rank's present wait and all its later ones. Any thread may call it."""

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
