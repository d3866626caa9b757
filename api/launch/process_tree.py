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

GRACE_SECONDS = 5.0


class ProcessTree:
    """Nothing in the tree outlives the command or this process. `options` go to `Popen`."""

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
        self.stdout, self.stderr = self._reaper.stdout, self._reaper.stderr
        self._status: int | None = None

    def send_signal(self, number: int) -> None:
        """Signal the command alone, or with SIGKILL, SIGSTOP or SIGCONT, the whole tree."""
        with contextlib.suppress(OSError):
            self._control.send(bytes([number]), socket.MSG_DONTWAIT)
        # In case somebody has suspended the reaper.
        self._reaper.send_signal(signal.SIGCONT)

    def poll(self) -> int | None:
        """Return the command's return code, once the whole tree has gone."""
        if self._status is None and self._reaper.poll() is not None:
            self._status = self._reaper.returncode
            # If the reaper was killed, there is no report. A reset, for a signal that it left
            # unread, comes only after the report.
            with self._control, contextlib.suppress(OSError, ValueError):
                self._status = int(self._control.recv(64, socket.MSG_DONTWAIT))
        return self._status

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the whole tree has gone, or raise `TimeoutExpired`."""
        self._reaper.wait(timeout)
        self.poll()

    def kill(self) -> None:
        """Kill the whole tree, and wait until it has gone."""
        self.send_signal(signal.SIGKILL)
        self.wait()


def end(trees: Collection[ProcessTree | subprocess.Popen[bytes]]) -> None:
    """Ask commands to stop, kill those that will not, and wait until all have gone."""
    for tree in trees:
        tree.send_signal(signal.SIGTERM)
        tree.send_signal(signal.SIGCONT)
    deadline = Deadline(GRACE_SECONDS)
    try:
        for tree in trees:
            with contextlib.suppress(subprocess.TimeoutExpired):
                tree.wait(deadline.remaining)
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
