"""The collectives: each checks its arguments, opens the call, and runs an algorithm.

Each takes a `Communicator` first. An error before the opening is shared with the other ranks,
and the group stays usable, so check and allocate before opening.
"""

from ringleader.collective.communicator import Communicator


def barrier(member: Communicator) -> None:
    """Return once every rank has arrived."""
    member.open(b"barrier()")


def anyone(member: Communicator, knocked: bool) -> bool:
    """Return whether any rank has heard that a task is waiting to join."""
    return any(map(len, member.open(b"should_regroup()", b"1" * knocked)))
