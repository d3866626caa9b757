"""Checkpoint: named tensors, saved by the workers that hold them, that survive any crash."""

import contextlib
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ringleader.client import storing
from ringleader.client.dispatch import dispatch
from ringleader.client.execution.scheduler import side_by_side
from ringleader.client.scopes import changed, scope
from ringleader.client.tensor import Tensor, apply_all
from ringleader.client.values import RemoteValue
from ringleader.core import dtypes
from ringleader.core.arguments import integer
from ringleader.core.conversion import convert
from ringleader.core.deadline import Deadline
from ringleader.core.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
    RingleaderError,
    translate,
)
from ringleader.core.ops import Spec
from ringleader.core.text import listing, quoted
from ringleader.runtime import storage_ops
from ringleader.storage import formats, layout
from ringleader.storage.checkpoints import manifest as manifests
from ringleader.storage.checkpoints import parts
from ringleader.storage.checkpoints.catalogue import MANIFEST, Attempt, Catalogue
from ringleader.storage.checkpoints.manifest import Entry, Manifest, Part, Piece
from ringleader.storage.files import own_files
from ringleader.storage.urls import Url

_log = logging.getLogger(__name__)


class Checkpoint:
    """A folder of steps, which this process and the workers must all be able to reach.

    With `keep`, a save removes all but that many of the highest steps, and never its own.
    """

    def __init__(self, url: Any, *, keep: int | None = None) -> None:
        self._folder = Url.parse(url).anchored()
        self._keep = None if keep is None else integer(keep, "keep")
        if self._keep is not None and self._keep < 1:
            raise InvalidArgumentError(f"keep must be 1 or more, not {keep}")

    def steps(self) -> list[int]:
        """Return the complete steps, in order."""
        return list(self._complete())

    def save(self, step: int, values: Mapping[str, Any]) -> None:
        """Save a step, in place of any earlier save of it, and return once it is durable.

        A value is a tensor, a variable, an array or a number. A list of tensors is one tensor
        whose rows are sharded. If it fails or is killed, the folder's steps are as they were.
        """
        if not 0 <= (step := integer(step, "step")) < 2**63:
            raise InvalidArgumentError(f"a step is from 0 to 2**63 - 1, not {step}")
        if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
            raise InvalidTypeError("a checkpoint saves a dict from names to values")
        before = self._list()
        shards = {name: _shards(name, value) for name, value in values.items()}
        specs = {name: _joined(name, own) for name, own in shards.items()}
        attempt = before.new_attempt(step)
        try:
            self._commit(attempt, self._write(attempt, shards, specs))
        except RingleaderError as error:
            # Another writer removes a try that can no longer count, even while it is written.
            vanished = isinstance(error, NotFoundError | FailedPreconditionError)
            if not (self._give_up(attempt, before) and vanished):
                raise
            return
        try:
            self._list().tidy(attempt, self._keep)
        except RingleaderError as error:
            _log.warning("step %d is saved, but older files are left: %s", step, error)

    def restore(
        self, step: int | None = None, *, names: Iterable[str] | None = None, shard: Any = None
    ) -> tuple[int, dict[str, Any]]:
        """Return a step, by default the highest, and its values, once their checksums match.

        They are arrays, or inside a device scope, tensors that the device has read itself. `names`
        chooses some. `shard=(i, n)` gives part `i` of each one's rows, however it was saved.
        """
        step, shard = None if step is None else integer(step, "step"), layout.check_shard(shard)
        names = None if names is None else [names] if isinstance(names, str) else list(names)
        while True:
            complete = self._complete()
            attempt = complete.get(max(complete, default=0) if step is None else step)
            if attempt is None:
                wanted = (
                    "no checkpoint"
                    if step is None
                    else f"no step {step}, only {listing(complete) or 'none'}"
                )
                raise NotFoundError(f"{self._folder} has {wanted}")
            try:
                return attempt.step, self._read(attempt, names, shard)
            except (DataLossError, NotFoundError):
                # If it is gone, a writer has replaced it, or removed it for a later step.
                if self._list().complete.get(attempt.step) == attempt:
                    raise

    def __repr__(self) -> str:
        return f"<Checkpoint {self._folder}>"

    def _list(self) -> Catalogue:
        if scope.trace:
            raise FailedPreconditionError("a checkpoint cannot be used in a traced function")
        return Catalogue(own_files(), self._folder)

    def _complete(self) -> dict[int, Attempt]:
        """A listing is no snapshot: it can miss both a new step and the one that it replaces."""
        listings = [self._list()]
        while not listings[-1].complete and (
            len(listings) < 3
            or any(each.contents.keys() != listings[-1].contents.keys() for each in listings[-3:])
        ):
            listings.append(self._list())
        return listings[-1].complete

    def _write(
        self, attempt: Attempt, shards: Mapping[str, list[Any]], specs: Mapping[str, Spec]
    ) -> Manifest:
        """Have each task write what it holds, and this process the rest, all at once."""
        folder, shares = self._folder.child(attempt.path), _by_holder(shards)
        files = {holder: f"part-{number}.safetensors" for number, holder in enumerate(shares)}
        results: dict[Any, Any] = {}
        total = sum(spec.nbytes for spec in specs.values())
        with own_files().showing("saving", folder, total) as advance:
            pending = {
                holder: _start_writing(folder, files[holder], own)
                for holder, own in shares.items()
                if holder
            }
            try:
                if here := shares.get(None):
                    keys, arrays = [key for key, *_ in here], [x for *_, x in here]
                    results[None] = parts.write(
                        own_files(), folder, files[None], keys, arrays, advance
                    )
                for holder, answer in pending.items():
                    results[holder] = storing.report(answer)
                    advance(results[holder][0][0])
            except RingleaderError:
                # Or a worker would still be writing when the try is removed.
                for answer in pending.values():
                    with contextlib.suppress(RingleaderError):
                        answer.read(Deadline(None))
                raise
        pieces = {
            (name, index): Piece(*piece)
            for holder, own in shares.items()
            for (_, name, index, _), piece in zip(own, results[holder][1], strict=True)
        }
        tensors = {
            name: Entry(specs[name], [pieces[name, i] for i in range(len(own))])
            for name, own in shards.items()
        }
        return Manifest(attempt.step, {files[h]: Part(*results[h][0]) for h in shares}, tensors)

    def _commit(self, attempt: Attempt, manifest: Manifest) -> None:
        folder = self._folder.child(attempt.path)
        seen = own_files().find(folder)
        for name, part in manifest.parts.items():
            if seen.get(name) != part.size:
                raise FailedPreconditionError(
                    f"this process cannot see {folder.child(name)}: it must share the folder "
                    "with the workers"
                )
        own_files().write(folder.child(MANIFEST), [manifest.encode()])

    def _give_up(self, attempt: Attempt, before: Catalogue) -> bool:
        """Remove a failed try, and return whether a later save had made it needless."""
        with contextlib.suppress(RingleaderError):
            catalogue = self._list()
            # Its manifest may have arrived after all, and others may have relied on that.
            if catalogue.complete.get(attempt.step) != attempt:
                catalogue.remove(attempt)
            later = sum(step > attempt.step for step in catalogue.complete)
            outdated = later >= (self._keep or math.inf) and catalogue.complete != before.complete
            return catalogue.complete.get(attempt.step, attempt) > attempt or outdated
        return False

    def _read(self, attempt: Attempt, names: list[str] | None, shard: Any) -> dict[str, Any]:
        folder = self._folder.child(attempt.path)
        with own_files().reading(url := folder.child(MANIFEST)) as reader:
            manifest = Manifest.decode(
                formats.read_bytes(reader, 0, min(reader.size, manifests.MAX_BYTES)), url
            )
        if manifest.step != attempt.step:
            raise DataLossError(f"{url} is that of step {manifest.step}")
        if names is not None:
            if missing := [quoted(name) for name in names if name not in manifest.tensors]:
                raise NotFoundError(f"step {attempt.step} has no {listing(missing)}")
            manifest = manifest._replace(tensors={name: manifest.tensors[name] for name in names})
        if scope.device is None:
            return dict(
                zip(manifest.tensors, parts.read(own_files(), folder, manifest, shard), strict=True)
            )
        specs = tuple(parts.spec_of(entry, shard) for entry in manifest.tensors.values())
        total = sum(spec.nbytes for spec in specs)
        bar = (
            contextlib.nullcontext()
            if scope.device.is_local
            else own_files().showing("restoring", folder, total)
        )
        with storing.at_once(scope.device), bar:
            plan = np.frombuffer(manifest.encode(), np.uint8)
            tensors = apply_all(
                storage_ops.restore, plan, url=folder.whole, shard=shard, specs=specs
            )
        return dict(zip(manifest.tensors, tensors, strict=True))


def _shards(name: str, value: Any) -> list[Any]:
    """Return a value's shards, each an array here or a tensor on a worker."""
    if isinstance(value, list | tuple) and any(isinstance(x, Tensor) for x in value):
        if not all(getattr(x, "ndim", 0) for x in value):
            raise InvalidArgumentError(f"the shards of {quoted(name)} must each have rows")
        return [shard for x in value for shard in _shards(name, x)]
    if not isinstance(value, Tensor):
        try:
            # The caller waits, so an array needs no snapshot.
            return [dtypes.packed(convert(value))]
        except (TypeError, ValueError) as error:
            raise translate(error).reworded(f"cannot save {quoted(name)}: {error}") from None
    held = value._fetched()
    if len(held.leaves()) > 1:
        raise InvalidArgumentError(
            f"{quoted(name)} is a parallel tensor: save parallel.unpack(t)[0] if its components "
            "are copies, or parallel.unpack(t) if they are shards"
        )
    if held.device.custom:
        held = Tensor(held).to_device(held.device.host)._value
    held.settle()
    return [held if isinstance(held, RemoteValue) else held.read(Deadline(None))]


def _joined(name: str, shards: Sequence[Any]) -> Spec:
    specs = [x.spec if isinstance(x, RemoteValue) else Spec(x.dtype, x.shape) for x in shards]
    if len({(dtype, shape[1:]) for dtype, shape in specs}) > 1:
        raise InvalidArgumentError(
            f"the shards of {quoted(name)} do not fit together: {listing(specs)}"
        )
    dtype, shape = specs[0]
    return Spec(dtype, shape and (sum(spec.shape[0] for spec in specs), *shape[1:]))


def _by_holder(shards: Mapping[str, list[Any]]) -> dict[Any, list[tuple[str, str, int, Any]]]:
    """Group shards by worker, or under None. Each has a key for its file, a name and an index."""
    shares: dict[Any, list[tuple[str, str, int, Any]]] = {}
    taken = {formats.METADATA}
    for name, own in shards.items():
        for index, shard in enumerate(own):
            key = name.encode(errors="backslashreplace").decode()
            key += f":{index}" if len(own) > 1 else ""
            while key in taken:
                key += "_"
            taken.add(key)
            holder = shard.session if isinstance(shard, RemoteValue) else None
            shares.setdefault(holder, []).append((key, name, index, shard))
    return shares


def _start_writing(folder: Url, file: str, share: Sequence[tuple[str, str, int, Any]]) -> Any:
    values = [value for *_, value in share]
    attributes = {"url": folder.whole, "file": file, "keys": tuple(key for key, *_ in share)}
    with storing.at_once(values[0].device), side_by_side(wait=False), changed(policy="silent"):
        return dispatch(storage_ops.write_part, values, attributes, values[0].device)[0]
