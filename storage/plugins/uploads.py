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
    """An object appears only once it is uploaded. Elsewhere, write a draft and move it."""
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

    The kind of file that gcsfs gives tells such a bucket, with no need of the right to inspect it.
    """
    draft = _draft_of(path)
    file = filesystem.open(draft, "wb", finalize_on_close=True)
    if type(file).__name__ != "ZonalFile":
        _abandon(file)
        _upload(filesystem, path, chunks)
        return
    with _removing(filesystem, draft):
        _fill(file, chunks)
        filesystem.mv_file(draft, path)


def _write_and_move(filesystem: Any, path: str, chunks: Chunks) -> None:
    import fsspec

    with _removing(filesystem, draft := _draft_of(path)):
        _upload(filesystem, draft, chunks)
        try:
            if type(filesystem).mv is not fsspec.AbstractFileSystem.mv:
                filesystem.mv(draft, path)
            elif filesystem.isdir(path):
                raise IsADirectoryError(errno.EISDIR, "it is a folder")
            else:
                # The generic `mv` does this too, but takes `[`, `?` and `*` for a pattern.
                filesystem.cp_file(draft, path)
        except NotImplementedError:
            with filesystem.open(draft, "rb") as file:
                _upload(filesystem, path, iter(lambda: file.read(_COPY_BYTES), b""))


def _draft_of(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f"{secrets.token_hex(8)}.part")


@contextlib.contextmanager
def _removing(filesystem: Any, draft: str) -> Iterator[None]:
    try:
        yield
    finally:
        with contextlib.suppress(Exception):
            filesystem.rm_file(draft)


def _fill(file: Any, chunks: Chunks) -> None:
    try:
        for chunk in chunks:
            file.write(chunk)
        file.close()
    except BaseException:
        _abandon(file)
        raise


def _abandon(file: Any) -> None:
    """Closing it, as leaving a `with` block or collecting it would, publishes the part."""
    with contextlib.suppress(Exception):
        file.discard()
    with contextlib.suppress(Exception):
        file.closed = True
