"""The processes of this host's ranks: starting them, their output, signals, and their ends."""

import ctypes
import functools
import os
import signal
import subprocess
import sys

from ringleader.core.deadline import Deadline
from ringleader.launch import processes
from ringleader.launch.tagged_output import TaggedOutput

_STOP_SECONDS = 5.0
_POLL_SECONDS = 0.02
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1
# Looked up now: between fork and exec, the loader's lock may be held by a thread that has gone.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _die_with(parent: int) -> None:
    """In the child, before exec: have the kernel kill it if the launcher is killed."""
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


class Children:
    """Each leads a process group, so that its own children end with it."""

    def __init__(self, command: list[str]) -> None:
        self.running: dict[int, subprocess.Popen[bytes]] = {}
        # The signal that told the launcher to end the job, if one has.
        self.stop_signal = 0
        self._command = command
        self._output = TaggedOutput()
        # The signal that the ranks get next, and when.
        self._next: tuple[int, Deadline] | None = None
        self._stopping = False
        self._handlers = {
            number: signal.signal(number, self._on_signal)
            for number in (*_STOP_SIGNALS, *_PASSED_SIGNALS)
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
        }

    def start(self, rank: int, environment: dict[str, str]) -> None:
        """Start a rank."""
        if not (self.running or self.stop_signal):
            self._next, self._stopping = None, False
        child = self.running[rank] = subprocess.Popen(
            self._command,
            env=environment,
            stdin=None if rank == 0 else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=functools.partial(_die_with, os.getpid()),
        )
        assert child.stdout is not None and child.stderr is not None
        self._output.add(child.stdout, rank, 1)
        self._output.add(child.stderr, rank, 2)

    def watch(self) -> dict[int, int]:
        """Copy output for a moment. Return the status of each rank that ended of its own accord."""
        self._output.copy(_POLL_SECONDS)
        ended = {rank: c for rank, c in list(self.running.items()) if c.poll() is not None}
        for rank, child in ended.items():
            del self.running[rank]
            processes.send_signal(child, signal.SIGKILL)
            if child.returncode and not self._stopping:
                self.say(f"rank {rank} {processes.describe_exit(child.returncode)}")
        statuses = {} if self._stopping else {r: child.returncode for r, child in ended.items()}
        if self._next and self._next[1].expired:
            number, self._next = self._next[0], (signal.SIGKILL, Deadline(_STOP_SECONDS))
            self._stopping = True
            self._tell_all(number)
            self._tell_all(signal.SIGCONT)
        return statuses

    def stop(self, delay: float) -> None:
        """Send every rank SIGTERM after `delay`, and SIGKILL if that is not enough."""
        self._next = self._next or (signal.SIGTERM, Deadline(delay))

    def say(self, news: str) -> None:
        """Print a line of the launcher's own, after what the ranks have written."""
        self._output.copy(0)
        print(f"ringleader: {news}", file=sys.stderr)

    def close(self) -> None:
        """End whatever is left."""
        processes.end(self.running.values())
        self._output.close()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _tell_all(self, number: int) -> None:
        for child in list(self.running.values()):
            processes.send_signal(child, number)

    def _on_signal(self, number: int, frame: object) -> None:
        if number in _PASSED_SIGNALS:
            self._tell_all(number)
        else:
            self._next = signal.SIGKILL if self.stop_signal else number, Deadline(0)
            self.stop_signal = self.stop_signal or number
