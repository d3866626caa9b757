"""Makes a remote file appear whole or not at all."""

import contextlib
import errno
import functools
import posixpath
import secrets
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from ringleader.core.errors import InvalidArgumentError, UnimplementedError
from ringleader.storage.plugins import folders
from ringleader.storage.plugins.connections import GCS, OBJECT_STORES, WEB, call
from ringleader.storage.urls import Url

Chunks: TypeAlias = Iterable[bytes | memoryview]

_COPY_BYTES = 16 << 20


def write(url: Url, chunks: Chunks) -> None:
    """An object appears only once it is uploaded. Elsewhere, rename a temporary file."""
    if url.scheme in WEB:
        raise UnimplementedError("files can only be read over HTTP")
    if url.path.endswith("/") or (url.scheme in OBJECT_STORES and "/" not in url.path):
        raise InvalidArgumentError(f"{url} names a folder")
    if url.scheme in OBJECT_STORES:
        way = _upload_to_gcs if url.scheme in GCS else _upload
    else:
        way = _write_and_move
        # This also replaces a connection that has died, before any chunk is used up.
        call(url, folders.make_parent)
    call(url, functools.partial(way, chunks=chunks), repeatable=False)


def _upload(filesystem: Any, path: str, chunks: Chunks) -> None:
    _fill(filesystem.open(path, "wb"), chunks)


def _upload_to_gcs(filesystem: Any, path: str, chunks: Chunks) -> None:
    """In a zonal bucket an object is replaced as soon as it is opened, and then grows.

    The class of gcsfs's file reveals such a bucket, even without the right to inspect buckets.
    """
    temporary = _temporary_beside(path)
    file = filesystem.open(temporary, "wb", finalize_on_close=True)
    if type(file).__name__ != "ZonalFile":
        _abandon(file)
        _upload(filesystem, path, chunks)
        return
    with _removing(filesystem, temporary):
        _fill(file, chunks)
        filesystem.mv_file(temporary, path)


def _write_and_move(filesystem: Any, path: str, chunks: Chunks) -> None:
    import fsspec

    with _removing(filesystem, temporary := _temporary_beside(path)):
        _upload(filesystem, temporary, chunks)
        try:
            if type(filesystem).mv is not fsspec.AbstractFileSystem.mv:
                filesystem.mv(temporary, path)
            elif filesystem.isdir(path):
                raise IsADirectoryError(errno.EISDIR, "it is a folder")
            else:
                # The generic `mv` does this too, but takes `[`, `?` and `*` for a pattern.
                filesystem.cp_file(temporary, path)
        except NotImplementedError:
            with filesystem.open(temporary, "rb") as file:
                _upload(filesystem, path, iter(lambda: file.read(_COPY_BYTES), b""))


def _temporary_beside(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f"{secrets.token_hex(8)}.part")


@contextlib.contextmanager
def _removing(filesystem: Any, temporary: str) -> Iterator[None]:
    try:
        yield
    finally:
        with contextlib.suppress(Exception):
            filesystem.rm_file(temporary)


def _fill(file: Any, chunks: Chunks) -> None:
    try:
        for chunk in chunks:
            file.write(chunk)
        file.close()
    except BaseException:
        _abandon(file)
        raise


def _abandon(file: Any) -> None:
    """Discard a file unclosed. A close, even by the collector, would publish the partial upload."""
    with contextlib.suppress(Exception):
        file.discard()
    with contextlib.suppress(Exception):
        file.closed = True
