"""Ops that read and write files, through their scope's `files`."""

import functools
import json
from typing import Any

import numpy as np

from ringleader.core import dtypes
from ringleader.core.dtypes import Array, DType, Shape
from ringleader.core.errors import AbortedError
from ringleader.core.ops import Spec, define, rules
from ringleader.storage import formats, layout
from ringleader.storage.checkpoints import parts
from ringleader.storage.checkpoints.manifest import Manifest
from ringleader.storage.urls import Url

_REPORT = [Spec(np.dtype(np.uint8), (None,))]

_with_files = functools.partial(
    define, stateful=True, scoped=True, many_outputs=True, takes_strings=True, scales_down=False
)


def _report(value: Any) -> list[Array]:
    return [np.frombuffer(json.dumps(value).encode(), np.uint8)]


def _describe(scope: Any, *, url: str, key: str | None, shard: Any, revision: int) -> list[Array]:
    with scope.files.reading(Url.parse(url), cached=True, revision=revision) as reader:
        dtype, shape = formats.find_layout(reader, key).spec(shard)
    return _report([dtypes.name_of(dtype), shape])


def _load(
    scope: Any,
    *,
    url: str,
    key: Any,
    shard: Any,
    revision: int,
    mmap: bool,
    dtype: DType,
    shape: Shape,
) -> list[Array]:
    source = Url.parse(url)
    with scope.files.reading(source, cached=True, revision=revision) as reader:
        where = formats.find_layout(reader, key)
        if (found := where.spec(shard)) != Spec(dtype, shape):
            raise AbortedError(f"it has changed from {Spec(dtype, shape)} to {found}")
        if mmap:
            return [layout.mapped(reader, where, shard)]
        with scope.files.showing("loading", source, found.nbytes) as advance:
            reader.advance = advance
            return [layout.read(reader, where, shard)]


def _save(scope: Any, *arrays: Array, url: str, keys: tuple[str, ...] | None) -> list[Array]:
    target = Url.parse(url)
    if keys is None:
        data = formats.npy_parts(*arrays)
    else:
        data = formats.safetensors_parts(dict(zip(keys, arrays, strict=True)))
    with scope.files.showing("saving", target, sum(map(len, data))) as advance:
        scope.files.write(target, data, advance)
    return []


def _write_part(scope: Any, *arrays: Array, url: str, file: str, keys: tuple[str, ...]) -> Any:
    return _report(parts.write(scope.files, Url.parse(url), file, keys, arrays))


def _restore(scope: Any, manifest: Array, *, url: str, shard: Any, specs: Any) -> list[Array]:
    folder = Url.parse(url)
    return parts.read(scope.files, folder, Manifest.decode(manifest.tobytes(), folder), shard)


describe = _with_files("describe_file", _describe, lambda **_: _REPORT)
load = _with_files("load", _load, lambda *, dtype, shape, **_: [rules.new_tensor(dtype, shape)])
save = _with_files("save", _save, lambda *arrays, url, keys: [])
write_part = _with_files("checkpoint.write", _write_part, lambda *arrays, **_: _REPORT)
restore = _with_files(
    "checkpoint.read", _restore, lambda _, *, specs, **__: [Spec(*s) for s in specs]
)
