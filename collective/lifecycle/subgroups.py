"""Forms a group of some of another's ranks, for `split` and `subgroup`."""

import errno
import gc
import hashlib
import os
import resource
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.collective.lifecycle.bootstrap import bootstrap, create_communicator
from ringleader.collective.lifecycle.lifetime import Lifetime
from ringleader.collective.mesh.mesh import GroupSpec
from ringleader.collective.operations import kinds, objects
from ringleader.collective.operations.arrays import Prepared
from ringleader.core.arguments import integer
from ringleader.core.errors import ResourceExhaustedError
from ringleader.core.text import quoted

_SPLIT = kinds.ALL_GATHER.serving("split")
# For each neighbour: two control streams and a link, the same for messages, and one being agreed.
_FILES_FOR_EACH_NEIGHBOUR = 8
_SPARE_FILES = 16


def gather_choices(parent: Lifetime, color: Any, key: Any) -> Prepared:
    """Prepare the collective that begins a split, in which each rank tells the others its color."""
    if color is not None and not isinstance(color, str):
        color = integer(int(color) if isinstance(color, np.bool_) else color, "color")
    # A new group takes the name and the number that its first rank offers.
    own = [color, integer(key, "key"), secrets.token_hex(8), parent.communicator.mesh.calls + 1]
    own.append("" if color is None else _shortage(parent))
    return objects.gather(parent.communicator.planner, _SPLIT, own)


def split(parent: Lifetime, choices: list[Any], timeout: float | None) -> Lifetime | None:
    """Form the group of the ranks whose choice has this rank's color."""
    mesh = parent.communicator.mesh
    if (color := choices[parent.communicator.rank][0]) is None:
        return None
    ranks = [rank for rank, (theirs, *_) in enumerate(choices) if theirs == color]
    ranks.sort(key=lambda rank: choices[rank][1])
    for rank in ranks:
        if shortage := choices[rank][-1]:
            raise ResourceExhaustedError(
                f"{mesh.describe(rank)} {shortage}, too many for another group: "
                "close the splits that are no longer needed, or raise that limit"
            )
    _, _, name, number, _ = choices[ranks[0]]
    return form(parent, ranks, name, f"color {quoted(color, 20)} of split {number}", timeout)


def form(
    parent: Lifetime, ranks: Sequence[int], name: str, label: str, timeout: float | None
) -> Lifetime:
    """Form a group with the others of `ranks`, who must give the same new `name`."""
    outer = parent.communicator
    mesh = outer.mesh
    spec = GroupSpec(
        hashlib.sha256(f"{mesh.group} {name}".encode()).hexdigest()[:32],
        f"{label} of {mesh.recorder.label}",
        [mesh.peers[rank] for rank in ranks],
    )
    rank = ranks.index(outer.rank)
    inner = create_communicator(mesh.plane, spec, rank, outer.timeout, outer.ordered)
    try:
        bootstrap(inner, outer.timeout if timeout is None else timeout)
    except BaseException:
        inner.close()
        raise
    return Lifetime(inner, parent.epoch, parent.participant, parent.root or parent)


def _shortage(parent: Lifetime) -> str:
    """Say why there are no file descriptors for another split, once dropped ones are closed."""
    needed = _SPARE_FILES + _FILES_FOR_EACH_NEIGHBOUR * len(parent.communicator.neighbours)
    if not _lack_of_files(needed):
        return ""
    gc.collect()
    for other in [*(parent.root or parent).splits]:
        if other.is_dropped and not other.pending():
            other.close()
    return _lack_of_files(needed)


def _lack_of_files(needed: int) -> str:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        used = len(os.listdir("/dev/fd"))
    except OSError as error:
        used = limit if error.errno == errno.EMFILE else 0
    if limit == resource.RLIM_INFINITY or used + needed <= limit:
        return ""
    return f"has {used} of the {limit} files open that `ulimit -n` allows"
