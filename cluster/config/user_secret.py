"""The secret that stands in for a token among one user's programs on one host."""

import contextlib
import logging
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ringleader.cluster.config import tokens
from ringleader.cluster.config.environment import variable
from ringleader.cluster.config.spec import blame
from ringleader.core.errors import FailedPreconditionError, PermissionDeniedError

_TEMPORARY_FOLDERS = ("/tmp", "/dev/shm")
_OF_THIS_PROCESS = secrets.token_hex(32)

_log = logging.getLogger(__name__)


def load() -> str:
    """Return the secret in the first place that has one or can be given one."""
    for path in _places():
        with contextlib.suppress(OSError):
            if not os.path.lexists(path):
                _make(path)
        if os.path.lexists(path):
            return _read(path)
    _log.warning("no folder can hold a secret, so other processes need RINGLEADER_TOKEN set")
    return _OF_THIS_PROCESS


def _places() -> Iterator[Path]:
    # Under sudo, or in a container, the home may be somebody else's or may not exist.
    if os.path.isabs(home := os.path.expanduser("~")) and _is_ours(Path(os.path.realpath(home))):
        yield Path(home, ".ringleader", "secret")
    for folder in filter(os.path.isabs, (variable("TMPDIR"), *_TEMPORARY_FOLDERS)):
        yield Path(folder, f"ringleader-{os.geteuid()}", "secret")


def _make(path: Path) -> None:
    """Of the processes that try at once, one succeeds, and none sees half a file."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    if not _is_ours(path.parent):
        return
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        # Some filesystems have no modes, and show every file to everyone.
        if _is_private(os.fstat(draft.fileno())):
            print(secrets.token_hex(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, path)


def _read(path: Path) -> str:
    remedy = "delete it to have a new one made, or set RINGLEADER_TOKEN"
    if not (_is_ours(path.parent) and _is_ours(path)):
        raise PermissionDeniedError(f"{path} or its folder belongs to another user: {remedy}")
    data = None
    # Checked once it is open, so that it cannot be swapped in between.
    with contextlib.suppress(OSError), open(path, "rb", opener=_open_plain) as file:
        data = file.read() if _is_private(os.fstat(file.fileno())) else None
    if data is None:
        raise PermissionDeniedError(f"{path} must be a plain file of mode 0600: {remedy}")
    with blame(str(path)):
        secret = tokens.from_bytes(data)
    if not secret:
        raise FailedPreconditionError(f"{path} is empty: {remedy}")
    return secret


def _open_plain(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _is_ours(path: Path) -> bool:
    try:
        return path.lstat().st_uid == os.geteuid()
    except OSError:
        return False


def _is_private(status: os.stat_result) -> bool:
    mine = status.st_uid == os.geteuid()
    return mine and stat.S_ISREG(status.st_mode) and not status.st_mode & 0o077
