"""Removes what killed saves left, attempts that were replaced, and steps beyond `keep`.

A running attempt is never removed, and never counted on to replace another. So however writers
race or die, a step that is to be kept always has a complete attempt.
"""

from ringleader.core.errors import DataLossError
from ringleader.storage.checkpoints import locks, manifest, parts
from ringleader.storage.checkpoints.catalogue import Attempt, Catalogue, complete

# Only this many of the highest steps are checked for damage, so a large `keep` stays cheap.
_CHECKED_STEPS = 16
# A step this small is read whole, even if its files seem to be as they were written.
_SMALL_BYTES = manifest.CHUNK_BYTES

# The attempts in which a restore has found damage.
suspects: set[Attempt] = set()


def reclaim(catalogue: Catalogue) -> None:
    """Remove what killed saves left."""
    for attempt in catalogue.locked:
        if not locks.is_running(catalogue, attempt):
            if manifest.NAME not in catalogue.contents(attempt):
                catalogue.remove(attempt)
            sweep(catalogue, attempt.step)
            catalogue.files.remove(catalogue.folder, [attempt.lock])
    # Some have no lock file: version 1's, and those that a worker wrote after its client died.
    for step in catalogue.candidates:
        if sweep(catalogue, step):
            break


def sweep(catalogue: Catalogue, step: int) -> bool:
    """Remove a step's ended attempts except the last complete one. Return whether there is one."""
    attempts = catalogue.attempts(step)
    if len(attempts) == 1 and complete(attempts):
        return True
    over = [attempt for attempt in attempts if not locks.is_running(catalogue, attempt)]
    # Listed again, since one may have ended after the first listing.
    best = max(complete({each: catalogue.contents(each) for each in over}), default=None)
    for attempt in over:
        if attempt != best:
            catalogue.remove(attempt)
    return best is not None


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
            for attempt in catalogue.attempts(step):
                if not locks.is_running(catalogue, attempt):
                    catalogue.remove(attempt)
            catalogue.unlink(step)


def _is_intact(catalogue: Catalogue, step: int) -> bool:
    if (attempt := catalogue.last_complete(step)) is None:
        return False
    folder = catalogue.folder.child(attempt.path)
    try:
        saved = manifest.read(catalogue.files, folder, step)
        is_small = sum(part.size for part in saved.parts.values()) <= _SMALL_BYTES
        parts.check(catalogue.files, folder, saved, thoroughly=is_small or attempt in suspects)
    except DataLossError:
        return False
    return True
