"""Writes a standard stream on a thread, so that a slow or failing reader never blocks the job."""

import contextlib
import errno
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable
from typing import TextIO

from ringleader.core.deadline import Deadline
from ringleader.launch.output.spool import MEMORY_BYTES, Spool

# A reader that takes nothing for this long has stalled, and nobody waits for it any more.
_STALL_SECONDS = 1.0
_RETRY_SECONDS = 0.05


class StreamWriter:
    """A thread writes what the descriptor will take, and the rest waits in a `Spool`."""

    def __init__(self, stream: TextIO | None, name: str, warn: Callable[[str], None]) -> None:
        # Python has no stream for a descriptor that was closed, whose number may now be a socket's.
        self._open = stream is not None
        self._descriptor = stream.fileno() if stream else -1
        self.is_terminal = os.isatty(self._descriptor)
        self._name, self._warn = name, warn
        self._spool = Spool()
        self._changed = threading.Condition()
        self._failing = False
        self._last_progress = 0.0
        self._dropped = 0
        self._writer = threading.Thread(target=self._write_all, name=name, daemon=True)
        self._writer.start()

    @property
    def is_behind(self) -> bool:
        """Whether writers should pause for a reader that is merely slow."""
        with self._changed:
            return len(self._spool) > MEMORY_BYTES // 8 and self._is_flowing

    def write(self, data: bytes) -> None:
        """Queue some bytes. It never waits for the reader."""
        with self._changed:
            if not self._spool:
                self._last_progress = time.monotonic()
            if self._open and not self._spool.append(self._drop_notice() + data):
                self._dropped += len(data)
            else:
                self._dropped = 0
            self._changed.notify()

    def close(self, hurry: Callable[[], bool]) -> None:
        """Wait for the reader while it reads, and if it stalls, leave the rest with a `cat`.

        Once `hurry()`, wait only briefly, and drop the rest.
        """
        self._last_progress, grace = time.monotonic(), None
        while self._is_flowing and not (grace and grace.expired):
            grace = grace or (Deadline(_STALL_SECONDS / 2) if hurry() else None)
            time.sleep(0.002)
        with self._changed:
            self._open = False
            self._changed.notify()
        self._writer.join(_STALL_SECONDS)
        with self._changed:
            lost = len(self._spool) + self._dropped
            if self._spool and not (hurry() or self._failing) and self._leave_to_cat():
                lost = self._dropped
            self._spool.clear()
        if lost:
            self._warn(f"{lost} bytes of {self._name} could not be written")

    @property
    def _is_flowing(self) -> bool:
        with self._changed:
            return bool(self._spool) and time.monotonic() - self._last_progress < _STALL_SECONDS

    def _drop_notice(self) -> bytes:
        notice = b"\nringleader: %d bytes of output were dropped here, for lack of room\n"
        return notice % self._dropped if self._dropped else b""

    def _leave_to_cat(self) -> bool:
        with contextlib.suppress(OSError):
            if rest := self._spool.as_file():
                # The shell leaves `cat` behind. It ends when its reader has read it all, or gone.
                command = ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"]
                return not subprocess.call(
                    command, stdin=rest, stdout=self._descriptor, stderr=subprocess.DEVNULL
                )
        return False

    def _write_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._spool or not self._open)
                if not self._open:
                    return
                data = self._spool.peek(select.PIPE_BUF)
            try:
                # Whole lines if possible, since others may write to the same pipe.
                self._write(data[: data.rfind(b"\n") + 1] or data)
            except BlockingIOError:
                continue
            except OSError as error:
                self._fail(error)

    def _write(self, data: bytes) -> None:
        # A pipe that is ready takes this much at once, so `close` finds no write half done.
        if select.select([], [self._descriptor], [], _RETRY_SECONDS)[1]:
            written = os.write(self._descriptor, data)
            with self._changed:
                self._spool.remove(written)
                self._failing, self._last_progress = False, time.monotonic()

    def _fail(self, error: OSError) -> None:
        if isinstance(error, ConnectionError) or (self.is_terminal and error.errno == errno.EIO):
            # The reader has gone for good.
            with self._changed:
                self._open, self._dropped = False, 0
                self._spool.clear()
            return
        if not self._failing:
            self._failing = True
            self._warn(f"cannot write {self._name}: {error.strerror}; keeping it to try again")
        time.sleep(_RETRY_SECONDS)
