"""Removes what killed saves left, tries that were replaced, and steps that are not to be kept.

A try that is running is never touched, and never relied on to replace another. So however writers
race or die, no step that is to be kept is ever without a complete try.
"""

from ringleader.core.errors import DataLossError
from ringleader.storage.checkpoints import locks, manifest, parts
from ringleader.storage.checkpoints.catalogue import Attempt, Catalogue, complete

# So many of the highest steps are checked for damage, which bounds the cost of a large `keep`.
_CHECKED_STEPS = 16
# A step this small is read whole, even if its files seem to be as they were written.
_SMALL_BYTES = manifest.CHUNK_BYTES

# The tries in which a restore has found damage.
suspects: set[Attempt] = set()


def reclaim(catalogue: Catalogue) -> None:
    """Remove what killed saves left."""
    for attempt in catalogue.locked:
        if not locks.is_running(catalogue, attempt):
            if manifest.NAME not in catalogue.contents(attempt):
                catalogue.remove(attempt)
            sweep(catalogue, attempt.step)
            catalogue.files.remove(catalogue.folder, [attempt.lock])
    # Version 1 had no lock files, and a worker may write on after its client's has been removed.
    for step in catalogue.candidates:
        if sweep(catalogue, step):
            break


def sweep(catalogue: Catalogue, step: int) -> bool:
    """Remove a step's tries that are over and do not count. Return whether one is complete."""
    tries = catalogue.tries(step)
    if len(tries) == 1 and complete(tries):
        return True
    over = [attempt for attempt in tries if not locks.is_running(catalogue, attempt)]
    # Listed again, since one may have ended after the first listing.
    counting = max(complete({each: catalogue.contents(each) for each in over}), default=None)
    for attempt in over:
        if attempt != counting:
            catalogue.remove(attempt)
    return counting is not None


def prune(catalogue: Catalogue, keep: int, saved: int) -> None:
    """Remove the steps below the `keep` highest that are intact, but never the one just saved."""
    steps, unsettled = catalogue.candidates, {attempt.step for attempt in catalogue.locked}
    kept = passed = 0
    while kept < keep and keep - kept < len(steps) - passed:
        step = steps[passed]
        is_trusted = step == saved or (passed >= _CHECKED_STEPS and step not in unsettled)
        kept += is_trusted or _is_intact(catalogue, step)
        passed += 1
    for step in reversed(steps[passed:] if kept == keep else []):
        if step != saved:
            for attempt in catalogue.tries(step):
                if not locks.is_running(catalogue, attempt):
                    catalogue.remove(attempt)
            catalogue.unlink(step)


def _is_intact(catalogue: Catalogue, step: int) -> bool:
    if (attempt := catalogue.counting(step)) is None:
        return False
    folder = catalogue.folder.child(attempt.path)
    try:
        saved = manifest.read(catalogue.files, folder, step)
        is_small = sum(part.size for part in saved.parts.values()) <= _SMALL_BYTES
        parts.check(catalogue.files, folder, saved, thoroughly=is_small or attempt in suspects)
    except DataLossError:
        return False
    return True
