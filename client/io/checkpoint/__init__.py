"""Checkpoint: nested state, saved by the processes that hold it, that survives any crash."""

import contextlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from ringleader.client.dispatch.scopes import scope
from ringleader.client.io.checkpoint import transfer
from ringleader.client.io.checkpoint.ranks import Ranks
from ringleader.collective.group import Group
from ringleader.core.arguments import integer
from ringleader.core.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from ringleader.core.process import signals
from ringleader.core.text import listing
from ringleader.storage.arrays import stored_array
from ringleader.storage.checkpoints import manifest as manifests
from ringleader.storage.checkpoints import retention, saves
from ringleader.storage.checkpoints.catalogue import Attempt, Catalogue
from ringleader.storage.checkpoints.manifest import Manifest
from ringleader.storage.files import own_files
from ringleader.storage.urls import Url

T = TypeVar("T")


class Checkpoint:
    """A folder of steps, which this process and the workers or ranks must all be able to reach.

    With `keep`, a save removes the steps below that many intact ones, and never its own.
    """

    def __init__(self, url: Any, *, keep: int | None = None) -> None:
        self._folder = Url.parse(url).anchored()
        self._keep = None if keep is None else integer(keep, "keep")
        if self._keep is not None and self._keep < 1:
            raise InvalidArgumentError(f"keep must be 1 or more, not {keep}")

    def steps(self) -> list[int]:
        """Return the complete steps, in order."""
        return self._search(Catalogue.steps)

    def save(self, step: int, values: Any, *, group: Group | None = None) -> None:
        """Save the highest step again, or a later one, and return once it is durable.

        `values` nests dicts, lists and tuples of arrays, tensors and JSON values. A top-level list
        of tensors, each on a different device, is one tensor whose rows are sharded. With `group`
        it is a collective, and the step holds each rank's own values.
        """
        _refuse_trace()
        # A signal handler may save too, or exit.
        with signals.deferred(), contextlib.ExitStack() as running:
            ranks = Ranks(group)
            step = ranks.all(_checked, step)
            ranks.agree(f"save({step})")
            own = ranks.all(transfer.Values, values, None if group is None else ranks.rank)
            first_file = sum(ranks.all_gather(own.file_count)[: ranks.rank])
            save = ranks.first(
                lambda: running.enter_context(
                    saves.Save(own_files(), self._folder, step, self._keep)
                )
            )
            folder = self._folder.child(ranks.broadcast(save and save.attempt.path))
            share = ranks.all(own.write, folder, step, first_file)
            manifest = share if group is None else _joined(group, share, folder)
            # Every rank remembers it, since any may have to save the step again if rank 0 is lost.
            saves.remember(self._folder, ranks.broadcast(manifest.digest()))
            ranks.first(lambda: save.commit(manifest))

    def restore(
        self,
        step: int | None = None,
        *,
        names: Iterable[Hashable] | None = None,
        shard: Any = None,
        group: Group | None = None,
        rank: int | None = None,
    ) -> tuple[int, Any]:
        """Return a step, by default the highest, and its values, once their checksums match.

        Inside a device scope, arrays are tensors that the device has read itself. `names` chooses
        among the top-level keys. `shard=(i, n)` gives part `i` of each array's rows. With `group`
        it is a collective, which gives each rank its own values, or those of `rank`.
        """
        _refuse_trace()
        ranks = Ranks(group)
        step, *options = ranks.all(_restore_arguments, step, rank, names, shard)
        ranks.agree(f"restore({step})")
        missed = None
        while True:
            chosen = Attempt(*ranks.broadcast(ranks.first(lambda: self._choose(step))))
            if group is not None and chosen == missed:
                raise FailedPreconditionError(
                    f"some rank cannot see step {chosen.step}: the ranks must share the folder"
                )
            values = ranks.all(self._read, chosen, group, *options)
            if all(ranks.all_gather(values is not None)):
                return chosen.step, values
            missed = chosen

    def rewind(self, step: int) -> None:
        """Set the steps after `step` aside, or with -1 all, so that a run can go on from there.

        `steps`, `restore` and `keep` no longer see them. Nothing is deleted.
        """
        self._list().rewind(_checked(step, lowest=-1))

    def __repr__(self) -> str:
        return f"<Checkpoint {self._folder}>"

    def _list(self) -> Catalogue:
        _refuse_trace()
        return Catalogue(own_files(), self._folder)

    def _search(self, look: Callable[[Catalogue], T]) -> T:
        """List until it is stable: one listing can miss both a new step and the one it replaces."""
        listings = [self._list()]
        while not (found := look(listings[-1])) and (
            len(listings) < 3 or any(each.names != listings[-1].names for each in listings[-3:])
        ):
            listings = [*listings[-2:], self._list()]
        return found

    def _choose(self, step: int | None) -> Attempt:
        if step is None:
            if attempt := self._search(Catalogue.highest):
                return attempt
            raise NotFoundError(f"{self._folder} has no checkpoint")
        if attempt := self._search(lambda catalogue: catalogue.last_complete(step)):
            return attempt
        others = listing(self.steps()) or "none"
        raise NotFoundError(f"{self._folder} has no step {step}, only {others}")

    def _read(
        self, attempt: Attempt, group: Group | None, rank: int | None, names: Any, shard: Any
    ) -> Any:
        """Return None if a writer has replaced the attempt, or removed it for a later step."""
        folder = self._folder.child(attempt.path)
        try:
            manifest = manifests.read(own_files(), folder, attempt.step)
            values = transfer.read(folder, manifest, _whose(manifest, group, rank), names, shard)
        except DataLossError:
            if self._list().last_complete(attempt.step) != attempt:
                return None
            retention.suspects.add(attempt)
            raise
        saves.remember(self._folder, manifest.digest())
        return values


def _refuse_trace() -> None:
    if scope.trace:
        raise FailedPreconditionError("a checkpoint cannot be used in a traced function")


def _checked(step: Any, lowest: int = 0) -> int:
    if not lowest <= (number := integer(step, "step")) < 2**63:
        raise InvalidArgumentError(f"a step is from {lowest} to 2**63 - 1, not {number}")
    return number


def _restore_arguments(step: Any, rank: Any, names: Any, shard: Any) -> tuple[Any, ...]:
    return (
        None if step is None else integer(step, "step"),
        None if rank is None else integer(rank, "rank"),
        None if names is None else [names] if isinstance(names, str) else list(names),
        stored_array.check_shard(shard),
    )


def _joined(group: Group, share: Manifest, folder: Url) -> Manifest:
    """Give rank 0 the manifest of every rank's share."""
    shares = [Manifest.decode(data, folder) for data in group.gather_object(share.encode()) or ()]
    return share._replace(
        parts={name: part for each in shares for name, part in each.parts.items()},
        tensors={name: entry for each in shares for name, entry in each.tensors.items()},
        structures=[each.structures[0] for each in shares],
    )


def _whose(manifest: Manifest, group: Group | None, rank: int | None) -> int:
    """Return the rank whose values to read. A step that no group saved is every rank's."""
    size = len(manifest.structures) if manifest.by_rank else 1
    if rank is not None:
        if not 0 <= rank < size:
            raise InvalidArgumentError(
                f"step {manifest.step} has ranks 0 to {size - 1}, not {rank}"
            )
        return rank
    if manifest.by_rank and size != (1 if group is None else group.size):
        raise FailedPreconditionError(
            f"step {manifest.step} holds each rank's own values for a group of {size}"
            f"{'' if group is None else f', not {group.size}'}: pass a group= of that size, or "
            "choose one rank's with rank="
        )
    return group.rank if manifest.by_rank and group is not None else 0
