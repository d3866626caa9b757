"""Asks an MPI launcher for the job's size, when it gives only a port on which to ask."""

import functools
import socket
import sys

from ringleader.cluster.config.address import LOOPBACK, Address, is_own_name
from ringleader.core.errors import UnavailableError

_SECONDS = 10
_MAX_LINE_BYTES = 1024
_SIZE = b"cmd=set size="


@functools.cache
def job_size(launcher: Address, process: int) -> str:
    """Return the size as text, in version 1 of PMI's wire protocol."""
    # Connecting again would cut off an MPI library that is already connected.
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized():
        return str(mpi.COMM_WORLD.size)
    host = LOOPBACK if is_own_name(launcher.host) else launcher.host
    try:
        with (
            socket.create_connection((host, launcher.port), _SECONDS) as connection,
            connection.makefile("rb") as replies,
        ):
            connection.sendall(b"cmd=initack pmiid=%d\n" % process)
            _, size, _rank, _debug = (replies.readline(_MAX_LINE_BYTES) for _ in range(4))
            # Hydra ends the job if a process hangs up without this.
            connection.sendall(b"cmd=finalize\n")
            replies.readline(_MAX_LINE_BYTES)
        if size.startswith(_SIZE):
            return size.removeprefix(_SIZE).decode(errors="replace")
        reason = "its answer has none"
    except OSError as error:
        reason = str(error)
    raise UnavailableError(f"cannot get the job's size from {launcher}: {reason}; set PMI_SIZE")
