"""Collectives on JSON values, bytes and arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ringleader.collective.operations import kinds
from ringleader.collective.operations.arguments import rank_in
from ringleader.collective.operations.arrays import Prepared, prepare
from ringleader.collective.operations.kinds import Kind
from ringleader.collective.operations.object_encoding import decode, decode_all, encode
from ringleader.collective.operations.planner import Planner
from ringleader.core.arrays import cuda_arrays
from ringleader.core.arrays.dlpack import as_array
from ringleader.core.errors import InvalidArgumentError, InvalidTypeError

ALL_GATHER = kinds.ALL_GATHER.serving("all_gather_object")
GATHER = kinds.GATHER.serving("gather_object")
_BROADCAST = kinds.BROADCAST.serving("broadcast_object")
_SCATTER = kinds.SCATTER.serving("scatter_object")


def broadcast(planner: Planner, value: Any, root: Any) -> Prepared:
    """Give every rank a copy of the root's value."""
    encoded = encode(value) if planner.rank == rank_in(planner.size, root, "root") else None
    return prepare(planner, _BROADCAST, encoded, encoded, None, root, None)._replace(finish=decode)


def gather(planner: Planner, kind: Kind, value: Any, root: Any = 0) -> Prepared:
    """Give the root, or every rank, a list of all the ranks' values."""
    parts, _ = prepare(planner, kind, encode(value), None, None, root, None)
    return Prepared(parts, lambda encoded: None if encoded is None else decode_all(encoded))


def scatter(planner: Planner, values: Any, root: Any) -> Prepared:
    """Give each rank a copy of one of the root's values."""
    whole = counts = None
    if planner.rank == rank_in(planner.size, root, "root"):
        if cuda_arrays.is_cuda(values):
            values = cuda_arrays.to_host(values)
        if isinstance(values, str | bytes) or not isinstance(values, Sequence | np.ndarray):
            raise InvalidTypeError(
                f"the root must give a list of values, not {type(values).__name__}"
            )
        if isinstance(values, np.ndarray):
            values = as_array(values)
        if len(values) != planner.size:
            raise InvalidArgumentError(f"there are {len(values)} values for {planner.size} ranks")
        encoded = [*map(encode, values)]
        whole, counts = np.concatenate(encoded), [*map(len, encoded)]
    return prepare(planner, _SCATTER, whole, None, None, root, counts)._replace(finish=decode)
