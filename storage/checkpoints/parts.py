"""Writes one process's share of a checkpoint, and reads tensors from all the shares."""

import contextlib
import functools
import math
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.dtypes import Array
from ringleader.core.errors import DataLossError, NotFoundError, PermissionDeniedError
from ringleader.core.ops import Spec
from ringleader.storage import parallel, progress
from ringleader.storage.arrays import formats, slabs, stored_array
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


def _box_of(entry: SavedTensor, shard: Any) -> slabs.Box:
    """Every shard has the whole of a scalar."""
    shape = entry.spec.shape
    return stored_array.box_of(shape, shard or (), entry.axis) if shape else ()


def spec_of(entry: SavedTensor, shard: Any) -> Spec:
    """Return what `read` gives for a tensor."""
    return Spec(entry.spec.dtype, slabs.shape_of(_box_of(entry, shard)))


def read(files: Files, folder: Url, manifest: Manifest, shard: Any) -> list[Array]:
    """Return each of the manifest's tensors, or a shard of each, once its checksums match.

    A shard that is `subdivided` is cut along the axis on which each tensor was saved.
    """
    entries = list(manifest.tensors.values())
    arrays = [np.empty(spec.shape, spec.dtype) for spec in (spec_of(e, shard) for e in entries)]
    reads: dict[str, list[_Read]] = {piece.file: [] for e in entries for piece in e.pieces}
    for entry, array in zip(entries, arrays, strict=True):
        plan = _slab_reads if entry.axis else _row_reads
        for file, step in plan(entry, _box_of(entry, shard), array):
            reads[file].append(step)

    with files.progress_bar("restoring", folder, sum(array.nbytes for array in arrays)) as advance:
        for file, own in reads.items():
            with _opened(files, folder.child(file), manifest.parts[file]) as reader:
                parallel.each(lambda step, reader=reader: advance(step(reader)), own)  # type: ignore[misc]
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


# Fills part of an array from a file, and returns how many bytes that is.
_Read = Callable[[Reader], int]


def _row_reads(entry: SavedTensor, box: slabs.Box, out: Array) -> Iterator[tuple[str, _Read]]:
    """Read rows in place, since they are one run of the pieces' bytes."""
    start = box[0].start * math.prod(out.shape[1:]) * out.itemsize if box else 0
    for chunk in _chunks(entry.pieces, start, dtypes.bytes_of(out)):
        yield chunk[0].file, lambda reader, chunk=chunk: _fill(reader, *chunk)  # type: ignore[misc]


def _slab_reads(entry: SavedTensor, box: slabs.Box, out: Array) -> Iterator[tuple[str, _Read]]:
    """Read each slab of a piece that overlaps the box, and keep that part of it."""

    def read_slab(piece: Piece, start: int, held: slabs.Box, reader: Reader) -> int:
        slab = np.empty(slabs.shape_of(held), out.dtype)
        for chunk in _chunks([piece], start, dtypes.bytes_of(slab)):
            _fill(reader, *chunk)
        out[slabs.within(box, held)] = wanted = slab[slabs.within(held, box)]
        return wanted.nbytes

    shards = slabs.shard_boxes(entry.spec.shape, entry.axis, entry.lengths())
    for piece, shard in zip(entry.pieces, shards, strict=True):
        start = 0
        for held in slabs.cut(out.itemsize, shard):
            if slabs.overlap(held, box):
                yield piece.file, functools.partial(read_slab, piece, start, held)
            start += math.prod(slabs.shape_of(held)) * out.itemsize


def _chunks(
    pieces: Sequence[Piece], start: int, space: memoryview
) -> Iterator[tuple[Piece, int, int, memoryview]]:
    """Yield a piece, the number of a chunk, how much of that to skip, and where the rest goes."""
    at = 0
    for piece in pieces:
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
