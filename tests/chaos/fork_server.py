"""Starts ranks as forks of a process that has made their imports, since torch's take seconds."""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil

_CLONE_NEWNET = 0x40000000


class Child:
    """A process with pipes for its input and output."""

    def __init__(self, pid, stdin, stdout):
        self.pid, self.stdin, self.stdout = pid, stdin, stdout
        self._process = psutil.Process(pid)
        stdin.write(b"\n")

    def send_signal(self, number):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.send_signal(number)

    def close(self):
        self.send_signal(signal.SIGKILL)
        self._process.wait()
        self.stdin.close()
        self.stdout.close()


@contextlib.contextmanager
def fork_server(*imports):
    """Yield a function that runs `python -m` with some arguments on a host, and gives a `Child`."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def start(host, variables, *arguments):
        (stdin, to_child), (from_child, stdout) = os.pipe(), os.pipe()
        request = json.dumps([host.name, variables, arguments]).encode()
        socket.send_fds(ours, [request], [stdin, stdout])
        os.close(stdin)
        os.close(stdout)
        return Child(
            int(ours.recv(20)), os.fdopen(to_child, "wb", 0), os.fdopen(from_child, "rb", 0)
        )

    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, *imports],
            stdin=theirs,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            cwd=Path(__file__).parents[2],
        )
    with server, ours:
        yield start


def _serve():
    """Fork for each request. It returns only in a child, with its host, variables and arguments."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            request, pipes, _, _ = socket.recv_fds(requests, 1 << 16, 2)
            if not request:
                sys.exit()
            pid = os.fork()
            for number, pipe in enumerate(pipes):
                if not pid:
                    os.dup2(pipe, number)
                os.close(pipe)
            if not pid:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.read(0, 1)  # It must not exit before `Child` has looked it up.
                return json.loads(request)
            requests.send(b"%d" % pid)


def main():
    for name in sys.argv[1:]:
        importlib.import_module(name)
    gc.freeze()  # Or a collection in a child would copy every page.
    host, variables, sys.argv[:] = _serve()
    with open(f"/run/netns/{host}") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter {host}")
    os.setsid()  # As a launcher's ranks do. Linux shares the processor out by session.
    os.environ.update(variables)
    runpy.run_module(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
