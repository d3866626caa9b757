"""Copies several processes' output to ours, a whole line at a time, each with its rank."""

import contextlib
import os
import selectors
from typing import IO

_MAX_LINE_BYTES = 1 << 20


class _Source:
    def __init__(self, tag: bytes, target: int) -> None:
        self._tag = tag
        self._target = target
        self._partial = b""

    def feed(self, data: bytes) -> None:
        """Take more output. Empty means that there is no more."""
        text = self._partial + data
        whole = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        lines, self._partial = text[:whole].splitlines(keepends=True), text[whole:]
        if self._partial and (not data or len(self._partial) > _MAX_LINE_BYTES):
            lines.append(self._partial + b"\n")
            self._partial = b""
        tagged = memoryview(b"".join(self._tag + line for line in lines))
        # If whoever reads our output has gone, the job should still finish.
        with contextlib.suppress(BrokenPipeError):
            while tagged:
                tagged = tagged[os.write(self._target, tagged) :]


class TaggedOutput:
    """Owns the pipes that it is given."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()

    def add(self, pipe: IO[bytes], rank: int, target: int) -> None:
        """Copy `pipe` to the descriptor `target`."""
        self._selector.register(
            pipe, selectors.EVENT_READ, (pipe, _Source(b"[%d] " % rank, target))
        )

    def copy(self, timeout: float) -> bool:
        """Copy what arrives within `timeout`, and return whether anything did."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if data := os.read(key.fd, 1 << 16):
                key.data[1].feed(data)
            else:
                self._drop(*key.data)
        return bool(ready)

    def close(self) -> None:
        """Copy what is left in the pipes, and close them."""
        # Bounded, because a process that escaped its group may write for ever.
        for _ in range(64):
            if not self.copy(0):
                break
        for key in list(self._selector.get_map().values()):
            self._drop(*key.data)
        self._selector.close()

    def _drop(self, pipe: IO[bytes], source: _Source) -> None:
        source.feed(b"")
        self._selector.unregister(pipe)
        pipe.close()
