"""The native core, if it was built. Without it there is no `shm` transport, and NumPy reduces."""

import fcntl
import os

try:
    from ringleader.collective import _native as native
except ImportError:
    AVAILABLE = False
    native = None  # type: ignore[assignment]
else:
    AVAILABLE = True

__all__ = ["AVAILABLE", "MISSING", "native", "shared_memory"]

MISSING = "ringleader has no native core, which needs Linux and a C compiler at install time"


def shared_memory(size: int) -> int:
    """Return a descriptor of zeroed memory that has no name, so nothing outlives a kill."""
    fd = os.memfd_create("ringleader", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        os.ftruncate(fd, size)
        # If a peer could shrink it, our next access would be a SIGBUS.
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    except OSError:
        os.close(fd)
        raise
    return fd
