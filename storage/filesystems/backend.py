"""What the local and the remote backend share: what a reader does, and how failures are worded."""

import contextlib
import errno
from collections.abc import Iterator
from typing import Protocol

from ringleader.core import errors
from ringleader.core.text import printable
from ringleader.storage.filesystems.identity import FileId
from ringleader.storage.progress import Advance
from ringleader.storage.urls import Url, without_secrets

_KINDS: dict[type[Exception], type[errors.RingleaderError]] = {
    FileNotFoundError: errors.NotFoundError,
    NotADirectoryError: errors.NotFoundError,
    IsADirectoryError: errors.InvalidArgumentError,
    FileExistsError: errors.InvalidArgumentError,
    PermissionError: errors.PermissionDeniedError,
    NotImplementedError: errors.UnimplementedError,
}
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)


class Reader(Protocol):
    """An open file. Any number of threads may read it."""

    url: Url
    id: FileId
    size: int
    # Called with the size of each part that has been read.
    advance: Advance

    def read_into(self, offset: int, space: memoryview, within: range | None = None) -> None:
        """Fill `space`, or raise DataLossError. `within` is a larger part that may be cached."""

    def close(self) -> None:
        """Raise if the file changed while it was read, where that can be known."""


@contextlib.contextmanager
def explained(verb: str, url: Url) -> Iterator[None]:
    """Turn whatever a filesystem raises into an error that names the file."""
    try:
        yield
    except errors.RingleaderError as error:
        raise error.reworded(
            None if str(url) in str(error) else f"cannot {verb} {url}: {error}"
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        kind = next(
            (to for of, to in _KINDS.items() if isinstance(error, of)), errors.UnavailableError
        )
        if getattr(error, "errno", None) in _FULL:
            kind = errors.ResourceExhaustedError
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise kind(f"cannot {verb} {url}: {printable(without_secrets(str(reason)))}") from None
