"""Makes lanes: in C if the native core was built, and otherwise in Python."""

from typing import Any

from ringleader.collective.engine import native_core
from ringleader.collective.engine.lanes import CollectiveLane, MessageLane
from ringleader.collective.engine.python.collectives import Collectives
from ringleader.collective.engine.python.messages import Messages


def collective_lane(owner: Any, rank: int, size: int, timeout: float) -> CollectiveLane:
    """Return a lane for collectives."""
    make = native_core.native.Collectives if native_core.AVAILABLE else Collectives
    return make(owner, rank, size, timeout)


def message_lane(owner: Any, rank: int, size: int, timeout: float) -> MessageLane:
    """Return a lane for messages."""
    make = native_core.native.Messages if native_core.AVAILABLE else Messages
    return make(owner, rank, size, timeout)
