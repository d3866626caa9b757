"""Tells a save that is running from one that was killed.

A save's lock file names its process. Where the filesystem can, the process also holds a lock on it,
which the kernel gives up however the process ends. The lock only shows that the process is alive:
each attempt has its own, so nobody ever waits for one.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from ringleader.core.errors import NotFoundError
from ringleader.storage.arrays import formats
from ringleader.storage.checkpoints.catalogue import Attempt, Catalogue
from ringleader.storage.checkpoints.writers import Writer, this_process
from ringleader.storage.filesystems import local
from ringleader.storage.filesystems.backend import explained
from ringleader.storage.urls import Url

# Seconds until an attempt is presumed dead, if nothing shows whether its process is alive.
_ABANDONED, _ABANDONED_IF_OVERTAKEN = 7 * 24 * 3600, 3600
# Some mounts do not share locks between hosts, so another host's attempt must also be this idle.
_IDLE_SECONDS = 120

_held: set[Attempt] = set()


@contextlib.contextmanager
def holding(catalogue: Catalogue, attempt: Attempt) -> Iterator[None]:
    """Mark an attempt as running during a block. The caller removes the lock file."""
    url, writer = catalogue.folder.child(attempt.lock), json.dumps(this_process()).encode()
    with contextlib.ExitStack() as held:
        _held.add(attempt)
        held.callback(_held.discard, attempt)
        if url.scheme:
            catalogue.files.write(url, [writer])
        else:
            with explained("write", url):
                held.enter_context(_locked(Path(url.path), writer))
        yield


@contextlib.contextmanager
def _locked(path: Path, content: bytes) -> Iterator[None]:
    """Lock the file before renaming it into place, so that it is never seen unlocked."""
    local.make_folder(os.path.realpath(path.parent))
    with open(temporary := path.with_suffix(".part"), "xb", buffering=0) as file:
        try:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            file.write(content)
            temporary.rename(path)
        finally:
            temporary.unlink(missing_ok=True)
        yield


def is_running(catalogue: Catalogue, attempt: Attempt) -> bool:
    """Whether an attempt may still write, or remove its manifest. Once false, it stays so."""
    url = catalogue.folder.child(attempt.lock)
    if attempt in _held:
        return True
    try:
        with catalogue.files.reading(url) as reader:
            writer = _writer(formats.read_bytes(reader, 0, reader.size))
        with explained("read", url):
            locked = None if url.scheme else _is_locked(url)
    except NotFoundError:
        return False
    if locked is not None:
        return locked or not (writer.is_local or _is_idle(catalogue.folder, attempt))
    if writer == this_process() or writer.has_exited:
        return False
    highest = None if writer.is_local else catalogue.highest()
    limit = _ABANDONED_IF_OVERTAKEN if highest and highest > attempt else _ABANDONED
    return time.time() - attempt.began < limit


def _writer(content: bytes) -> Writer:
    try:
        return Writer(*json.loads(content))
    except (ValueError, TypeError):  # A power cut may have left it empty.
        return Writer()


def _is_locked(url: Url) -> bool | None:
    """None if the filesystem has no locks."""
    with open(url.path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError) or None
    return False


def _is_idle(folder: Url, attempt: Attempt) -> bool:
    paths = [Path(folder.path, attempt.lock), *Path(folder.path, attempt.path).glob("*")]
    try:
        return time.time() - max(path.stat().st_mtime for path in paths) > _IDLE_SECONDS
    except OSError:
        return False
