import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap

import psutil

import ringleader as rl
from ringleader.cluster.config.address import hold_port
from ringleader.launch.processes import reserve_port
from tests.harness.waiting import PATIENCE, eventually

RINGLEADER = [sys.executable, "-m", "ringleader"]


@contextlib.contextmanager
def addresses(count, host="127.0.0.1"):
    with contextlib.ExitStack() as ports:
        yield [f"{host}:{reserve_port(ports)}" for _ in range(count)]


@contextlib.contextmanager
def run_of_ports(count):
    """The first of some consecutive ports, which stay free on every interface."""
    with contextlib.ExitStack() as held:

        def try_one():
            first = hold_port(held)
            with contextlib.suppress(OSError, OverflowError):
                for port in range(first + 1, first + count):
                    holder = held.enter_context(socket.socket())
                    holder.bind(("", port))
                    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                return first

        yield eventually(try_one, "free ports")


@contextlib.contextmanager
def servers(count, *, token=None, tls=None, **options):
    """Workers in this process. Gives their ClusterSpec and the servers."""
    with addresses(count) as where, contextlib.ExitStack() as running:
        spec = rl.ClusterSpec({"worker": where})
        definitions = [rl.ServerDef(spec, "worker", i, **options) for i in range(count)]
        yield spec, [running.enter_context(rl.Server(d, token=token, tls=tls)) for d in definitions]


def cli(*arguments, **variables):
    command = [*RINGLEADER, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=2 * PATIENCE
    )


@contextlib.contextmanager
def started(command, **variables):
    """A process with pipes, which is killed at the end if it is still there."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | {"PYTHONUNBUFFERED": "1"} | variables
    with subprocess.Popen([*map(str, command)], env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def python(source):
    return [sys.executable, "-c", textwrap.dedent(source)]


class RankProcesses(list):
    def __init__(self, where, start):
        super().__init__(map(start, range(len(where))))
        self.addresses, self._start = where, start

    def restart(self, rank):
        self[rank].kill()
        self[rank].wait(PATIENCE)
        self[rank] = self._start(rank)


@contextlib.contextmanager
def rank_processes(count, source, **variables):
    """Ranks with no launcher, so that nothing stops the survivors of a failure."""
    prelude = "import os, sys, numpy as np, ringleader as rl\n"
    with addresses(count) as where, contextlib.ExitStack() as running:
        command = python(prelude + textwrap.dedent(source))
        variables |= {"RINGLEADER_CLUSTER": ",".join(where)}
        yield RankProcesses(
            where,
            lambda i: running.enter_context(started(command, RINGLEADER_TASK=str(i), **variables)),
        )


def tell(process, line=""):
    print(line, file=process.stdin, flush=True)


def hear(process):
    return process.stdout.readline().strip()


def finish(process, text=None):
    """Wait for a process to succeed in silence, and return what it printed."""
    out, err = process.communicate(text, PATIENCE)
    assert (process.returncode, err) == (0, ""), out + err
    return out.strip()


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        threads = f"/proc/{pid}/task"
        eventually(
            lambda: all(_state(int(t)) == psutil.STATUS_STOPPED for t in os.listdir(threads))
        )
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def is_gone(pid):
    return _state(pid) in (None, psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


def _state(pid):
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return None
