"""Files: all of a process's access to storage, checked against a worker's data roots."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable, Iterator

from ringleader.cluster.config.settings import StorageSettings
from ringleader.storage import progress, urls
from ringleader.storage.filesystems.backend import Reader, explained
from ringleader.storage.filesystems.block_cache import BlockCache
from ringleader.storage.filesystems.identity import FileId
from ringleader.storage.filesystems.local import LocalBackend
from ringleader.storage.filesystems.remote import RemoteBackend
from ringleader.storage.urls import Url

_CHUNK_BYTES = 8 << 20


class Files:
    """Calls each URL's backend. A worker's instance is `confined` to its data roots."""

    def __init__(self, settings: StorageSettings, *, confined: bool) -> None:
        self.cache = BlockCache(settings.block_size, settings.cache_size, settings.staleness)
        self._roots = [*map(Url.parse, settings.data_roots)] if confined else None
        self._remote = RemoteBackend(self.cache, settings.trust)

    @contextlib.contextmanager
    def reading(self, url: Url, *, cached: bool = False, revision: int = 0) -> Iterator[Reader]:
        """Open a file for a block, whose failures then name it.

        A new `revision` means that the file was written since it was last opened.
        """
        with self._backend("read", url) as (backend, resolved):
            reader = backend.open(resolved, cached=cached, revision=revision)
            with contextlib.closing(reader):
                yield reader

    def identify(self, url: Url, revision: int = 0) -> FileId:
        """Return which file a name leads to, or would."""
        with self._backend("read", url) as (backend, resolved):
            try:
                reader = backend.open(resolved, cached=True, revision=revision)
            except (FileNotFoundError, NotADirectoryError):
                return FileId(backend.full_name(resolved))
            reader.close()
            return reader.id

    def digest(self, url: Url) -> str:
        """Return a hash of the whole of a file."""
        digest, space = hashlib.sha256(), memoryview(bytearray(_CHUNK_BYTES))
        with self.reading(url) as reader:
            for offset in range(0, reader.size, _CHUNK_BYTES):
                reader.read_into(offset, part := space[: reader.size - offset])
                digest.update(part)
        return digest.hexdigest()

    def write(
        self,
        url: Url,
        parts: Iterable[bytes | memoryview],
        advance: progress.Advance = progress.ignore,
    ) -> None:
        """Make a file appear whole or not at all, and return once it is durable."""

        def chunks() -> Iterator[memoryview]:
            for part in (memoryview(each) for each in parts):
                for start in range(0, len(part), _CHUNK_BYTES):
                    yield (chunk := part[start : start + _CHUNK_BYTES])
                    advance(len(chunk))

        with self._backend("write", url) as (backend, resolved):
            backend.write(resolved, chunks())

    def children(self, url: Url) -> dict[str, bool]:
        """Return the names directly in a folder, and whether each is a symbolic link."""
        with self._backend("list", url) as (backend, resolved):
            return backend.children(resolved)

    def find(self, url: Url) -> dict[str, int]:
        """Return the size of each file under a folder, by its path from there."""
        with self._backend("list", url) as (backend, resolved):
            return backend.find(resolved)

    def remove(self, url: Url, names: Iterable[str]) -> None:
        """Remove files that `find` named, in order, ignoring those that are gone already."""
        with self._backend("remove files from", url) as (backend, resolved):
            backend.remove(resolved, names)

    def progress_bar(
        self, verb: str, url: Url, total: int
    ) -> contextlib.AbstractContextManager[progress.Advance]:
        """Show a progress bar for a long transfer, unless this is a worker."""
        if self._roots is not None:
            return contextlib.nullcontext(progress.ignore)
        return progress.shown(f"{verb} {url}", total)

    @contextlib.contextmanager
    def _backend(self, verb: str, url: Url) -> Iterator[tuple[LocalBackend | RemoteBackend, Url]]:
        with explained(verb, url):
            url = url if self._roots is None else urls.confine(url, self._roots)
            yield self._remote if url.scheme else LocalBackend(), url


@functools.cache
def own_files() -> Files:
    """Return the instance that this program uses for itself, with all of its rights."""
    return Files(StorageSettings.resolve(), confined=False)
