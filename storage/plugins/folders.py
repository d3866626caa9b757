"""Lists, makes and empties folders. A listing is whole, or it raises."""

import contextlib
import ftplib
import posixpath
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from ringleader.core.errors import UnimplementedError
from ringleader.storage.plugins import failures
from ringleader.storage.plugins.connections import FILE_SERVERS, OBJECT_STORES, WEB, call
from ringleader.storage.urls import Url

Info: TypeAlias = dict[str, Any]


def children(url: Url) -> dict[str, bool]:
    """Return the names directly in a folder, and whether each is a symbolic link."""

    def names(filesystem: Any, path: str) -> dict[str, bool]:
        entries = _entries(filesystem, path)
        if not entries and url.scheme in OBJECT_STORES:
            _objects(filesystem, path)  # `ls` does not tell a missing bucket from a missing folder.
        return {
            posixpath.basename(info["name"].rstrip("/")): info["type"] == "link" for info in entries
        }

    return call(_listable(url), names)


def find(url: Url) -> dict[str, int]:
    """Return the size of each file under a folder, by its path from there."""

    def sizes(filesystem: Any, path: str) -> dict[str, int]:
        folder = path.rstrip("/") + "/"
        is_flat = url.scheme in OBJECT_STORES or url.scheme == "memory"
        return {
            info["name"][len(folder) :]: int(info["size"])
            for info in (_objects if is_flat else _walk)(filesystem, path)
            if info["name"].startswith(folder)
        }

    return call(_listable(url), sizes)


def _listable(url: Url) -> Url:
    if url.scheme in WEB:
        raise UnimplementedError("HTTP has no way to list a folder")
    return url


def _entries(filesystem: Any, path: str) -> list[Info]:
    try:
        found = filesystem.ls(path, detail=True)
    except FileNotFoundError as error:
        # Some plugins raise this for any failure.
        if not isinstance(failures.diagnose(error), FileNotFoundError):
            raise
        return []
    return [info for info in found if info["name"].rstrip("/") != path.rstrip("/")]


def _objects(filesystem: Any, path: str) -> list[Info]:
    try:
        return list(filesystem.find(path, detail=True).values())
    except FileNotFoundError:
        # A save would make a folder that is missing, but not a bucket.
        filesystem.info(path.partition("/")[0])
        return []


def _walk(filesystem: Any, path: str) -> Iterator[Info]:
    """fsspec's own `find` and `walk` take a folder that cannot be listed for an empty one."""
    for info in _entries(filesystem, path):
        yield from _walk(filesystem, info["name"]) if info["type"] == "directory" else [info]


def make_parent(filesystem: Any, path: str) -> None:
    """Make the folder that a file goes in, which other processes may be making too."""
    folder = posixpath.dirname(path) or "/"
    # `makedirs` asks `exists`, which would hide a dead connection.
    with contextlib.suppress(FileNotFoundError, PermissionError):
        if filesystem.info(folder)["type"] == "directory":
            return
    # Plugins look before they make each level. Each race that is lost leaves one level fewer.
    for _ in range(folder.count("/")):
        try:
            filesystem.makedirs(folder, exist_ok=True)
            return
        except (OSError, ftplib.error_perm) as error:
            if isinstance(error, ConnectionError | TimeoutError):
                raise
            filesystem.invalidate_cache()
    filesystem.makedirs(folder, exist_ok=True)


def remove(url: Url, names: Iterable[str]) -> None:
    """Remove files in order, and on a file server also the folders that this empties."""
    names = list(names)  # A retry goes through them again.

    def remove_each(filesystem: Any, path: str) -> None:
        folder = path.rstrip("/")
        for name in names:
            # `rm` would take brackets and stars in a name for a pattern.
            with contextlib.suppress(FileNotFoundError):
                filesystem.rm_file(f"{folder}/{name}")
            # Some other plugins' `rmdir` removes a folder that is not empty.
            with contextlib.suppress(OSError, ftplib.Error):
                while url.scheme in FILE_SERVERS and (name := posixpath.dirname(name)):
                    filesystem.rmdir(f"{folder}/{name}")

    call(url, remove_each)
