"""What a checkpoint holds, and the checksums of all its bytes."""

import hashlib
import json
import math
import operator
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ringleader.core import dtypes
from ringleader.core.errors import DataLossError, FailedPreconditionError, NotFoundError
from ringleader.core.ops import Spec, rules
from ringleader.storage.arrays import formats
from ringleader.storage.checkpoints.writers import Writer
from ringleader.storage.files import Files
from ringleader.storage.urls import Url

FORMAT, VERSION = "ringleader-checkpoint", 3
CHUNK_BYTES = 4 << 20
NAME = "manifest.json"
MAX_BYTES = 256 << 20
_PART_NAME = re.compile(r"part-[0-9]+\.safetensors")


class PartFile(NamedTuple):
    """One safetensors file. `version` is what its filesystem said of it once it was written."""

    size: int
    header_size: int
    header_crc32: int
    version: str = ""


class Piece(NamedTuple):
    """A run of a tensor's bytes in one file, with a checksum for each chunk."""

    file: str
    offset: int
    size: int
    crc32: Sequence[int]


class SavedTensor(NamedTuple):
    """One tensor. Unless `axis` is 0, each piece is a shard along it, which needs version 3."""

    spec: Spec
    pieces: Sequence[Piece]
    axis: int = 0

    def lengths(self) -> list[int]:
        """Return each shard's length along the axis."""
        return [
            piece.size * self.spec.shape[self.axis] // self.spec.nbytes for piece in self.pieces
        ]


class Manifest(NamedTuple):
    """One step. The fields' names are the file's keys. Version 1 has only the first three.

    `structures` says how the tensors nest among the other values: once, or for each rank.
    """

    step: int
    parts: Mapping[str, PartFile]
    tensors: Mapping[str, SavedTensor]
    structures: Sequence[Any] = ()
    by_rank: bool = False
    writer: Writer | None = None
    time: float = 0

    def digest(self) -> bytes:
        """Return a hash of the step's number and values, whoever wrote them and when."""
        tensors = [
            (name, dtypes.name_of(spec.dtype), spec.shape, [piece.crc32 for piece in pieces], axis)
            for name, (spec, pieces, axis) in sorted(self.tensors.items())
        ]
        return hashlib.sha256(json.dumps([self.step, self.structures, tensors]).encode()).digest()

    def encode(self) -> bytes:
        """Return the file."""
        # The earliest version that will do, so that more releases can read it.
        version = VERSION if any(entry.axis for entry in self.tensors.values()) else 2
        body = {"format": FORMAT, "version": version, **self._asdict()}
        body["writer"] = self.writer and self.writer._asdict()
        body["parts"] = {name: part._asdict() for name, part in self.parts.items()}
        body["tensors"] = {
            name: {
                "dtype": dtypes.name_of(spec.dtype),
                "shape": spec.shape,
                "pieces": [piece._asdict() for piece in pieces],
                **({"axis": axis} if axis else {}),
            }
            for name, (spec, pieces, axis) in self.tensors.items()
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
            parts = {name: PartFile(**part) for name, part in body["parts"].items()}
            tensors = {name: _entry(entry, parts) for name, entry in body["tensors"].items()}
            if not all(map(_PART_NAME.fullmatch, parts)):
                raise ValueError
            if version == 1:
                return cls(body["step"], parts, tensors)
            structures, by_rank = body["structures"], body["by_rank"]
            writer = body["writer"] and Writer(**body["writer"])
            return cls(body["step"], parts, tensors, structures, by_rank, writer, body["time"])
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise DataLossError(f"{url} is damaged") from None


def read(files: Files, folder: Url, step: int) -> Manifest:
    """Return the manifest in a folder, which must be that of `step`."""
    url = folder.child(NAME)
    try:
        with files.reading(url) as reader:
            data = formats.read_bytes(reader, 0, min(reader.size, MAX_BYTES))
    except NotFoundError:
        raise DataLossError(f"{url} is missing") from None
    if (manifest := Manifest.decode(data, url)).step != step:
        raise DataLossError(f"{url} is that of step {manifest.step}")
    return manifest


def _checksum(body: Any) -> int:
    return zlib.crc32(json.dumps(body, separators=(",", ":")).encode())


def _entry(entry: Any, parts: Mapping[str, PartFile]) -> SavedTensor:
    spec = rules.new_tensor(dtypes.named(entry["dtype"]), tuple(map(int, entry["shape"])))
    pieces = [Piece(**piece) for piece in entry["pieces"]]
    for file, offset, size, checksums in pieces:
        inside = 0 <= offset <= offset + size <= parts[file].size
        if not inside or len(checksums) != math.ceil(size / CHUNK_BYTES):
            raise ValueError
    if sum(piece.size for piece in pieces) != spec.nbytes:
        raise ValueError
    saved = SavedTensor(spec, pieces, operator.index(entry.get("axis", 0)))
    if saved.axis and not (
        saved.axis > 0 and spec.nbytes and sum(saved.lengths()) == spec.shape[saved.axis]
    ):
        raise ValueError
    return saved
