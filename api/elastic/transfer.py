"""Moves a state between ranks as messages: its structure, and then each array in chunks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ringleader.client.io import state as states
from ringleader.collective.engine import dtype_names
from ringleader.collective.group import Group
from ringleader.core import cuda
from ringleader.core.arrays.conversion import to_array
from ringleader.core.dtypes import Array, bytes_of

_CHUNK_BYTES = 8 << 20
# Most chunks that differ do so within this many bytes.
_GLANCE_BYTES = 4096


def spread(
    world: Group, holders: Sequence[int], send: Callable[[int], None], take: Callable[[int], None]
) -> None:
    """Get a state from the ranks that hold it to the rest. Each function is given its peer.

    A rank passes on what it got, so the holders double in each round.
    """
    holders, lacking = list(holders), sorted(set(range(world.size)).difference(holders))
    while lacking:
        served, lacking = lacking[: len(holders)], lacking[len(holders) :]
        for source, destination in zip(holders, served, strict=False):
            if world.rank == source:
                send(destination)
            elif world.rank == destination:
                take(source)
        holders += served


def leaves(state: Any) -> dict[str, Any]:
    """Return a state's arrays by name."""
    return states.flatten(state).leaves


def send(world: Group, state: Any, destination: int, timeout: float) -> None:
    """Send a state from its arrays' own memory."""
    flat = states.flatten(state)
    arrays = {name: to_array(leaf) for name, leaf in flat.leaves.items()}
    # An empty array stands for a dtype, which may be a record's.
    layouts = {name: [np.empty(0, array.dtype), array.shape] for name, array in arrays.items()}
    world.send_object([flat.structure, layouts], destination, timeout=timeout)
    for array in arrays.values():
        for chunk in chunks(np.asarray(array, dtype_names.native(array.dtype), order="C")):
            world.send(chunk, destination, timeout=timeout)


def receive(world: Group, source: int, own: dict[str, Any], in_place: bool, timeout: float) -> Any:
    """Return the state that `send` sends. `own` has this rank's arrays by name, and is emptied.

    With `in_place` those are overwritten. Otherwise each is kept if it turns out to be equal, and
    is dropped before its successor fills memory. What is on a GPU is always replaced.
    """
    structure, layouts = world.recv_object(source, timeout=timeout)

    def fill(chunk: Array) -> None:
        world.recv(source, out=chunk, timeout=timeout)

    arrays = {}
    for name, (sample, shape) in layouts.items():
        new, filled = np.empty(shape, sample.dtype), 0
        old = own.pop(name, None)
        if old is not None and not cuda.is_on_gpu(old) and _has_layout(old := to_array(old), new):
            new, filled = (old, 0) if in_place else _while_equal(old, new, fill)
        old = new
        for chunk in chunks(new)[filled:]:
            fill(chunk)
        arrays[name] = new
    return states.unflatten(structure, arrays)


def chunks(array: Array) -> list[Array]:
    """Cut a contiguous array's bytes into views."""
    data = np.asarray(bytes_of(array))
    return [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]


def _has_layout(array: Array, like: Array) -> bool:
    return (array.dtype, array.shape) == (like.dtype, like.shape) and array.flags.c_contiguous


def _while_equal(old: Array, new: Array, fill: Callable[[Array], None]) -> tuple[Array, int]:
    """Receive chunks until one differs from `old`'s. Return the array to use, and how many it has.

    A large array that never changes, such as a frozen layer, then takes no more memory.
    """
    olds, news = chunks(old), chunks(new)
    for index, expected in enumerate(olds):
        # The first chunk of `new` is the scratch space, so its other pages stay untouched.
        fill(arrived := news[0][: len(expected)])
        if not all(np.array_equal(arrived[:end], expected[:end]) for end in (_GLANCE_BYTES, None)):
            news[index][:] = arrived
            for earlier in range(index):
                news[earlier][:] = olds[earlier]
            return new, index + 1
    return old, len(olds)
