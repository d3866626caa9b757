"""Writes one process's share of a checkpoint, and reads tensors from all the shares."""

import contextlib
import math
import threading
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.dtypes import Array
from ringleader.core.errors import DataLossError, NotFoundError, PermissionDeniedError
from ringleader.core.ops import Spec
from ringleader.storage import parallel, progress
from ringleader.storage.arrays import formats, stored_array
from ringleader.storage.checkpoints.manifest import (
    CHUNK_BYTES,
    Manifest,
    PartFile,
    Piece,
    SavedTensor,
)
from ringleader.storage.files import Files
from ringleader.storage.filesystems.backend import Reader
from ringleader.storage.urls import Url


def write(
    files: Files,
    folder: Url,
    file: str,
    keys: Sequence[str],
    arrays: Sequence[Array],
    advance: progress.Advance = progress.ignore,
) -> tuple[PartFile, list[Piece]]:
    """Write arrays under distinct keys, and return what the manifest must say of them."""
    stored = dict(zip(keys, map(_storable, arrays), strict=True))
    header, offsets = formats.safetensors_header(stored)
    data = {key: dtypes.bytes_of(array) for key, array in stored.items()}
    checksums: dict[str, list[int]] = {}
    # Not an executor, whose global lock would deadlock a signal handler that saves too.
    helper = threading.Thread(
        target=lambda: checksums.update((key, _checksums(data[key])) for key in keys),
        name="ringleader-storage",
    )
    helper.start()
    try:
        files.write(folder.child(file), [header, *(data[key] for key in offsets)], advance)
    finally:
        helper.join()
    part = PartFile(len(header) + sum(map(len, data.values())), len(header), zlib.crc32(header))
    # A worker may have the right to write and not to read.
    with contextlib.suppress(PermissionDeniedError):
        part = part._replace(version=files.identify(folder.child(file)).version)
    return part, [Piece(file, offsets[key], len(data[key]), checksums[key]) for key in keys]


def _storable(array: Array) -> Array:
    """View as bytes an array whose dtype safetensors lacks. The manifest keeps the dtype."""
    array = dtypes.packed(array)
    known = dtypes.name_of(array.dtype) in formats.SAFETENSORS_CODES
    return array if known else array.reshape(-1).view(np.uint8)


def _checksums(data: memoryview) -> list[int]:
    return [zlib.crc32(data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES)]


def spec_of(entry: SavedTensor, shard: Any) -> Spec:
    """Return what `read` gives for a tensor. Every shard has the whole of a scalar."""
    dtype, shape = entry.spec
    return stored_array.StoredArray(dtype, shape, 0).spec(shard if shape else None)


def read(files: Files, folder: Url, manifest: Manifest, shard: Any) -> list[Array]:
    """Return each of the manifest's tensors, or a shard of each, once its checksums match."""
    entries = list(manifest.tensors.values())
    arrays = [np.empty(spec.shape, spec.dtype) for spec in (spec_of(e, shard) for e in entries)]
    chunks: dict[str, list[_Chunk]] = {piece.file: [] for e in entries for piece in e.pieces}
    for entry, array in zip(entries, arrays, strict=True):
        shape = entry.spec.shape
        first = stored_array.rows_of(shape, shard).start if shard and shape else 0
        start = first * math.prod(shape[1:]) * array.itemsize
        for chunk in _chunks(entry, start, dtypes.bytes_of(array)):
            chunks[chunk[0].file].append(chunk)

    with files.progress_bar("restoring", folder, sum(array.nbytes for array in arrays)) as advance:
        for file, own in chunks.items():
            with _opened(files, folder.child(file), manifest.parts[file]) as reader:
                parallel.each(lambda chunk, reader=reader: advance(_fill(reader, *chunk)), own)  # type: ignore[misc]
    return arrays


def check(files: Files, folder: Url, manifest: Manifest, *, thoroughly: bool) -> None:
    """Raise DataLossError for a damaged part. Unless `thoroughly`, read only those that changed."""
    for file, part in manifest.parts.items():
        url = folder.child(file)
        if thoroughly or not part.version or files.identify(url).version != part.version:
            pieces = (piece for entry in manifest.tensors.values() for piece in entry.pieces)
            with _opened(files, url, part) as reader:
                for piece in (piece for piece in pieces if piece.file == file):
                    for number in range(len(piece.crc32)):
                        _fill(reader, piece, number, 0, memoryview(bytearray()))


# A piece, the number of one of its chunks, how much of that to skip, and where the rest goes.
_Chunk = tuple[Piece, int, int, memoryview]


def _chunks(entry: SavedTensor, start: int, space: memoryview) -> Iterator[_Chunk]:
    at = 0
    for piece in entry.pieces:
        for number in range(len(piece.crc32)):
            size = min(CHUNK_BYTES, piece.size - number * CHUNK_BYTES)
            first, last = max(at, start), min(at + size, start + len(space))
            if first < last:
                yield piece, number, first - at, space[first - start : last - start]
            at += size


def _fill(reader: Reader, piece: Piece, number: int, skipped: int, space: memoryview) -> int:
    offset = piece.offset + number * CHUNK_BYTES
    size = min(CHUNK_BYTES, piece.size - number * CHUNK_BYTES)
    whole = space if len(space) == size else memoryview(bytearray(size))
    reader.read_into(offset, whole)
    if zlib.crc32(whole) != piece.crc32[number]:
        raise DataLossError(
            f"{reader.url} is damaged: the checksum of the bytes at {offset:,} is wrong"
        )
    if whole is not space:
        space[:] = whole[skipped : skipped + len(space)]
    return len(space)


@contextlib.contextmanager
def _opened(files: Files, url: Url, part: PartFile) -> Iterator[Reader]:
    try:
        with files.reading(url) as reader:
            if reader.size != part.size:
                raise DataLossError(
                    f"{url} is damaged: it has {reader.size:,} bytes, not {part.size:,}"
                )
            if zlib.crc32(formats.read_bytes(reader, 0, part.header_size)) != part.header_crc32:
                raise DataLossError(f"{url} is damaged: the checksum of its header is wrong")
            yield reader
    except NotFoundError:
        raise DataLossError(f"{url} is missing") from None
