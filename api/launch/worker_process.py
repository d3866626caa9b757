"""A process that does nothing but be a worker.

`LocalCluster` runs this module with a ServerDef as the input. The arguments are its own pid, and
as JSON the modules to import, their files and the program's `sys.path`.
"""

import contextlib
import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.server_def import ServerDef
from ringleader.core.errors import RingleaderError
from ringleader.launch import logs, user_modules
from ringleader.server.server import Server

_POLL_SECONDS = 0.1


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], None]]:
    """Catch SIGTERM, SIGINT and SIGHUP. Yield a function that waits for one."""
    received: list[int] = []

    def wait() -> None:
        while not received:
            time.sleep(_POLL_SECONDS)

    # Under nohup the hang-up is ignored, and should stay so.
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    numbers = [signal.SIGTERM, signal.SIGINT, *hangup]
    before = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield wait
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def serve(server: Server, on_start: Callable[[], object]) -> NoReturn:
    """Run a worker until it is told to stop."""
    drain_timeout = Settings.resolve().drain_timeout
    with stop_requests() as wait_for_stop, server:
        on_start()
        wait_for_stop()
        logging.getLogger("ringleader").info("draining for up to %g s", drain_timeout)
        signal.signal(signal.SIGINT, lambda *_: os._exit(128 + signal.SIGINT))
        server.stop(drain_timeout)
    logging.shutdown()
    # A kernel may still be running, and BLAS's own exit handlers would wait for it or crash.
    os._exit(0)


def _die_with(parent: int) -> None:
    """Poll for the parent's death. It needs a thread, since a user's module may hang on import."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with, args=[int(sys.argv[1])], daemon=True).start()
    try:
        logs.show()
        names, origins, sys.path[:] = json.loads(sys.argv[2])
        user_modules.load(names, origins)
        serve(Server(ServerDef.from_bytes(sys.stdin.buffer.read())), lambda: None)
    except RingleaderError as error:
        sys.exit(f"ringleader: {error}")
