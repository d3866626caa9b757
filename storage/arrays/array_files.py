"""Files of arrays. A write picks the format from the name, and a read from the first bytes."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

from ringleader.core.dtypes import Array
from ringleader.core.errors import AbortedError, InvalidArgumentError
from ringleader.core.ops import Spec
from ringleader.core.text import quoted
from ringleader.storage import progress
from ringleader.storage.arrays import formats, npz, stored_array
from ringleader.storage.arrays.slabs import Streamed
from ringleader.storage.arrays.stored_array import StoredArray
from ringleader.storage.filesystems.backend import Reader
from ringleader.storage.urls import Url

# The formats that hold several arrays, and the key under which each saves an unnamed one.
DEFAULT_KEYS = {"safetensors": "tensor", "npz": "arr_0"}
# Numbers at the end, as in "rate-0.01" or "x.npy.2", name no format.
_NUMBERS = re.compile(r"(\.[0-9]*)+\Z")


def format_named(url: Url) -> str:
    """Return the format that a name asks for. One with no extension is .npy."""
    _, dot, extension = _NUMBERS.sub("", posixpath.basename(url.path)).rpartition(".")
    if not dot:
        return "npy"
    if extension.lower() not in ("npy", *DEFAULT_KEYS):
        raise InvalidArgumentError(
            f"cannot write {url}: {quoted(dot + extension)} is not a format that save writes; "
            "end the name with .npy, .npz or .safetensors"
        )
    return extension.lower()


def parts(
    url: Url, keys: Sequence[str] | None, arrays: Sequence[Array | Streamed]
) -> formats.Parts:
    """Return a file's bytes as buffers, without copying the arrays."""
    if (name := format_named(url)) == "npy":
        return formats.npy_parts(*arrays)
    named = dict(zip([DEFAULT_KEYS[name]] if keys is None else keys, arrays, strict=True))
    return npz.parts(named) if name == "npz" else formats.safetensors_parts(named)


def describe(reader: Reader, key: str | None, shard: Any) -> Spec:
    """Return what `read` would give."""
    if not npz.is_archive(start := formats.first_bytes(reader)):
        return formats.find_array(reader, key, start).spec(shard)
    with npz.open_entry(reader, key) as entry:
        return formats.find_array(entry, None).spec(shard)


def read(
    reader: Reader,
    key: str | None,
    shard: Any,
    expected: Spec,
    *,
    mmap: bool = False,
    advance: progress.Advance = progress.ignore,
) -> Array:
    """Return an array or a shard of it, which must still be as `describe` found it."""

    def take(source: Reader, where: StoredArray) -> Array:
        if (found := where.spec(shard)) != expected:
            raise AbortedError(f"it has changed from {expected} to {found}")
        source.advance = advance
        return (stored_array.mapped if mmap else stored_array.read)(source, where, shard)

    if not npz.is_archive(start := formats.first_bytes(reader)):
        return take(reader, formats.find_array(reader, key, start))
    with npz.open_entry(reader, key) as entry:
        where = formats.find_array(entry, None)
        if mmap and entry.is_compressed:
            raise InvalidArgumentError("it is compressed, and cannot be mapped")
        if mmap or not (shard is None or entry.is_compressed):
            return take(reader, where._replace(offset=entry.start() + where.offset).check(reader))
        array = take(entry, where._replace(sequential=True))
        entry.verify()
        return array
