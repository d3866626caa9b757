"""A queue of bytes that overflows from memory into a temporary file."""

import contextlib
import os
import tempfile
from typing import IO

MEMORY_BYTES = 1 << 22
_FILE_BYTES = 1 << 30


class Spool:
    """Keeps the oldest bytes in memory. It is not thread-safe."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._file: IO[bytes] | None = None
        # The file begins with a hole, so that `as_file` can put the head before the rest.
        self._start = self._end = MEMORY_BYTES

    def __len__(self) -> int:
        return len(self._head) + self._end - self._start

    def append(self, data: bytes) -> bool:
        """Add all of `data` or none, and return whether there was room."""
        if self._start == self._end and len(self._head) + len(data) <= MEMORY_BYTES:
            self._head += data
            return True
        if self._end + len(data) > _FILE_BYTES or not self._store(data, self._end):
            return False
        self._end += len(data)
        return True

    def peek(self, count: int) -> bytes:
        """Return up to `count` of the oldest bytes."""
        if self._file and len(self._head) < count:
            more = min(count, self._end - self._start)
            self._head += os.pread(self._file.fileno(), more, self._start)
            self._start += more
            if self._start == self._end:
                self._drop_file()
        return bytes(self._head[:count])

    def remove(self, count: int) -> None:
        """Forget the first `count` bytes of what `peek` gave."""
        del self._head[:count]

    def as_file(self) -> IO[bytes] | None:
        """Return a file from which to read it all, if there is room for one."""
        start = self._start - len(self._head)
        if not (self._store(bytes(self._head), start) and self._file):
            return None
        self._file.truncate(self._end)
        self._file.seek(start)
        return self._file

    def clear(self) -> None:
        """Forget it all."""
        self._head.clear()
        self._drop_file()

    def _store(self, data: bytes, offset: int) -> bool:
        with contextlib.suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            return os.pwrite(self._file.fileno(), data, offset) == len(data)
        return False

    def _drop_file(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._start, self._end = None, MEMORY_BYTES, MEMORY_BYTES
