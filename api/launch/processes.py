"""What the launchers share: ports, tokens, cores, and the meaning of an exit."""

import contextlib
import signal
import socket
import sys
from collections.abc import Iterable

import portpicker

from ringleader.cluster.config import tokens
from ringleader.cluster.config.address import LOOPBACK
from ringleader.cluster.config.settings import Settings
from ringleader.core.process import container


def reserve_port(until: contextlib.ExitStack) -> int:
    """Pick a free port, and keep it for a child until the stack closes.

    Otherwise an outgoing connection could be given the same port before the child binds it, or
    while it restarts. On Linux a socket that is bound but not listening prevents that, and still
    lets the child listen.
    """
    port: int = portpicker.pick_unused_port()
    until.callback(portpicker.return_port, port)
    if sys.platform == "linux":
        holder = until.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, port))
    return port


def token_for_children() -> str:
    """Return `RINGLEADER_TOKEN`, or a new token if that is unset."""
    return Settings.resolve().token or tokens.make_up()


def cores_each(processes: int) -> int:
    """Return a fair share of this machine's cores, so that thread pools do not fight."""
    return max(1, container.cores() // processes)


def own_ports(index: int) -> dict[str, str]:
    """Return the variables that give one of several workers its own health and metrics ports."""
    settings = Settings.resolve()
    first = {"HEALTH": settings.health_port, "METRICS": settings.metrics_port}
    return {f"RINGLEADER_{name}_PORT": str(port + index) for name, port in first.items() if port}


def root_cause(statuses: Iterable[int | None]) -> int:
    """Return the return code that best explains several, or 0 if none is a failure."""
    # Python exits with 1 for any exception, such as the loss of the rank that really failed.
    return min(filter(None, statuses), key=lambda status: status == 1, default=0)


def describe_exit(status: int) -> str:
    """Put a child's return code into words."""
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
