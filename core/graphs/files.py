"""A graph's file: `MAGIC`, a little-endian 32-bit version, a SHA-256 of the rest, and the graph.

In version 1 the graph is the `Graph` message of proto/graph.proto. It names ops and their
attributes, so those can never change their meaning.
"""

import contextlib
import hashlib
import os
import secrets
import struct
from collections.abc import Iterator

from ringleader.core.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
)
from ringleader.core.graphs.messages import check_size
from ringleader.core.text import quoted

MAGIC = b"\x89RLGRAPH"
VERSION = 1
_HEADER = struct.Struct("<8sI32s")


@contextlib.contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kinds = {FileNotFoundError: NotFoundError, PermissionError: PermissionDeniedError}
        kind = kinds.get(type(error), FailedPreconditionError)
        raise kind(f"cannot {verb} {quoted(path, 300)}: {error.strerror}") from None


def write(path: str | os.PathLike[str], graph: bytes) -> None:
    """Write a temporary file and rename it, so that no reader sees half a graph."""
    temporary = f"{(path := os.fspath(path))}.{secrets.token_hex(4)}.part"
    try:
        with _explained("write", path):
            with open(temporary, "xb") as file:
                file.write(_HEADER.pack(MAGIC, VERSION, hashlib.sha256(graph).digest()))
                file.write(graph)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def read(path: str | os.PathLike[str]) -> bytes:
    """Return the graph's bytes, after checking the header and the checksum."""
    name = quoted(path := os.fspath(path), 300)
    with _explained("read", path), open(path, "rb") as file:
        header = file.read(_HEADER.size)
        if not header.startswith(MAGIC):
            raise InvalidArgumentError(f"{name} is not a ringleader graph")
        check_size(os.fstat(file.fileno()).st_size - _HEADER.size)
        graph = file.read()
    _, version, digest = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if version > VERSION:
        raise FailedPreconditionError(
            f"{name} has format version {version}, and this release reads up to {VERSION}"
        )
    if version < 1 or hashlib.sha256(graph).digest() != digest:
        raise DataLossError(f"{name} is damaged: its checksum is wrong")
    return graph
