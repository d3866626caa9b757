"""One save, from its lock file to its manifest, as the process that commits it sees it."""

import collections
import contextlib
import logging
import time
from collections.abc import Iterator

from ringleader.core.errors import (
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    RingleaderError,
)
from ringleader.storage.checkpoints import locks, retention, writers
from ringleader.storage.checkpoints import manifest as manifests
from ringleader.storage.checkpoints.catalogue import Attempt, Catalogue, complete
from ringleader.storage.checkpoints.manifest import Manifest
from ringleader.storage.files import Files
from ringleader.storage.urls import Url

_log = logging.getLogger(__name__)

_known: collections.deque[tuple[Url, bytes]] = collections.deque(maxlen=1024)


def remember(folder: Url, digest: bytes) -> None:
    """Note values that this process has saved or restored, and so may replace knowingly."""
    _known.append((folder, digest))


class Save:
    """An attempt to save a step. Leaving its block without a commit removes what it wrote."""

    def __init__(self, files: Files, folder: Url, step: int, keep: int | None) -> None:
        self._catalogue, self._keep = Catalogue(files, folder), keep
        if (highest := self._catalogue.highest()) and highest.step > step:
            raise FailedPreconditionError(
                f"cannot save step {step}, since {folder} has the later step {highest.step}: to go "
                "on from an earlier step, first call checkpoint.rewind(step) with that one"
            )
        # Before writing, since the leftovers may be filling the disk.
        with _warning("what killed saves left was not removed"):
            retention.reclaim(self._catalogue)
        self.attempt = self._catalogue.new_attempt(step)
        self._held, self._is_saved = contextlib.ExitStack(), False

    def __enter__(self) -> "Save":
        self._held.enter_context(locks.holding(self._catalogue, self.attempt))
        return self

    def __exit__(self, *_: object) -> None:
        catalogue = self._catalogue
        # If this fails, the lock file stays, and so a later save removes the rest.
        with self._held, contextlib.suppress(RingleaderError):
            if not self._is_saved:
                # Its manifest may have arrived after all, and others may have relied on that.
                if manifests.NAME not in catalogue.contents(self.attempt):
                    catalogue.remove(self.attempt)
                self._unlock()

    def commit(self, manifest: Manifest) -> None:
        """Write the manifest, and remove what it replaces. Call `remember` first."""
        files, folder = self._catalogue.files, self._catalogue.folder.child(self.attempt.path)
        seen = files.find(folder)
        for name, part in manifest.parts.items():
            if seen.get(name) != part.size:
                raise FailedPreconditionError(
                    f"this process cannot see {folder.child(name)}: it must share the folder "
                    f"with the {'other ranks' if manifest.by_rank else 'workers'}"
                )
        data = manifest._replace(writer=writers.this_process(), time=round(time.time(), 3)).encode()
        if len(data) > manifests.MAX_BYTES:
            raise InvalidArgumentError(
                f"the values other than arrays take {len(data):,} bytes, and may take "
                f"{manifests.MAX_BYTES:,}: make arrays of the long lists"
            )
        self._refuse_conflict()
        files.write(folder.child(manifests.NAME), [data])
        try:
            # Of two that commit at once, at least one sees the other.
            self._refuse_conflict()
        except AlreadyExistsError:
            self._catalogue.remove(self.attempt)
            raise
        self._is_saved = True
        with _warning(f"step {manifest.step} is saved, but older files are left"):
            self._unlock()
            retention.sweep(self._catalogue, manifest.step)
            if self._keep:
                retention.prune(Catalogue(files, self._catalogue.folder), self._keep, manifest.step)

    def _unlock(self) -> None:
        with self._held:
            self._catalogue.files.remove(self._catalogue.folder, [self.attempt.lock])

    def _refuse_conflict(self) -> None:
        catalogue, step = self._catalogue, self.attempt.step
        for other in complete(catalogue.attempts(step)):
            # An attempt that is damaged, or has just been removed, has nothing to lose.
            with contextlib.suppress(DataLossError):
                if other != self.attempt and self._would_lose(other):
                    raise AlreadyExistsError(
                        f"another process has saved other values as step {step} of "
                        f"{catalogue.folder}: to save each rank's own, pass group=; to replace "
                        "them, restore that step first"
                    )

    def _would_lose(self, other: Attempt) -> bool:
        """Whether an attempt holds values unknown here, from a concurrent process.

        Values from an earlier run, or from before a regroup, may be replaced.
        """
        folder, us = self._catalogue.folder.child(other.path), writers.this_process()
        theirs = manifests.read(self._catalogue.files, folder, other.step)
        is_known = (self._catalogue.folder, theirs.digest()) in list(_known)
        if theirs.writer is None or theirs.writer == us or is_known:
            return False
        is_simultaneous = other.number >= self.attempt.number
        # A rank may have exited as soon as it had saved.
        is_peer = writers.is_rank() or not theirs.writer.has_exited
        return is_simultaneous or (theirs.time > writers.run_began() and is_peer)


@contextlib.contextmanager
def _warning(outcome: str) -> Iterator[None]:
    try:
        yield
    except RingleaderError as error:
        _log.warning("%s: %s", outcome, error)
