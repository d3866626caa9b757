"""This host's ranks as processes: starts them, copies their output, and passes signals on.

When the launcher stops the ranks, SIGKILL follows SIGTERM after a time limit. When a signal from
outside does, there is no limit, since a rank may be saving. A second signal then kills them.
"""

import collections
import signal
import subprocess

from ringleader.core.deadline import Deadline
from ringleader.core.text import listing
from ringleader.launch import process_tree, processes
from ringleader.launch.output.tagging import TaggedOutput
from ringleader.launch.process_tree import GRACE_SECONDS, ProcessTree
from ringleader.launch.reaper import STOP_SIGNALS, USER_SIGNALS

# After a failure that ends the job, the other ranks get this long to report it themselves.
REPORT_SECONDS = 2.0
_POLL_SECONDS = 0.02
# One request may come as several signals: `timeout` sends one to us and one to our group.
_DEBOUNCE_SECONDS = 0.05


class RankProcesses:
    """Use it on the main thread, and call `watch` until none is `running`."""

    def __init__(self, command: list[str]) -> None:
        self.running: dict[int, ProcessTree] = {}
        # The signal that told the launcher to end the job, if one has.
        self.stop_signal = 0
        self._command = command
        self._output = TaggedOutput()
        # Runs from the stop signal's arrival until it is passed on.
        self._debounce: Deadline | None = None
        self._signals: collections.deque[int] = collections.deque()
        self._had_second_signal = False
        # The next signal of the launcher's own stop, and when to send it.
        self._scheduled: tuple[int, Deadline] | None = None
        self._stopping = False
        self._handlers = {
            number: signal.signal(number, self._on_signal)
            for number in (*STOP_SIGNALS, *USER_SIGNALS, signal.SIGTSTP)
            if number not in (signal.SIGHUP, signal.SIGTSTP)
            or signal.getsignal(number) != signal.SIG_IGN
        }

    def start(self, rank: int, environment: dict[str, str]) -> None:
        """Start a rank."""
        if not self.running:
            self._scheduled, self._stopping = None, False
        child = self.running[rank] = ProcessTree(
            self._command,
            env=environment,
            stdin=None if rank == 0 else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert child.stdout is not None and child.stderr is not None
        self._output.add(rank, child.stdout, child.stderr)

    def watch(self) -> dict[int, int]:
        """Copy output for a moment. Return the status of each rank that we did not end."""
        self._output.copy(_POLL_SECONDS)
        ended = {r: status for r, c in self.running.items() if (status := c.poll()) is not None}
        expected = (0, -self.stop_signal, 128 + self.stop_signal) if self.stop_signal else (0,)
        for rank, status in ended.items():
            del self.running[rank]
            self._output.remove(rank)
            if status not in expected and not self._stopping:
                self.say(f"rank {rank} {processes.describe_exit(status)}")
        statuses = {} if self._stopping else ended
        self._pass_signals_on()
        if self._scheduled and self._scheduled[1].expired and self.running and not self._debounce:
            self._escalate(self._scheduled[0])
        return statuses

    def stop(self, delay: float) -> None:
        """Send every rank SIGTERM after `delay`, and SIGKILL if that is not enough."""
        if not self._stopping:
            self._scheduled = self._scheduled or (signal.SIGTERM, Deadline(delay))

    def kill(self, rank: int) -> None:
        """Kill a rank and all that it started. `watch` reports that as any other death."""
        self.running[rank].send_signal(signal.SIGKILL)

    def say(self, message: str) -> None:
        """Print a line of the launcher's own."""
        self._output.say(message)

    def close(self) -> None:
        """End whatever is left."""
        process_tree.end(self.running.values())
        for rank in self.running:
            self._output.remove(rank)
        # With no rank left to pass it to, even a first signal is meant for us.
        earlier = self.stop_signal
        self._output.close(lambda: self._had_second_signal or self.stop_signal != earlier)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _pass_signals_on(self) -> None:
        if self._debounce and self._debounce.expired:
            self._debounce = self._scheduled = None
            self._signal_all(self.stop_signal, signal.SIGCONT)
            name = signal.Signals(self.stop_signal).name
            self.say(f"passed {name} on, and waiting for the ranks; a second signal kills them")
        while self._signals:
            number = self._signals.popleft()
            if number == signal.SIGTSTP:
                process_tree.suspend_with(self.running.values())
                if self._scheduled:
                    self._scheduled = self._scheduled[0], Deadline(self._scheduled[1].timeout)
            elif number in USER_SIGNALS:
                self._signal_all(number)
            else:
                self._kill(f"after a second signal, {signal.Signals(number).name}")

    def _escalate(self, number: int) -> None:
        if number == signal.SIGKILL:
            self._kill(f"{GRACE_SECONDS:g} s after SIGTERM")
        else:
            self._scheduled, self._stopping = (signal.SIGKILL, Deadline(GRACE_SECONDS)), True
            self._signal_all(number, signal.SIGCONT)

    def _kill(self, when: str) -> None:
        self._scheduled, self._stopping = None, True
        self._signal_all(signal.SIGKILL)
        if self.running:
            self.say(f"killing the ranks that are left {when}: {listing(self.running)}")

    def _signal_all(self, *numbers: int) -> None:
        for child in self.running.values():
            for number in numbers:
                child.send_signal(number)

    def _on_signal(self, number: int, frame: object) -> None:
        """Only record the signal, since a handler may interrupt any other method."""
        if number not in STOP_SIGNALS:
            self._signals.append(number)
        elif not self.stop_signal:
            self.stop_signal, self._debounce = number, Deadline(_DEBOUNCE_SECONDS)
        # A terminal that closes sends SIGHUP more than once, which is not a second request.
        elif number != signal.SIGHUP and not (self._debounce and not self._debounce.expired):
            self._had_second_signal = True
            self._signals.append(number)
