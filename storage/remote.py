"""Every other filesystem, through fsspec. Its plugins do the retries and the paging."""

import contextlib
import functools
import os
import secrets
import time
import urllib.parse
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from ringleader.core.errors import (
    AbortedError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
)
from ringleader.storage import parallel, progress, versions
from ringleader.storage.block_cache import BlockCache
from ringleader.storage.identity import FileId
from ringleader.storage.urls import Url

_PLUGINS = {"s3": "s3fs", "gs": "gcsfs"}
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "az"}
_UNCACHED_BYTES = 16 << 20
_MAX_REMEMBERED_FILES = 4096


@functools.cache
def installed() -> dict[str, str]:
    """Return each scheme that has a plugin, with the plugin's name and version. None is loaded."""
    import importlib.metadata  # It is slow to import, and only a status report needs it.

    found = {}
    for scheme, package in {"memory": "fsspec", **_PLUGINS}.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[scheme] = f"{package} {importlib.metadata.version(package)}"
    for entry in importlib.metadata.entry_points(group="fsspec.specs"):
        found[entry.name] = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
    return found


def _filesystem(url: Url) -> tuple[Any, str]:
    try:
        import fsspec

        if url.scheme not in fsspec.available_protocols() and url.scheme not in fsspec.registry:
            raise InvalidArgumentError(f"no fsspec plugin is installed for {url.scheme}://")
        if "::" in url.path:
            raise InvalidArgumentError("chained URLs, with ::, are not supported")
        filesystem, path = fsspec.core.url_to_fs(url.whole)
    except ImportError as error:
        package = _PLUGINS.get(url.scheme, "fsspec" if error.name == "fsspec" else "")
        advice = f"pip install {package}" if package else str(error)
        raise FailedPreconditionError(f"{url.scheme}:// needs a plugin: {advice}") from None
    # Another process may have changed what it has listed.
    filesystem.invalidate_cache()
    filesystem.dircache.clear()
    return filesystem, path


def _upload(filesystem: Any, path: str, chunks: Iterable[bytes | memoryview]) -> None:
    file = filesystem.open(path, "wb")
    try:
        for chunk in chunks:
            file.write(chunk)
        file.close()
    except BaseException:
        # Closing it, as leaving a `with` block or collecting it would, publishes the part.
        with contextlib.suppress(Exception):
            file.discard()
            file.closed = True
        raise


def _write_and_move(filesystem: Any, path: str, chunks: Iterable[bytes | memoryview]) -> None:
    draft = f"{path}.{secrets.token_hex(8)}.part"
    try:
        filesystem.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
        _upload(filesystem, draft, chunks)
        try:
            filesystem.mv(draft, path)
        except NotImplementedError:
            with filesystem.open(draft, "rb") as file:
                _upload(filesystem, path, iter(lambda: file.read(_UNCACHED_BYTES), b""))
    finally:
        with contextlib.suppress(Exception):
            filesystem.rm_file(draft)


class _Status(NamedTuple):
    size: int
    version: str
    # Where a redirect led, since two files may have one size and time.
    source: str
    # Whether any later change would show in the version.
    conclusive: bool
    seen_at: float


def _status(url: Url) -> _Status:
    filesystem, path = _filesystem(url)
    info = filesystem.info(path)
    if info["type"] == "directory" or info["size"] is None:
        raise InvalidArgumentError(f"{url} is not a file of a known size")
    fields = versions.fields_of(filesystem, path, info)
    return _Status(
        int(info["size"]),
        " ".join(map(str, [info["size"], *fields.values()])),
        urllib.parse.urlsplit(str(info.get("url", ""))).path,
        # A file in memory can be written in place with no trace, and needs no cache.
        url.scheme != "memory" and versions.are_conclusive(fields),
        time.monotonic(),
    )


class RemoteBackend:
    """See `Backend`. A cached file is taken to be unchanged for `trust` seconds after a look."""

    def __init__(self, cache: BlockCache, trust: float) -> None:
        self.cache, self._trust = cache, trust
        self._known: dict[Url, tuple[int, _Status]] = {}

    def open(self, url: Url, *, cached: bool = False, revision: int = 0) -> "RemoteReader":
        """See `Backend.open`."""
        seen, status = self._known.get(url, (None, None)) if cached else (None, None)
        if status is None or seen != revision or time.monotonic() - status.seen_at > self._trust:
            status = _status(url)
            self.forget(url)
            if cached and self._trust and status.conclusive:
                if len(self._known) > _MAX_REMEMBERED_FILES:
                    self._known.clear()
                self._known[url] = revision, status
        file = FileId(self.show(url), status.version, status.size)
        return RemoteReader(url, file, status, self if cached else None)

    def show(self, url: Url) -> str:
        """See `Backend.show`."""
        return f"{url} in process {os.getpid()}" if url.is_private else str(url)

    def forget(self, url: Url) -> None:
        """Look at a file again before it is next read."""
        self._known.pop(url, None)

    def write(self, url: Url, chunks: Iterable[bytes | memoryview]) -> None:
        """An object appears only once it is uploaded. Elsewhere, write a draft and move it."""
        filesystem, path = _filesystem(url)
        try:
            if url.scheme in _OBJECT_STORES:
                _upload(filesystem, path, chunks)
            else:
                _write_and_move(filesystem, path, chunks)
        finally:
            self.forget(url)

    def find(self, url: Url) -> dict[str, int]:
        """See `Backend.find`."""
        filesystem, path = _filesystem(url)
        folder = path.rstrip("/") + "/"
        try:
            found = filesystem.find(path, detail=True)
        except FileNotFoundError:
            return {}
        return {
            name[len(folder) :]: int(info["size"])
            for name, info in found.items()
            if name.startswith(folder)
        }

    def remove(self, url: Url, names: Iterable[str]) -> None:
        """See `Backend.remove`."""
        filesystem, path = _filesystem(url)
        for name in names:
            # `rm` would take brackets and stars in a name for a pattern.
            with contextlib.suppress(FileNotFoundError):
                filesystem.rm_file(f"{path.rstrip('/')}/{name}")


class RemoteReader:
    """See `Reader`. Blocks are counted from the start of a read, so none holds another's bytes."""

    def __init__(
        self, url: Url, file: FileId, status: _Status, caching: RemoteBackend | None
    ) -> None:
        self.url, self.id, self.size = url, file, status.size
        self._status, self._caching = status, caching
        # Kept if a server ignores ranges, and so answers every request with it.
        self._whole = b""
        self._used: set[Hashable] = set()
        self._fetched = False
        self.advance: progress.Advance = progress.unseen

    def read_into(self, offset: int, space: memoryview, within: range | None = None) -> None:
        """See `Reader.read_into`."""
        cache = self._caching.cache if self._caching and self._status.conclusive else None
        window = range(offset, offset + len(space))
        if cache is None or not cache.takes(len(space)):
            cache, step = None, _UNCACHED_BYTES
        else:
            step = cache.block_size
            for candidate in filter(None, (within, window)):
                cache.validate((self.url, candidate), (self.id.version, self._status.source))
                self._used.add((self.url, candidate))
            if within and cache.holds((self.url, within), offset - within.start, len(space)):
                window = within

        def fetch(start: int, length: int) -> bytes:
            return self._fetch(window.start + start, min(length, len(window) - start))

        def fill(at: int) -> None:
            start, part = offset - window.start + at, space[at : at + step]
            part[:] = (
                cache.read((self.url, window), start, len(part), fetch)
                if cache
                else fetch(start, len(part))
            )
            self.advance(len(part))

        parallel.each(fill, range(0, len(space), step))

    def _fetch(self, offset: int, length: int) -> bytes:
        (filesystem, path), data = _filesystem(self.url), b""
        self._fetched = True
        # A plugin may return less than was asked for.
        while len(data) < length:
            part = self._whole or filesystem.cat_file(
                path, start=offset + len(data), end=offset + length
            )
            if len(part) == self.size:
                self._whole = part
                return bytes(part[offset : offset + length])
            if not 0 < len(part) <= length - len(data):
                raise DataLossError(
                    f"{self.url} gave {len(part):,} bytes for {length - len(data):,} at {offset:,}"
                )
            data += part
        return data

    def close(self) -> None:
        """Blocks from before and after a change must not be taken for one file."""
        if self._caching and self._fetched and _status(self.url).version != self.id.version:
            self._caching.forget(self.url)
            for file in self._used:
                self._caching.cache.remove(file)
            raise AbortedError(f"{self.url} changed while it was read")
