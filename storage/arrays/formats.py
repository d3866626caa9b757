"""The headers of .npy and safetensors files.

NumPy reads and writes its own. That of safetensors is a length and some JSON, and is done here
because the library can neither read part of a remote file nor write one as a stream.
"""

import io
import itertools
import json
import math
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

from numpy.lib import format as npy

from ringleader.core import dtypes
from ringleader.core.dtypes import Array
from ringleader.core.errors import (
    DataLossError,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
)
from ringleader.core.text import listing, printable, quoted
from ringleader.storage.arrays.slabs import Streamed, data_of
from ringleader.storage.arrays.stored_array import StoredArray
from ringleader.storage.filesystems.backend import Reader

T = TypeVar("T")
# A file's bytes, which are made as they are written.
Parts: TypeAlias = Iterator[bytes | memoryview]

SAFETENSORS_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
METADATA = "__metadata__"
_DTYPE_NAMES = {code: name for name, code in SAFETENSORS_CODES.items()}
_LENGTH = struct.Struct("<Q")
_FIRST_READ_BYTES = 128
_MAX_NPY_HEADER_BYTES = 1 << 20
_MAX_SAFETENSORS_HEADER_BYTES = 100_000_000


def read_bytes(reader: Reader, offset: int, length: int) -> bytes:
    """Return exactly `length` bytes, or raise DataLossError."""
    if offset + length > reader.size:
        raise DataLossError(f"{reader.url} is cut short: it has only {reader.size:,} bytes")
    space = bytearray(length)
    reader.read_into(offset, memoryview(space))
    return bytes(space)


def first_bytes(reader: Reader) -> bytes:
    """Return enough to tell a file's format."""
    return read_bytes(reader, 0, min(reader.size, _FIRST_READ_BYTES))


def find_array(reader: Reader, key: str | None, start: bytes = b"") -> StoredArray:
    """Tell the format from the file's first bytes, and return where the array is."""
    start = start or first_bytes(reader)
    if start.startswith(npy.MAGIC_PREFIX):
        if key is not None:
            raise InvalidArgumentError("a .npy file holds one array, and has no keys")
        return _find_in_npy(reader, start).check(reader)
    if start[_LENGTH.size :].lstrip().startswith(b"{"):
        return _find_in_safetensors(reader, start, key).check(reader)
    if npy.MAGIC_PREFIX.startswith(start):
        raise DataLossError(f"{reader.url} is cut short: it has only {reader.size} bytes")
    raise InvalidArgumentError("it is neither a .npy, a .npz nor a safetensors file")


def choose(entries: Mapping[str, T], key: str | None) -> T:
    """Return the entry that a key names, or without one the only entry."""
    if key is None and len(entries) == 1:
        return next(iter(entries.values()))
    if key is not None and key in entries:
        return entries[key]
    known = listing(map(quoted, entries)) or "none"
    if key is None:
        raise InvalidArgumentError(f"choose a tensor with key=, from {known}")
    raise NotFoundError(f"it has no tensor {quoted(key)}, only {known}")


def _header(reader: Reader, start: bytes, end: int, limit: int) -> bytes:
    if end > limit:
        raise DataLossError(f"{reader.url} is damaged: a header may have at most {limit:,} bytes")
    return start[:end] + read_bytes(reader, len(start), max(0, end - len(start)))


def _find_in_npy(reader: Reader, start: bytes) -> StoredArray:
    major = start.ljust(12, b"\1")[6]
    if major not in (1, 2, 3):
        raise InvalidArgumentError(f".npy version {major} is not known")
    width = 2 if major == 1 else 4
    end = 8 + width + int.from_bytes(start[8 : 8 + width], "little")
    whole = _header(reader, start, end, _MAX_NPY_HEADER_BYTES)
    # Python 2 wrote a length as "3L", at which NumPy warns.
    header = io.BytesIO(whole[8 : 8 + width] + re.sub(rb"(?<=\d)L\b", b" ", whole[8 + width :]))
    # Version 3 differs from 2 only in the names of fields, which no tensor has.
    parse = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    try:
        shape, fortran, dtype = parse(header, max_header_size=_MAX_NPY_HEADER_BYTES)
    except Exception as error:
        reason = printable(str(error)[:200])
        raise DataLossError(f"{reader.url} has a damaged header: {reason}") from None
    if dtype.hasobject:
        raise InvalidTypeError("it holds pickled objects, which are never read")
    return StoredArray(dtype, tuple(map(int, shape)), end, fortran)


def _find_in_safetensors(reader: Reader, start: bytes, key: str | None) -> StoredArray:
    end = _LENGTH.size + _LENGTH.unpack_from(start)[0]
    text = _header(reader, start, end, _MAX_SAFETENSORS_HEADER_BYTES)[_LENGTH.size :]
    damaged = DataLossError(f"{reader.url} has a damaged header")
    try:
        entries = json.loads(text)
        entries.pop(METADATA, None)
    except (ValueError, RecursionError, AttributeError, TypeError):
        raise damaged from None
    match choose(entries, key):
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(first), int(last)]}:
            if code not in _DTYPE_NAMES:
                raise InvalidTypeError(f"its dtype {quoted(code)} is not supported")
            dtype = dtypes.named(_DTYPE_NAMES[code])
            lengths_fit = len(shape) <= 64 and all(type(n) is int and n >= 0 for n in shape)
            if lengths_fit and first >= 0 and last - first == math.prod(shape) * dtype.itemsize:
                return StoredArray(dtype, tuple(shape), end + first)
    raise damaged


def npy_parts(array: Array | Streamed) -> Parts:
    """Return a .npy file's header and data."""
    if dtypes.is_bfloat16(array.dtype):
        raise InvalidTypeError(".npy has no bfloat16: use a .safetensors file")
    header, descr = io.BytesIO(), npy.dtype_to_descr(dtypes.as_dtype(array.dtype))
    npy.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": False, "shape": array.shape}
    )
    return itertools.chain([header.getvalue()], data_of(array))


def safetensors_header(arrays: Mapping[str, Array | Streamed]) -> tuple[bytes, dict[str, int]]:
    """Return a file's header, and each array's offset in the file, in the order to write them."""
    entries: dict[str, Any] = {}
    end = 0
    # The widest go first, so that all are aligned.
    for key, array in sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize):
        if (name := dtypes.name_of(array.dtype)) not in SAFETENSORS_CODES:
            raise InvalidTypeError(f"safetensors has no {array.dtype}: use a .npy file")
        if key == METADATA:
            raise InvalidArgumentError(f"safetensors keeps the name {METADATA} for itself")
        offsets = [end, end := end + array.nbytes]
        entries[key] = {
            "dtype": SAFETENSORS_CODES[name],
            "shape": array.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(entries, separators=(",", ":")).encode()
    header = _LENGTH.pack(length := len(text) + -len(text) % 8) + text.ljust(length)
    return header, {key: len(header) + entry["data_offsets"][0] for key, entry in entries.items()}


def safetensors_parts(arrays: Mapping[str, Array | Streamed]) -> Parts:
    """Return a safetensors file's header and data."""
    header, offsets = safetensors_header(arrays)
    return itertools.chain([header], *(data_of(arrays[key]) for key in offsets))
