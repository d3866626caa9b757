"""Local files, with the calls that fsspec leaves out: fsync, reading in place, and mapping."""

# ruff: noqa: D102 (`Files` and `Reader` document these methods)
import contextlib
import errno
import mmap
import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path

from ringleader.core.errors import AbortedError, DataLossError, InvalidArgumentError
from ringleader.storage import progress
from ringleader.storage.filesystems.identity import FileId
from ringleader.storage.urls import Url

_READ_BYTES = 64 << 20


class LocalReader:
    """A `Reader` of a local file."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self.advance: progress.Advance = progress.ignore
        # Opening a pipe would otherwise wait for ever.
        self._descriptor = os.open(url.path, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(self._descriptor)
        self.size, self._written = status.st_size, status.st_mtime_ns
        version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        self.id = FileId(
            LocalBackend().full_name(url), version, self.size, status.st_ino, status.st_ctime_ns
        )
        if not stat.S_ISREG(status.st_mode):
            os.close(self._descriptor)
            raise InvalidArgumentError(f"{url} is not a file")

    def read_into(self, offset: int, space: memoryview, within: range | None = None) -> None:
        while space:
            if not (count := os.preadv(self._descriptor, [space[:_READ_BYTES]], offset)):
                raise DataLossError(f"{self.url} is cut short at byte {offset:,}")
            offset, space = offset + count, space[count:]
            self.advance(count)

    def map(self) -> mmap.mmap:
        """Return the file as read-only memory, which outlasts this reader."""
        return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)

    def close(self) -> None:
        try:
            status = os.fstat(self._descriptor)
        finally:
            os.close(self._descriptor)
        if (status.st_size, status.st_mtime_ns) != (self.size, self._written):
            raise AbortedError(f"{self.url} changed while it was read")


class LocalBackend:
    """The local filesystem."""

    def open(self, url: Url, *, cached: bool = False, revision: int = 0) -> LocalReader:
        return LocalReader(url)

    def full_name(self, url: Url) -> str:
        return repr(os.path.realpath(url.path))

    def write(self, url: Url, chunks: Iterable[bytes | memoryview]) -> None:
        """Write a temporary file, and rename it."""
        if url.path.endswith(os.sep):
            raise InvalidArgumentError(f"{url} names a folder")
        folder = os.path.dirname(path := os.path.realpath(url.path))
        make_folder(folder)
        temporary = os.path.join(folder, f".{secrets.token_hex(8)}.part")
        try:
            with open(temporary, "xb") as file:
                with contextlib.suppress(FileNotFoundError):
                    os.fchmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise
        _sync(folder)

    def children(self, url: Url) -> dict[str, bool]:
        try:
            with os.scandir(url.path) as entries:
                return {entry.name: entry.is_symlink() for entry in entries}
        except FileNotFoundError:
            # A link to nowhere, as to a disk that is not mounted, is not an empty folder.
            for path in (Path(url.path), *Path(url.path).parents):
                if path.is_symlink() and not path.exists():
                    raise
            return {}

    def find(self, url: Url) -> dict[str, int]:
        sizes = {}
        for folder, _, names in os.walk(url.path, onerror=_unless_gone, followlinks=True):
            for path in (os.path.join(folder, name) for name in names):
                try:
                    sizes[path[len(url.path) :].lstrip(os.sep)] = os.stat(path).st_size
                except OSError as error:
                    _unless_gone(error)
        return sizes

    def remove(self, url: Url, names: Iterable[str]) -> None:
        """Also remove emptied folders. Behind a symbolic link, remove only the link."""
        for name in names:
            parents = reversed(Path(name).parents[:-1])
            name = next((str(each) for each in parents if Path(url.path, each).is_symlink()), name)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(url.path, name))
            with contextlib.suppress(OSError):
                while name := os.path.dirname(name):
                    os.rmdir(os.path.join(url.path, name))


def _unless_gone(error: OSError) -> None:
    if error.errno not in (errno.ENOENT, errno.ELOOP):
        raise error


def make_folder(folder: str) -> None:
    """Make a folder and its parents. Each is durable only once its parent has been synced."""
    if not os.path.isdir(folder):
        make_folder(parent := os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync(parent)


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
