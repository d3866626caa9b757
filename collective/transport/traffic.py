"""Counts the bytes that this process sends on each transport."""

from ringleader.cluster.config.settings import TRANSPORTS
from ringleader.collective.engine import native_core

# By the links' own `send`. The native core counts what it sends without calling that.
_sent = dict.fromkeys(TRANSPORTS, 0)


def count(transport: str, size: int) -> int:
    """Count bytes that a link has sent, and return how many they were."""
    _sent[transport] += size
    return size


def sent_bytes() -> dict[str, int]:
    """Return the bytes sent so far, frames' headers included, by the transport's name."""
    native = native_core.native.sent_bytes() if native_core.AVAILABLE else {}
    return {name: size + native.get(name, 0) for name, size in _sent.items()}
