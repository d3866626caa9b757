"""The whole interface between an algorithm and a transport."""

from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

Buffer: TypeAlias = bytes | memoryview


class Step(NamedTuple):
    """Bytes to send to and receive from other ranks, all at once.

    Between two ranks, bytes arrive in the order sent and carry no framing. A step ends when its
    receives are full and, if `flush`, when everything sent so far has left. Until then the
    algorithm must not change a buffer that it has sent.
    """

    sends: Sequence[tuple[int, Buffer]] = ()
    receives: Sequence[tuple[int, memoryview]] = ()
    flush: bool = True


Steps: TypeAlias = Generator[Step, None, T]
