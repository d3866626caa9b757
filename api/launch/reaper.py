"""The parent of one rank, which makes sure that no process of that rank is left behind.

A killed launcher can clean nothing up, and a process group does not hold a process that calls
setsid. So orphans are adopted here, and killed when the command or the launcher has gone.

`ProcessTree` runs this file with a socket's descriptor, its own pid and the command. Each byte
from the socket is a signal to deliver. The command's return code goes back.
There is one for every rank, so it imports little, and nothing of ringleader.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)

_SHELLS = ("sh", "ash", "bash", "busybox", "dash", "ksh", "ksh93", "mksh", "zsh")
_POLL_SECONDS = 0.25
# For a process that ends by itself when the command has, such as a `tee` with lines to write.
_LINGER_SECONDS = 0.25
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class _Process:
    """A process as /proc showed it."""

    def __init__(self, pid: int) -> None:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        self.pid, self.parent, self._started = pid, int(fields[1]), fields[19]
        self._ignored, self._caught = int(fields[30]), int(fields[31])
        self.children: list[_Process] = []

    def handles(self, number: int) -> bool:
        """Whether it is a program with a handler. A shell has some whatever its script says."""
        return bool(self._caught >> (number - 1) & 1) and not self.is_shell()

    def ignores(self, number: int) -> bool:
        return bool(self._ignored >> (number - 1) & 1)

    def is_shell(self) -> bool:
        with contextlib.suppress(OSError):
            return os.path.basename(os.readlink(f"/proc/{self.pid}/exe")) in _SHELLS
        return False

    def is_background(self) -> bool:
        # A script's `&` ignores both signals. Python may then catch SIGINT, and bash always
        # ignores SIGQUIT.
        return self.ignores(signal.SIGINT if self.is_shell() else signal.SIGQUIT)

    def exists(self) -> bool:
        """Whether the pid is still this process's."""
        with contextlib.suppress(OSError):
            return _Process(self.pid)._started == self._started
        return False

    def send(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            if self.exists():
                os.kill(self.pid, number)
                return True
        return False

    def subtree(self) -> list["_Process"]:
        """Return this process and its descendants, parents first."""
        found = [self]
        for process in found:
            found.extend(process.children)
        return found

    def recipients(self, number: int) -> list["_Process"]:
        """Return who gets a signal that is meant for this process and not for its helpers.

        A shell passes nothing on while it waits for a command, so that command gets it too. In
        a pipeline, if some programs handle the signal, the others are spared to serve them.
        """
        if not self.is_shell():
            return [self]
        commands = [child for child in self.children if not child.is_background()]
        below = [process for command in commands for process in command.recipients(number)]
        handling = [p for p in below if p.handles(number)]
        if number in USER_SIGNALS:
            return handling or [self]
        # The shells too, or their scripts would go on to the next command.
        return [self, *(p for p in below if not handling or p in handling or p.is_shell())]


def _children() -> list[_Process]:
    """Return this process's children, or none if there is no /proc for our pid namespace."""
    found = {}
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                with contextlib.suppress(OSError):
                    found[pid] = _Process(pid)
    for process in found.values():
        if process.parent in found:
            found[process.parent].children.append(process)
    return found[os.getpid()].children if found else []


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _spawn(command: list[str]) -> int:
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # Python ignores these, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if os.getppid() == parent:
            os.execvp(command[0], command)
    except OSError as error:
        print(f"ringleader: cannot run {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(126)


class _Reaper:
    def __init__(self, control: int, launcher: int, command: list[str]) -> None:
        self._control, self._launcher = control, launcher
        self._status: int | None = None
        self._stop_signal = 0
        # The processes that were asked to stop. They may outlive their shell.
        self._stopping: list[_Process] = []
        self._was_handled = False
        os.set_inheritable(control, False)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        # A scheduler may signal every process of the job, and only the launcher is to pass that on.
        for number in (*STOP_SIGNALS, *USER_SIGNALS, signal.SIGCHLD):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        # Until exec, the child has our handlers and would swallow a signal. Exec closes the pipe.
        started, starting = os.pipe()
        self._pid = _spawn(command)
        os.close(starting)
        os.read(started, 1)

    def run(self) -> None:
        try:
            if self._serve():
                end = time.monotonic() + _LINGER_SECONDS
                while self._reap() and time.monotonic() < end:
                    time.sleep(0.005)
        finally:
            while self._send_all(signal.SIGKILL) and self._reap():
                time.sleep(0.002)
        with contextlib.suppress(ConnectionError):
            status = -signal.SIGKILL if self._status is None else self._status
            os.write(self._control, b"%d" % status)

    def _serve(self) -> bool:
        """Deliver signals, and return whether the command ended before it was to be killed."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        events = select.poll()
        for descriptor in (self._control, woken):
            events.register(descriptor, select.POLLIN)
        # A fork of the launcher may hold its end of the socket open.
        while os.getppid() == self._launcher:
            if self._is_finished():
                return True
            for descriptor, _ in events.poll(_POLL_SECONDS * 1000):
                try:
                    (number,) = os.read(descriptor, 1) or [signal.SIGKILL]
                except ConnectionError:
                    return False
                if descriptor == self._control:
                    if number == signal.SIGKILL:
                        return False
                    self._deliver(number)
        return False

    def _is_finished(self) -> bool:
        self._reap()
        if self._status is None or any(process.exists() for process in self._stopping):
            return False
        self._stopping = []
        if self._stop_signal and not self._was_handled:
            # The command was a wrapper, such as `time`, and has not waited for the program.
            self._signal(_children(), self._stop_signal)
        return not self._stopping

    def _deliver(self, number: int) -> None:
        if number in (signal.SIGSTOP, signal.SIGCONT):
            self._send_all(number)
            return
        if number in STOP_SIGNALS:
            self._stop_signal = number
        if self._status is not None:
            self._signal(self._stopping, number)
        elif command := [child for child in _children() if child.pid == self._pid]:
            self._signal(command, number)
        else:
            os.kill(self._pid, number)

    def _signal(self, programs: list[_Process], number: int) -> None:
        for process in {p.pid: p for each in programs for p in each.recipients(number)}.values():
            handles = process.handles(number)
            if process.send(number) and number in STOP_SIGNALS and not process.ignores(number):
                self._stopping.append(process)
                self._was_handled |= handles

    def _send_all(self, number: int) -> bool:
        """Signal every descendant, and return whether there was any that we may signal."""
        if not self._reap():
            return False
        if children := _children():
            return sum(p.send(number) for child in children for p in child.subtree()) > 0
        # Until we have reaped the command, no other group can have its id.
        with contextlib.suppress(OSError):
            if self._status is None:
                os.killpg(self._pid, number)
                return True
        return False

    def _reap(self) -> bool:
        """Collect the children that have ended, and return whether any are left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid and self._status is None:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True


if __name__ == "__main__":
    _Reaper(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]).run()
