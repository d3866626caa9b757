"""Replaces a group by the next one of its job.

The old group and its splits are left first, so that no task is in two groups. Then the
`Participant` marks its slot as requesting. The leader sees that on the stream that it holds open to
every task, and forms the next group.
"""

from ringleader.cluster.rpc import loop
from ringleader.collective.lifecycle.lifetime import Lifetime
from ringleader.collective.operations import arrays, kinds
from ringleader.collective.operations.arrays import Prepared
from ringleader.core.deadline import Deadline
from ringleader.core.errors import FailedPreconditionError
from ringleader.core.process.threads import started_future
from ringleader.storage.checkpoints import writers

# An eviction may begin only after the group's timeout, and may need an election too.
EVICTION_SECONDS = 10.0
_SHOULD_REGROUP = kinds.ALL_REDUCE.serving("should_regroup")


def any_join_requests(group: Lifetime) -> Prepared:
    """Prepare the collective that tells every rank whether any has heard of a join request."""
    own, planner = group.participant.has_join_requests, group.communicator.planner
    parts, _ = arrays.prepare(planner, _SHOULD_REGROUP, own, None, "or", 0, None)
    return Prepared(parts, bool)


def regroup(old: Lifetime, min_size: int, deadline: Deadline, evict: bool) -> Lifetime:
    """Return the next group, and close the old. If it raises, it may be called again."""
    if not old.regrouping.acquire(blocking=False):
        raise FailedPreconditionError("the group is already regrouping")
    try:
        if old.is_closed:
            hint = ": use the one that regroup returned" if old.is_replaced else ""
            raise FailedPreconditionError(f"the group is closed{hint}")
        communicator, participant = old.communicator, old.participant
        failure = old.failure
        _leave(old, deadline)
        # Forming is call 0, so this asks whether the program has made a call of its own.
        if communicator.lane.last_success or communicator.mailbox.lane.submissions:
            participant.has_job_state = True
        new = Lifetime(*participant.form(min_size, failure, deadline, evict), participant)
        old.is_replaced = True
        writers.note_regroup()
    finally:
        old.regrouping.release()
    old.close()
    for each in old.failures:
        each.retire()
    new.failures[:0] = [each for each in old.failures if each.unread()]
    return new


def _leave(group: Lifetime, deadline: Deadline) -> None:
    """Leave a group and its splits, letting their calls finish if they still can."""
    meshes = [each.communicator.mesh for each in (group, *group.splits)]
    for mesh in meshes:
        mesh.regrouping = True
        if failure := meshes[0].failure:
            mesh.fail(failure)

    def give_up() -> None:
        for mesh in meshes:
            mesh.abort("regrouped with calls pending")

    loop.enforce(deadline, left := started_future(), give_up)
    try:
        group.finish_and_disconnect()
        # A split that is closing may finish forming another.
        while splits := [*group.splits]:
            for split in splits:
                split.close()
                group.failures += split.failures
    finally:
        left.set_result(None)
