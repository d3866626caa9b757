"""A command and everything that it starts, under a process that runs `reaper.py`."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Sequence
from typing import Any

from ringleader.core.deadline import Deadline
from ringleader.launch import reaper

PATIENCE = 5.0


class ProcessTree:
    """None of it outlives the command or this process. `options` are those of `Popen`."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            # If one of our standard streams is closed, the socket may have taken its number.
            descriptor = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 3)
        arguments = [reaper.__file__, str(descriptor), str(os.getpid()), *command]
        try:
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", *arguments],
                pass_fds=[descriptor],
                # So that a terminal's signals reach only us.
                start_new_session=True,
                **options,
            )
        finally:
            os.close(descriptor)
        self.stdin = self._reaper.stdin
        self.stdout = self._reaper.stdout
        self.stderr = self._reaper.stderr
        self._reports = b""
        self._status: int | None = None

    @property
    def pid(self) -> int:
        """The command's process id."""
        while not self._reports and self._status is None and self._hear():
            pass
        return int(self._reports.split()[0]) if self._reports else self._reaper.pid

    def send_signal(self, number: int) -> None:
        """Signal the command alone, or with SIGKILL, SIGSTOP or SIGCONT, the whole tree."""
        with contextlib.suppress(OSError):
            self._control.send(bytes([number]), socket.MSG_DONTWAIT)
        # In case somebody has stopped it.
        self._reaper.send_signal(signal.SIGCONT)

    def poll(self) -> int | None:
        """Return the command's return code, once the whole tree has gone."""
        if self._status is None and self._reaper.poll() is not None:
            with self._control, contextlib.suppress(BlockingIOError):
                self._hear(socket.MSG_DONTWAIT)
            _, *status = self._reports.split() or [b""]
            self._status = int(status[0]) if status else self._reaper.returncode
        return self._status

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the whole tree has gone, or raise `TimeoutExpired`."""
        self._reaper.wait(timeout)
        self.poll()

    def kill(self) -> None:
        """Kill the whole tree, and wait until it has gone."""
        self.send_signal(signal.SIGKILL)
        self.wait()

    def _hear(self, flags: int = 0) -> bool:
        # A reset says only that the reaper left a signal unread, and comes after its reports.
        with contextlib.suppress(ConnectionResetError):
            self._reports += (heard := self._control.recv(64, flags))
            return bool(heard)
        return False


def end(trees: Collection[ProcessTree | subprocess.Popen[bytes]]) -> None:
    """Ask commands to stop, kill those that will not, and wait until all have gone."""
    for tree in trees:
        tree.send_signal(signal.SIGTERM)
        tree.send_signal(signal.SIGCONT)
    patience = Deadline(PATIENCE)
    try:
        for tree in trees:
            with contextlib.suppress(subprocess.TimeoutExpired):
                tree.wait(patience.remaining)
    finally:
        for tree in trees:
            tree.kill()
            tree.wait()


def suspend_with(trees: Collection[ProcessTree | subprocess.Popen[bytes]]) -> None:
    """Do what Ctrl-Z would if the trees were in our process group, and return after `fg`."""
    for tree in trees:
        tree.send_signal(signal.SIGSTOP)
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)
    for tree in trees:
        tree.send_signal(signal.SIGCONT)
