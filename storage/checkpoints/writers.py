"""Which process made a save, and whether it is still there."""

import contextlib
import functools
import os
import time
from typing import NamedTuple

from ringleader.cluster.bootstrap import ranks
from ringleader.cluster.config.address import host_id
from ringleader.cluster.config.environment import first_set
from ringleader.cluster.rpc import forking


class Writer(NamedTuple):
    """A process. `started` is its Unix time."""

    host: str = ""
    pid: int = 0
    started: float = 0

    @property
    def is_local(self) -> bool:
        """Whether it shares this process's host and pid namespace."""
        return self.host == this_process().host

    @property
    def has_exited(self) -> bool:
        """Whether it is known to be gone. Of one on another host, nothing is known."""
        if not self.is_local or self.pid == os.getpid():
            return self.is_local and self != this_process()
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


def this_process() -> Writer:
    """Describe this process. A forked child is another writer than its parent."""
    return _describe(os.getpid())


def is_rank() -> bool:
    """Whether a launcher started this process, or it runs a task of its own as after `init`."""
    ours = ("RINGLEADER_TASK", "RINGLEADER_SERVER_DEF", "TF_CONFIG", "RANK")
    return bool(forking.listening or first_set(*ours, *ranks.variables()))


@functools.cache
def _describe(pid: int) -> Writer:
    host, started = host_id(), time.time()
    with contextlib.suppress(OSError), open("/proc/self/stat", "rb") as status:
        # Field 22 is the start time, rounded down. Field 2 is a name, which may hold spaces.
        ticks = int(status.read().rpartition(b")")[2].split()[19]) + 1
        started -= time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        host += f"/{os.stat('/proc/self/ns/pid').st_ino}"
    return Writer(host, pid, round(started, 3))


_regroups: list[float] = []


def note_regroup() -> None:
    """Begin a new run, in which this process may have to do a lost rank's step again."""
    _regroups[:] = [time.time()]


def run_began() -> float:
    """Return when this process started, or last regrouped."""
    return max([this_process().started, *_regroups])
