"""The collectives: each checks its arguments, opens the call, and runs an algorithm.

Each takes a `Communicator` first. An error before the opening is shared with the other ranks,
and the group stays usable, so check and allocate before opening.
"""

from ringleader.collective.communicator import Communicator


def barrier(member: Communicator) -> None:
    """Return once every rank has arrived."""
    member.open(b"barrier()")


def decline(member: Communicator, error: Exception) -> None:
    """Take a call's number only to tell the other ranks why this one cannot make it."""
    raise error
