"""What a checkpoint holds, and the checksums of all its bytes."""

import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ringleader.core import dtypes
from ringleader.core.errors import DataLossError, FailedPreconditionError
from ringleader.core.ops import Spec, rules
from ringleader.storage.urls import Url

FORMAT, VERSION = "ringleader-checkpoint", 1
CHUNK_BYTES = 4 << 20
MAX_BYTES = 256 << 20
_PART_NAME = re.compile(r"part-[0-9]+\.safetensors")


class Part(NamedTuple):
    """One safetensors file."""

    size: int
    header_size: int
    header_crc32: int


class Piece(NamedTuple):
    """The next so many bytes of a tensor, with a checksum for each chunk of them."""

    file: str
    offset: int
    size: int
    crc32: Sequence[int]


class Entry(NamedTuple):
    """One tensor."""

    spec: Spec
    pieces: Sequence[Piece]


class Manifest(NamedTuple):
    """One step."""

    step: int
    parts: Mapping[str, Part]
    tensors: Mapping[str, Entry]

    def encode(self) -> bytes:
        """Return the file."""
        tensors = {
            name: {
                "dtype": dtypes.name_of(spec.dtype),
                "shape": spec.shape,
                "pieces": [piece._asdict() for piece in pieces],
            }
            for name, (spec, pieces) in self.tensors.items()
        }
        parts = {name: part._asdict() for name, part in self.parts.items()}
        body = {
            "format": FORMAT,
            "version": VERSION,
            "step": self.step,
            "parts": parts,
            "tensors": tensors,
        }
        return json.dumps(body | {"crc32": _checksum(body)}, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes, url: Url) -> "Manifest":
        """Invert `encode`, or raise an error that names the file."""
        try:
            body = json.loads(data)
            # Every version has this checksum, so that damage is not taken for a later format.
            if body.pop("crc32") != _checksum(body) or body["format"] != FORMAT:
                raise ValueError
            if (version := body["version"]) > VERSION:
                raise FailedPreconditionError(
                    f"{url} has format version {version}, and this release reads up to {VERSION}"
                )
            parts = {name: Part(**part) for name, part in body["parts"].items()}
            tensors = {name: _entry(entry, parts) for name, entry in body["tensors"].items()}
            if not all(map(_PART_NAME.fullmatch, parts)):
                raise ValueError
            return cls(body["step"], parts, tensors)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise DataLossError(f"{url} is damaged") from None


def _checksum(body: Any) -> int:
    return zlib.crc32(json.dumps(body, separators=(",", ":")).encode())


def _entry(entry: Any, parts: Mapping[str, Part]) -> Entry:
    spec = rules.new_tensor(dtypes.named(entry["dtype"]), tuple(map(int, entry["shape"])))
    pieces = [Piece(**piece) for piece in entry["pieces"]]
    for file, offset, size, checksums in pieces:
        inside = 0 <= offset <= offset + size <= parts[file].size
        if not inside or len(checksums) != math.ceil(size / CHUNK_BYTES):
            raise ValueError
    if sum(piece.size for piece in pieces) != spec.nbytes:
        raise ValueError
    return Entry(spec, pieces)
