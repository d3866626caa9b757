"""Reads a batch of ops. proto/worker.proto gives the format."""

import functools
from typing import Any, TypeAlias

from ringleader.core import encoding
from ringleader.core.device_name import gpu_numbered
from ringleader.core.dtypes import Array
from ringleader.core.errors import InvalidArgumentError, RingleaderError
from ringleader.core.ops import OpDef, find_op
from ringleader.proto.worker_pb2 import Batch, Op

MAX_BATCH_OPS = 4096
_MAX_PROGRAM_LENGTH = 1 << 20
# Names and sites are kept after their ops, so their length is bounded.
MAX_LABEL_LENGTH = 256
_TOO_MANY = f"a batch may have at most {MAX_BATCH_OPS:,} ops"


class DecodedOp:
    """An `Op` message, decoded lazily and once for all the instructions that use it."""

    def __init__(self, message: Op) -> None:
        self.message = message
        self.name, self.site = message.name[:MAX_LABEL_LENGTH], message.site[-MAX_LABEL_LENGTH:]
        self.generation, self.trivial = message.generation, message.trivial
        self.donates = message.donates
        self.devices = list(message.devices)
        self.gpu = gpu_numbered(self.devices[0]) if self.devices else None
        self.error: RingleaderError | None = None
        if message.HasField("error"):
            self.error = encoding.decode_error(message.error)

    @functools.cached_property
    def definition(self) -> OpDef:
        """The op's entry in the table."""
        return find_op(self.message.name, self.message.module)

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """The op's attributes."""
        encoded = self.message.attributes
        return {name: encoding.decode_attribute(encoded[name]) for name in encoded}

    @functools.cached_property
    def constants(self) -> list[Array]:
        """The inputs that came with the op."""
        return [*map(encoding.decode_tensor, self.message.constants)]


# A handle to release, or an op with its id and its inputs' handles.
Instruction: TypeAlias = int | tuple[DecodedOp, int, list[int]]


def read_program(batch: Batch) -> tuple[list[Instruction], int]:
    """Return a batch's instructions, and how many of them are ops."""
    if len(batch.ops) > MAX_BATCH_OPS or len(batch.program) > _MAX_PROGRAM_LENGTH:
        raise InvalidArgumentError(_TOO_MANY)
    ops, words = [*map(DecodedOp, batch.ops)], batch.program[:]
    instructions: list[Instruction] = []
    at = count = 0
    try:
        while at < len(words):
            if number := words[at]:
                end = at + 3 + words[at + 2]
                instructions.append((ops[number - 1], words[at + 1], words[at + 3 : end]))
                at, count = end, count + 1
            else:
                instructions.append(words[at + 1])
                at += 2
    except IndexError:
        at = -1
    if at != len(words):
        raise InvalidArgumentError("a batch's program is damaged")
    if count > MAX_BATCH_OPS:
        raise InvalidArgumentError(_TOO_MANY)
    return instructions, count
