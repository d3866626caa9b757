"""Ops that read and write files, through their context's `files`."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.core import cuda, dtypes
from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.errors import AbortedError
from ringleader.core.ops import Spec, define, rules
from ringleader.storage.arrays import array_files
from ringleader.storage.arrays.slabs import Streamed
from ringleader.storage.checkpoints import parts
from ringleader.storage.checkpoints.manifest import Manifest
from ringleader.storage.files import Files
from ringleader.storage.urls import Url

_JSON = [Spec(np.dtype(np.uint8), (None,))]

_with_files = functools.partial(
    define,
    stateful=True,
    takes_context=True,
    many_outputs=True,
    takes_strings=True,
    scales_down=False,
)


def _as_json(value: Any) -> list[Array]:
    return [np.frombuffer(json.dumps(value).encode(), np.uint8)]


def _identify(context: Any, *, url: str, revision: int) -> list[Array]:
    return _as_json(context.files.identify(Url.parse(url), revision))


def _digest(context: Any, *, url: str) -> list[Array]:
    return _as_json(context.files.digest(Url.parse(url)))


def _describe(context: Any, *, url: str, key: str | None, shard: Any, revision: int) -> list[Array]:
    with context.files.reading(Url.parse(url), cached=True, revision=revision) as reader:
        dtype, shape = array_files.describe(reader, key, shard)
    return _as_json([dtypes.name_of(dtype), shape, reader.id])


def _load(
    context: Any,
    *,
    url: str,
    key: Any,
    shard: Any,
    revision: int,
    mmap: bool,
    dtype: DType,
    shape: Shape,
    version: str | None = None,
) -> list[Array]:
    source, spec = Url.parse(url), Spec(dtype, shape)
    with (
        context.files.reading(source, cached=True, revision=revision) as reader,
        context.files.progress_bar("loading", source, spec.nbytes) as advance,
    ):
        if version not in (None, reader.id.version):
            raise AbortedError("it has changed since load was called, or is another file here")
        return [array_files.read(reader, key, shard, spec, mmap=mmap, advance=advance)]


def write(files: Files, url: Url, keys: Any, arrays: Sequence[Array | Streamed]) -> None:
    """Write a file of arrays."""
    data = array_files.parts(url, keys, arrays)
    with files.progress_bar("saving", url, sum(array.nbytes for array in arrays)) as advance:
        files.write(url, data, advance)


def _save(context: Any, *arrays: Array, url: str, keys: tuple[str, ...] | None) -> list[Array]:
    write(context.files, Url.parse(url), keys, context.on_host(arrays))
    return []


def _write_part(context: Any, *arrays: Array, url: str, file: str, keys: tuple[str, ...]) -> Any:
    return _as_json(parts.write(context.files, Url.parse(url), file, keys, context.on_host(arrays)))


def _restore(context: Any, manifest: Array, *, url: str, shard: Any, specs: Any) -> list[Array]:
    folder, manifest = Url.parse(url), cuda.to_host(manifest)
    return parts.read(context.files, folder, Manifest.decode(manifest.tobytes(), folder), shard)


identify = _with_files("identify_file", _identify, lambda **_: _JSON)
digest = _with_files("digest_file", _digest, lambda **_: _JSON)
describe = _with_files("describe_file", _describe, lambda **_: _JSON)
load = _with_files("load", _load, lambda *, dtype, shape, **_: [rules.new_tensor(dtype, shape)])
save = _with_files("save", _save, lambda *arrays, url, keys: [])
write_part = _with_files("checkpoint.write", _write_part, lambda *arrays, **_: _JSON)
restore = _with_files(
    "checkpoint.read", _restore, lambda _, *, specs, **__: [Spec(*s) for s in specs]
)
