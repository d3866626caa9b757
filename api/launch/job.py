"""`ringleader run`: starts this host's ranks of a program, and watches them."""

import contextlib
import ctypes
import dataclasses
import functools
import itertools
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence

from ringleader.cluster.address import LOOPBACK, Address, is_own_name
from ringleader.cluster.settings import Settings
from ringleader.cluster.spec import blame
from ringleader.core.deadline import Deadline
from ringleader.core.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ringleader.core.text import quoted
from ringleader.launch import processes
from ringleader.launch.tagged_output import TaggedOutput

DEFAULT_PORT = 29600

# After a failure the other ranks get this long to report it themselves, and after SIGTERM this
# long to stop.
_REPORT_SECONDS = 2.0
_STOP_SECONDS = 5.0
_POLL_SECONDS = 0.02
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1


@dataclasses.dataclass(frozen=True)
class _Layout:
    addresses: list[str]
    # Left free for the program, as torchrun's MASTER_ADDR and MASTER_PORT.
    master: Address
    token: str


def run(program: Sequence[str], per_host: int, hosts: Sequence[str], host_index: int) -> int:
    """Run `per_host` ranks of a program on this host, and return the job's exit status."""
    command = _command(program)
    with contextlib.ExitStack() as resources:
        layout = _across(hosts, per_host) if hosts else _on_this_host(per_host, resources)
        job = resources.enter_context(contextlib.closing(_Job()))
        for local_rank in range(per_host):
            rank = host_index * per_host + local_rank
            job.start(rank, command, _environment(layout, rank, per_host))
        return job.supervise()


def _command(program: Sequence[str]) -> list[str]:
    script = program[0]
    if not script.endswith(".py") and shutil.which(script):
        return list(program)
    if not os.path.exists(script):
        raise NotFoundError(f"{quoted(script)}: no such script or command")
    return [sys.executable, *program]


def _on_this_host(count: int, resources: contextlib.ExitStack) -> _Layout:
    master, *ranks = (
        Address(LOOPBACK, processes.reserve_port(resources)) for _ in range(count + 1)
    )
    return _Layout([str(address) for address in ranks], master, processes.token_for_children())


def _across(hosts: Sequence[str], per_host: int) -> _Layout:
    """Launchers do not talk to each other, so each works out the same ports."""
    with blame("--hosts"):
        starts = _first_addresses(hosts, per_host + 1)
    settings = Settings.resolve()
    token = settings.token if len(hosts) > 1 else processes.token_for_children()
    if not (token or settings.insecure or starts[0].is_loopback):
        raise FailedPreconditionError("set RINGLEADER_TOKEN to the same secret on every host")
    addresses = [str(s._replace(port=s.port + i)) for s in starts for i in range(per_host)]
    return _Layout(addresses, starts[0]._replace(port=starts[0].port + per_host), token)


def _first_addresses(hosts: Sequence[str], ports_each: int) -> list[Address]:
    """Return where each host's run of ports starts."""
    firsts = [
        Address.parse(host if ":" in host.rpartition("]")[2] else f"{host}:{DEFAULT_PORT}")
        for host in hosts
    ]
    if all(is_own_name(first.host) for first in firsts):
        firsts = [first._replace(host=LOOPBACK) for first in firsts]
    if len({first.is_loopback for first in firsts}) > 1:
        raise InvalidArgumentError("other hosts cannot reach a loopback address")
    # A host that is listed again goes on from where its ports stopped.
    starts = [
        first.dialable()._replace(port=first.port + firsts[:index].count(first) * ports_each)
        for index, first in enumerate(firsts)
    ]
    for start in starts:
        if start.port + ports_each - 1 > 65535:
            raise InvalidArgumentError(f"{start} needs {ports_each} ports, and the last is 65535")
    for one, other in itertools.pairwise(sorted(starts)):
        if one.host == other.host and other.port - one.port < ports_each:
            raise InvalidArgumentError(f"{one} and {other} overlap: each needs {ports_each} ports")
    return starts


def _environment(layout: _Layout, rank: int, per_host: int) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": processes.cores_each(per_host), "PYTHONUNBUFFERED": 1}
    ours = {
        "RINGLEADER_SERVER_DEF": "",
        "RINGLEADER_CLUSTER": ",".join(layout.addresses),
        "RINGLEADER_JOB": "worker",
        "RINGLEADER_TASK": rank,
        "RINGLEADER_TOKEN": layout.token,
        "RANK": rank,
        "WORLD_SIZE": len(layout.addresses),
        "LOCAL_RANK": rank % per_host,
        "LOCAL_WORLD_SIZE": per_host,
        "GROUP_RANK": rank // per_host,
        "MASTER_ADDR": layout.master.host,
        "MASTER_PORT": layout.master.port,
    }
    return {name: str(value) for name, value in {**defaults, **os.environ, **ours}.items()}


def _die_with(parent: int) -> None:
    """In the child, before exec: have the kernel kill it if the launcher is killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


class _Job:
    """This host's ranks. Each leads a process group, so that its own children end with it."""

    def __init__(self) -> None:
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._output = TaggedOutput()
        self._failures: list[int] = []
        self._stop_signal = 0
        # The signal that the ranks get next, and when.
        self._next: tuple[int, Deadline] | None = None
        self._stopping = False
        self._handlers = {
            number: signal.signal(number, self._on_signal)
            for number in (*_STOP_SIGNALS, *_PASSED_SIGNALS)
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
        }

    def start(self, rank: int, command: list[str], environment: dict[str, str]) -> None:
        child = self._running[rank] = subprocess.Popen(
            command,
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

    def supervise(self) -> int:
        while self._running:
            self._output.copy(_POLL_SECONDS)
            for rank, child in list(self._running.items()):
                if child.poll() is not None:
                    self._bury(rank)
            if self._next and self._next[1].expired:
                self._stop(self._next[0])
        if self._stop_signal:
            return 128 + self._stop_signal
        # Python exits with 1 for any exception, such as the loss of the rank that really failed.
        status = min(self._failures, key=lambda status: status == 1, default=0)
        return 128 - status if status < 0 else status

    def close(self) -> None:
        processes.end(self._running.values())
        self._output.close()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _bury(self, rank: int) -> None:
        child = self._running.pop(rank)
        processes.send_signal(child, signal.SIGKILL)
        if child.returncode and not self._stopping:
            self._output.copy(0)
            print(
                f"ringleader: rank {rank} {processes.describe_exit(child.returncode)}",
                file=sys.stderr,
            )
            self._failures.append(child.returncode)
            self._next = self._next or (signal.SIGTERM, Deadline(_REPORT_SECONDS))

    def _stop(self, number: int) -> None:
        self._stopping, self._next = True, (signal.SIGKILL, Deadline(_STOP_SECONDS))
        self._tell_all(number)
        self._tell_all(signal.SIGCONT)

    def _tell_all(self, number: int) -> None:
        for child in list(self._running.values()):
            processes.send_signal(child, number)

    def _on_signal(self, number: int, frame: object) -> None:
        if number in _PASSED_SIGNALS:
            self._tell_all(number)
        else:
            self._next = signal.SIGKILL if self._stop_signal else number, Deadline(0)
            self._stop_signal = self._stop_signal or number
