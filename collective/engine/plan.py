"""A `Plan` is what a lane needs to know of one kind of call, and a `Part` holds a call's arrays."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ringleader.collective.engine import dtype_names, native_core
from ringleader.collective.engine.reduction import Reduction
from ringleader.core.dtypes import Array, DType

# Every collective is an all-gather, varied by these flags: each rank sends a *block* of rows to
# each rank, and the result is the blocks that arrive, joined in rank order.
FROM_ROOT = 1  # Only the root sends, so only it knows the dtype and the shape.
TO_ROOT = 2  # Only the root receives.
SPLITS = 4  # Each receiver gets its own share of the rows, rather than all of them.
REDUCES = 8  # The blocks are reduced to one.
STACKS = 16  # A whole input counts as one row.
PREFIX = 32  # A rank receives from itself and the ranks before it,
EXCLUSIVE = 64  # or from those before it alone.
NO_DATA = 128  # Nothing is sent.
REJECTS = 256  # This rank cannot make the call, and joins the header exchange to say so.
# These are for messages.
OF_MESSAGE, OF_OBJECT = 512, 1024


class CompiledVariant(NamedTuple):
    """A compiled schedule, for calls whose largest block has up to `max_block_bytes`."""

    max_block_bytes: int
    code: bytes
    # One that sends the same bytes, for an all-to-all whose output is its input.
    in_place_code: bytes | None = None


@dataclasses.dataclass(eq=False)
class Plan:
    """One kind of call on one dtype, at any shape.

    Ranks agree on the call if they have the same `signature`. If no rank's input is larger than
    `inline_bytes`, the data travels in the header exchange. Otherwise the first choice that suits
    runs. It reads the input in `shares` equal parts, side by side.
    """

    signature: bytes
    flags: int
    dtype: DType | None
    root: int = 0
    reduction: Reduction | None = None
    inline_bytes: int = 0
    choices: Sequence[CompiledVariant] = ()
    shares: int = 1

    def __post_init__(self) -> None:
        self.digest = int.from_bytes(hashlib.sha256(self.signature).digest()[:8], "little")
        self.dtype_name = b"" if self.dtype is None else dtype_names.encode(self.dtype)
        reduction = self.reduction
        self.identity = reduction.identity() if reduction and self.flags & EXCLUSIVE else b""

    @functools.cached_property
    def native(self) -> Any:
        """The same for the native core."""
        core, reduction = native_core.native, self.reduction
        return core.Plan(
            *(self.signature, self.digest, self.flags, self.root, self.dtype, self.dtype_name),
            *(self.inline_bytes, tuple(self.choices)),
            core.find_kernel(self.dtype_name.decode(), reduction.op) if reduction else -1,
            reduction.reduce_raw if reduction else None,
            reduction.wide.itemsize if reduction else 1,
            self.identity,
        )


class Staging(Protocol):
    """Copies a request's arrays from a GPU and back, while its lane works on them.

    A lane polls it, holding its own lock. No method waits, and an error breaks the lane.
    """

    # The lane's latest question found it waiting for the GPU.
    is_waiting: bool

    def start(self, parts: Sequence["Part"]) -> None:
        """For the lane's owner: begin the downloads, just before submitting the parts."""

    def can_begin(self) -> bool:
        """Whether the caller's earlier kernels are done, and pieces and small inputs have come."""

    def is_filled(self) -> bool:
        """Whether every input has come."""

    def filled(self, address: int, size: int) -> int:
        """Return how many of some bytes, from the first, are not waiting for a download."""

    def allocate(self, layout: bytes, rows: int) -> Array | None:
        """Return the target for a part that has none, or None to have the lane make it."""

    def wrote(self, spans: bytes) -> None:
        """Take the addresses and sizes of what has been written, so that uploads can start early.

        A lane that reports some of its writes to an array must report every later one.
        """

    def finish(self, size: int | None) -> bool:
        """Upload the results, or a message of `size` bytes. Return whether they are complete."""

    def give_back(self) -> None:
        """For the owner, after a failure: have the caller's later kernels wait for the copies."""


class Part(NamedTuple):
    """A call's input and output, contiguous and of the plan's dtype. A dict may need several parts.

    Without a `target`, the lane makes the result. `packed` and `unpacked` are *pieces*: arrays that
    are copied into `source` before the first part runs, and out of `target` after the last. The C
    engine uses pieces in place if it can (`native/pieces.c`), and then leaves those two untouched.
    """

    plan: Plan
    source: Array | None = None
    target: Array | None = None
    # The rows that go to each rank, and those that must come from each: see `encode_counts`.
    counts: bytes | None = None
    out_counts: bytes | None = None
    packed: tuple[Array, ...] | None = None
    unpacked: tuple[Array, ...] | None = None
    # In the first part, for the whole request, if any of its arrays stand for ones on a GPU.
    staging: Staging | None = None


@functools.lru_cache(1024)
def message_plan(dtype: DType | None, is_object: bool = False) -> Plan:
    """Return the plan for messages of a dtype, or with None for a receive of any."""
    return Plan(b"", OF_MESSAGE | OF_OBJECT * is_object, dtype)
