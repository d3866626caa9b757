"""Every other filesystem, through fsspec. Its plugins do the retries and the paging."""

import os
import time
import urllib.parse
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from ringleader.core.errors import AbortedError, DataLossError, InvalidArgumentError
from ringleader.storage import parallel, progress, versions
from ringleader.storage.block_cache import BlockCache
from ringleader.storage.identity import FileId
from ringleader.storage.plugins import connections, folders, uploads
from ringleader.storage.urls import Url

_UNCACHED_BYTES = 16 << 20
_MAX_REMEMBERED_FILES = 4096


class _Status(NamedTuple):
    size: int
    version: str
    # Where a redirect led, since two files may have one size and time.
    source: str
    # Whether any later change would show in the version.
    conclusive: bool
    seen_at: float


def _status(url: Url) -> _Status:
    def look(filesystem: Any, path: str) -> tuple[dict[str, Any], dict[str, Any]]:
        info = filesystem.info(path)
        if info["type"] == "directory" or info["size"] is None:
            raise InvalidArgumentError(f"{url} is not a file of a known size")
        return info, versions.fields_of(filesystem, path, info)

    info, fields = connections.call(url, look)
    return _Status(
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
        """See `Backend.write`."""
        try:
            uploads.write(url, chunks)
        finally:
            self.forget(url)

    def children(self, url: Url) -> dict[str, bool]:
        """See `Backend.children`."""
        return folders.children(url)

    def find(self, url: Url) -> dict[str, int]:
        """See `Backend.find`."""
        return folders.find(url)

    def remove(self, url: Url, names: Iterable[str]) -> None:
        """See `Backend.remove`."""
        folders.remove(url, list(names))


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
        data, self._fetched = b"", True
        # A plugin may return less than was asked for.
        while len(data) < length:
            start = offset + len(data)
            part = self._whole or _read_range(self.url, start, offset + length)
            if len(part) == self.size:
                self._whole = part
                return bytes(part[offset : offset + length])
            if len(part) == self.size - start:  # Some servers heed only where a range starts.
                part = part[: length - len(data)]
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
