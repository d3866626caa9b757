"""Every other filesystem, through fsspec. Its plugins do the retries and the paging."""

# ruff: noqa: D102 (`Files` and `Reader` document these methods)
import os
import time
import urllib.parse
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from ringleader.core.errors import AbortedError, DataLossError, InvalidArgumentError
from ringleader.storage import parallel, progress
from ringleader.storage.filesystems.block_cache import BlockCache
from ringleader.storage.filesystems.identity import FileId
from ringleader.storage.plugins import connections, folders, uploads, versions
from ringleader.storage.urls import Url

_UNCACHED_BYTES = 16 << 20
_MAX_REMEMBERED_FILES = 4096


class _FileInfo(NamedTuple):
    size: int
    version: str
    # Where a redirect led, since two files may have one size and time.
    source: str
    # Whether any later change would show in the version.
    conclusive: bool
    seen_at: float


def _look_up(url: Url) -> _FileInfo:
    def look(filesystem: Any, path: str) -> tuple[dict[str, Any], dict[str, Any]]:
        info = filesystem.info(path)
        if info["type"] == "directory" or info["size"] is None:
            raise InvalidArgumentError(f"{url} is not a file of a known size")
        return info, versions.fields_of(filesystem, path, info)

    info, fields = connections.call(url, look)
    return _FileInfo(
        int(info["size"]),
        " ".join(map(str, [info["size"], *fields.values()])),
        urllib.parse.urlsplit(str(info.get("url", ""))).path,
        # A file in memory can be written in place with no trace, and needs no cache.
        url.scheme != "memory" and versions.are_conclusive(fields),
        time.monotonic(),
    )


def _read_range(url: Url, start: int, end: int) -> bytes:
    def read(filesystem: Any, path: str) -> bytes:
        options = {}
        if url.scheme in connections.WEB:
            # Otherwise a server may compress the file, and give a range of the result.
            headers = getattr(filesystem, "kwargs", {}).get("headers", {})
            options["headers"] = {**headers, "Accept-Encoding": "identity"}
        data: bytes = filesystem.cat_file(path, start=start, end=end, **options)
        return data

    return connections.call(url, read)


class RemoteBackend:
    """Remote filesystems. A cached file's version is checked again only after `trust` seconds."""

    def __init__(self, cache: BlockCache, trust: float) -> None:
        self.cache, self._trust = cache, trust
        self._known: dict[Url, tuple[int, _FileInfo]] = {}

    def open(self, url: Url, *, cached: bool = False, revision: int = 0) -> "RemoteReader":
        seen, info = self._known.get(url, (None, None)) if cached else (None, None)
        if info is None or seen != revision or time.monotonic() - info.seen_at > self._trust:
            info = _look_up(url)
            self.forget(url)
            if cached and self._trust and info.conclusive:
                if len(self._known) > _MAX_REMEMBERED_FILES:
                    self._known.clear()
                self._known[url] = revision, info
        file = FileId(self.full_name(url), info.version, info.size)
        return RemoteReader(url, file, info, self if cached else None)

    def full_name(self, url: Url) -> str:
        return f"{url} in process {os.getpid()}" if url.is_private else str(url)

    def forget(self, url: Url) -> None:
        """Check a file's version again before it is next read."""
        self._known.pop(url, None)

    def write(self, url: Url, chunks: Iterable[bytes | memoryview]) -> None:
        try:
            uploads.write(url, chunks)
        finally:
            self.forget(url)

    children = staticmethod(folders.children)
    find = staticmethod(folders.find)
    remove = staticmethod(folders.remove)


class RemoteReader:
    """A `Reader` whose cache blocks start where a read does, so no byte outside it is fetched."""

    def __init__(
        self, url: Url, file: FileId, info: _FileInfo, caching: RemoteBackend | None
    ) -> None:
        self.url, self.id, self.size = url, file, info.size
        self._info, self._caching = info, caching
        # The whole file, if the server ignored a range and sent it all.
        self._whole = b""
        self._used: set[Hashable] = set()
        self._fetched = False
        self.advance: progress.Advance = progress.ignore

    def read_into(self, offset: int, space: memoryview, within: range | None = None) -> None:
        cache = self._caching.cache if self._caching and self._info.conclusive else None
        window = range(offset, offset + len(space))
        if cache is None or not cache.takes(len(space)):
            cache, step = None, _UNCACHED_BYTES
        else:
            step = cache.block_size
            for candidate in filter(None, (within, window)):
                cache.validate((self.url, candidate), (self.id.version, self._info.source))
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
        data, self._fetched = b"", True
        # A plugin may return less than was asked for.
        while len(data) < length:
            start = offset + len(data)
            part = self._whole or _read_range(self.url, start, offset + length)
            if len(part) == self.size:
                self._whole = part
                return bytes(part[offset : offset + length])
            if len(part) == self.size - start:  # Some servers ignore where a range ends.
                part = part[: length - len(data)]
            if not 0 < len(part) <= length - len(data):
                raise DataLossError(
                    f"{self.url} gave {len(part):,} bytes for {length - len(data):,} at {offset:,}"
                )
            data += part
        return data

    def close(self) -> None:
        """Raise if the file has changed, since the blocks may then mix two versions."""
        if self._caching and self._fetched and _look_up(self.url).version != self.id.version:
            self._caching.forget(self.url)
            for file in self._used:
                self._caching.cache.remove(file)
            raise AbortedError(f"{self.url} changed while it was read")
