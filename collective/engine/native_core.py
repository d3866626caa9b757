"""The native core, if it was built. Without it there is no `shm`, and the lanes are Python's."""

try:
    from ringleader.collective.engine import _native as native
except ImportError:
    native = None  # type: ignore[assignment]

__all__ = ["AVAILABLE", "MISSING", "native"]

AVAILABLE = native is not None
MISSING = "ringleader has no native core, which needs Linux and a C compiler at install time"
