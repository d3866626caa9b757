"""Copies several processes' output to ours, with its rank at the start of each line."""

import os
import queue
import select
import sys
from collections.abc import Callable
from typing import IO

from ringleader.core.deadline import Deadline
from ringleader.launch.output.writer import StreamWriter

_MAX_HELD_BYTES = 1 << 20
# How long an unfinished line is held back, in the hope that it can be written whole.
_TERMINAL_HOLD_SECONDS, _HOLD_SECONDS = 0.05, 0.5


class _OutputStream:
    """One of our streams, and the state of its last line."""

    def __init__(self, writer: StreamWriter) -> None:
        self.writer = writer
        # The tagger that left the line unfinished.
        self.owner: _Tagger | None = None
        # Whether the line began after a carriage return, as a progress bar's does.
        self.is_redrawn = False


class _Tagger:
    """Tags one pipe's lines, and keeps them from mixing with other pipes' lines."""

    def __init__(self, tag: bytes, target: _OutputStream) -> None:
        self.target = target
        self._tag = tag
        self._held = b""
        self._due: Deadline | None = None
        self._is_mid_line = False

    def feed(self, data: bytes) -> None:
        """Take more output, and write the lines that it completes."""
        text = self._held + data
        # A carriage return goes with the text that follows it.
        whole = max(text.rfind(b"\n") + 1, text.rfind(b"\r", 0, -1))
        self._held = text[whole:]
        self._write(text[:whole])
        if not self._held or b"\n" in data:
            self._due = None
        if self._held and not self._due:
            is_terminal = self.target.writer.is_terminal
            self._due = Deadline(_TERMINAL_HOLD_SECONDS if is_terminal else _HOLD_SECONDS)
        if len(self._held) > _MAX_HELD_BYTES:
            self._release()

    def show_prompt(self) -> None:
        """Write an unfinished line, if it has been held long enough."""
        if self._due and self._due.expired:
            self._release()

    def finish(self) -> None:
        """End the last line."""
        self._release()
        if self.target.owner is self:
            self._write(b"\n")

    def _release(self) -> None:
        text = self._held.removesuffix(b"\r")
        self._held, self._due = self._held[len(text) :], None
        self._write(text)

    def _write(self, text: bytes) -> None:
        target, lines = self.target, text.splitlines(keepends=True)
        redraws = lines[:1] == [b"\r"]
        # If another tagger broke our line, that has ended it already.
        ended = self._is_mid_line and lines[:1] in ([b"\n"], [b"\r\n"])
        if text:
            self._is_mid_line = not text.endswith(b"\n")
        if target.owner is not self and (redraws or ended):
            del lines[0]
        if not lines:
            return
        if target.owner is self:
            start = b""
        elif target.owner is None:
            start = self._tag
        else:
            # Progress bars take turns on one line, or they would fill the screen.
            start = (b"\r" if redraws and target.is_redrawn else b"\n") + self._tag
        if len(lines) > 1:
            target.is_redrawn = lines[-2].endswith(b"\r")
        elif target.owner is not self:
            target.is_redrawn = redraws
        target.owner = self if self._is_mid_line else None
        target.writer.write(start + self._tag.join(lines))


class TaggedOutput:
    """Owns the pipes that it is given. Nothing but `close` waits for whoever reads our output."""

    def __init__(self) -> None:
        self._pipes: dict[int, tuple[IO[bytes], int, _Tagger]] = {}
        self._warnings: queue.SimpleQueue[str] = queue.SimpleQueue()
        out, err = sys.stdout, sys.stderr
        warn = self._warnings.put
        self._out = self._err = _OutputStream(StreamWriter(out, "standard output", warn))
        if not (out and err and os.path.sameopenfile(out.fileno(), err.fileno())):
            self._err = _OutputStream(StreamWriter(err, "standard error", warn))
        self._own = _Tagger(b"ringleader: ", self._err)

    def add(self, rank: int, stdout: IO[bytes], stderr: IO[bytes]) -> None:
        """Copy a rank's pipes."""
        for pipe, target in ((stdout, self._out), (stderr, self._err)):
            os.set_blocking(pipe.fileno(), False)
            self._pipes[pipe.fileno()] = pipe, rank, _Tagger(b"[%d] " % rank, target)

    def copy(self, timeout: float) -> None:
        """Copy what arrives within `timeout`."""
        behind = {target for target in (self._out, self._err) if target.writer.is_behind}
        wanted = {
            d: tagger for d, (*_, tagger) in self._pipes.items() if tagger.target not in behind
        }
        events = select.poll()
        for descriptor in wanted:
            events.register(descriptor, select.POLLIN)
        for descriptor, _ in events.poll(1 if behind else timeout * 1000):
            self._read(descriptor)
        for tagger in wanted.values():
            tagger.show_prompt()
        self._print_warnings()

    def remove(self, rank: int) -> None:
        """Copy what is left in the pipes of a rank that has ended, and close them."""
        for descriptor in [d for d, (_, owner, _) in self._pipes.items() if owner == rank]:
            # Bounded, because a process that we may not kill could write for ever.
            for _ in range(64):
                if not self._read(descriptor):
                    break
            if descriptor in self._pipes:
                self._drop(descriptor)

    def say(self, message: str) -> None:
        """Write a line of the launcher's own."""
        self._own.feed(message.encode(errors="backslashreplace") + b"\n")

    def close(self, hurry: Callable[[], bool]) -> None:
        """Wait until the output has been read, but only briefly once `hurry()`."""
        for target in dict.fromkeys([self._out, self._err]):
            target.writer.close(hurry)
            self._print_warnings()

    def _read(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, 1 << 16)
        except BlockingIOError:
            return False
        if data:
            self._pipes[descriptor][2].feed(data)
        else:
            self._drop(descriptor)
        return bool(data)

    def _drop(self, descriptor: int) -> None:
        pipe, _, tagger = self._pipes.pop(descriptor)
        tagger.finish()
        pipe.close()

    def _print_warnings(self) -> None:
        while not self._warnings.empty():
            self.say(self._warnings.get())
