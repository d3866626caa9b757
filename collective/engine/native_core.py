"""The native core, if it was built. Without it there is no `shm`, and the lanes are Python's."""

try:
    from ringleader.collective.engine import _native as native
except ImportError:
    AVAILABLE = False
    native = None  # type: ignore[assignment]
else:
    AVAILABLE = True

__all__ = ["AVAILABLE", "MISSING", "native"]

MISSING = "ringleader has no native core, which needs Linux and a C compiler at install time"
