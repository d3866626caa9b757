"""`run_elastic`, for a state that is made of NumPy's or CuPy's arrays."""

import contextlib
import json
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ringleader.client.io import state as states
from ringleader.client.io.checkpoint import Checkpoint
from ringleader.collective.group import Group
from ringleader.core import cuda, dtypes
from ringleader.core.errors import InvalidTypeError, MismatchError, RingleaderError
from ringleader.core.text import quoted
from ringleader.elastic import gpu_arrays, loop, transfer
from ringleader.elastic.trainer import MISSING, Revision, Stop, Trainer, rebuilder, rebuilt

# Ranks whose floats differ by less than this, relative to an array's largest, have only rounded
# differently, as processors of two makes may.
_ROUNDING = 1e-4


def run_elastic(
    step: Callable[[Group, Any, int], Any],
    state: Any,
    *,
    steps: int,
    min_size: int = 1,
    checkpoint: Checkpoint | None = None,
    checkpoint_every: int = 100,
    join_timeout: float | None = None,
    **options: Any,
) -> Any:
    """Call `init(**options)`, then `state = step(world, state, number)` for `steps` numbers from 0.

    Whichever ranks die or join, each number takes effect once, in order, and every rank returns
    the same last state. The state is dicts, lists and tuples of arrays and JSON values, and rank
    0's is the first. In `step` its NumPy arrays are read-only, and its CuPy arrays are copies. A
    step may return `Stop(state)` to end early. With `checkpoint` the job resumes from the highest
    step there, and saves as it goes.

    A rank that the others wait `timeout` seconds for is evicted. `join_timeout` bounds the wait for
    a group of `min_size` ranks: by default 10 s more, or at least 300 if a launcher restarts ranks.
    """
    if checkpoint is not None and not isinstance(state, dict | list | tuple):
        raise InvalidTypeError("a state that is saved must be a dict, a list or a tuple")
    trainer = _ArrayTrainer(step, state)
    del state  # Or the initial arrays would stay in memory to the end.
    loop.run(trainer, steps, min_size, checkpoint, checkpoint_every, join_timeout, options)
    return rebuilt(trainer.state, _thaw)


class _ArrayTrainer(Trainer):
    """A step cannot change the state that it is given, so one that fails needs no undoing."""

    state: Any
    _argument: Any

    def __init__(self, step: Callable[[Group, Any, int], Any], state: Any) -> None:
        if not callable(step):
            raise InvalidTypeError(f"step must be a function, not {quoted(step)}")
        self._step = step
        # Views, so that the caller's own arrays stay writable.
        self._adopt(rebuilt(state, _read_only_view))
        self._places = gpu_arrays.places(self.state) if cuda.is_in_use() else {}

    def step(self, world: Group) -> None:
        number = self.revision.steps
        result = self._step(world, self._argument, number)
        if has_stopped := type(result) is Stop:
            result = result.state
        if result is None and self.state is not None:
            raise InvalidTypeError(f"step {number} returned no state")
        if number == 0:  # A step that forgot its all-reduce is better found now than at the end.
            result = self._placed(_alike(world, _frozen(result)))
        self._adopt(result)
        self.revision = Revision(number + 1, world.epoch, has_stopped)

    def recover(self) -> None:
        self._adopt(self.state)

    def finish(self, world: Group) -> None:
        self.state = self._placed(_alike(world, self.state))

    def snapshot(self) -> Any:
        return self.state

    def load(self, state: Any, revision: Revision) -> None:
        self._adopt(self._placed(state))
        self.revision = revision

    def send(self, world: Group, destination: int) -> None:
        transfer.send(world, self.state, destination, loop.patience(world))

    def receive(self, world: Group, source: int, revision: Revision) -> None:
        own, self._argument = transfer.leaves(self.state), None
        # A state that has been trained is kept until the new one is whole, in case its source dies.
        if self.revision.steps <= 0 < revision.steps:
            self.state, self.revision = None, MISSING
        self.load(transfer.receive(world, source, own, False, loop.patience(world)), revision)

    def _adopt(self, state: Any) -> None:
        """The next step gets the arrays in dicts and lists of its own, to do with as it likes."""
        if not cuda.is_in_use():
            self.state, self._argument = _frozen(state), state
            return
        # CuPy's arrays cannot be frozen. So the state has copies that no step can reach, and a step
        # gets copies of those, which share no memory with each other, as after a regroup.
        self._argument = None
        self.state = gpu_arrays.copied(_frozen(state))
        self._argument = gpu_arrays.copied(self.state)

    def _placed(self, state: Any) -> Any:
        """A state that another process made goes to the GPUs that this rank's first was on."""
        return gpu_arrays.placed(state, self._places) if self._places else state


def _freeze(array: Any) -> Any:
    if type(array) is not np.ndarray:
        if cuda.is_cupy(array):
            return array
        _check(array)
    if array.flags.writeable:
        array.setflags(False)  # `write=False` takes ten times as long.
        # If it is a view of a buffer that the next step writes, that write must fail too.
        if type(array.base) is np.ndarray:
            _freeze(array.base)
    return array


_frozen = rebuilder(_freeze, freezes=True)


def _read_only_view(array: Any) -> Any:
    if cuda.is_cupy(array):
        return array
    _check(array)
    (view := array.view()).setflags(write=False)
    return view


def _check(array: Any) -> None:
    if (kind := type(array)) not in (np.ndarray, np.memmap):
        raise InvalidTypeError(
            "the state is dicts, lists and tuples of NumPy or CuPy arrays and JSON values, and "
            f"cannot hold a {kind.__module__}.{kind.__qualname__}"
        )


def _thaw(array: Any) -> Any:
    if cuda.is_cupy(array):
        return array
    with contextlib.suppress(ValueError):  # It is a view of something that is read-only.
        array.setflags(write=True)
        return array
    return array.copy()


def _alike(world: Group, state: Any) -> Any:
    """Return rank 0's state, or raise on every rank if one differs by more than rounding."""
    if world.size == 1:
        return state
    structure, leaves = states.flatten(state)
    checksum = zlib.crc32(json.dumps(structure).encode())
    for leaf in leaves.values():
        for chunk in transfer.chunks(np.ascontiguousarray(cuda.to_host(leaf))):
            checksum = zlib.crc32(chunk.data, checksum)
    checksums = world.all_gather(checksum).tolist()
    if len(set(checksums)) == 1:
        return state
    holders = [rank for rank, each in enumerate(checksums) if each == checksums[0]]
    first, timeout = state, loop.patience(world)

    def take(source: int) -> None:
        nonlocal first
        first = _frozen(transfer.receive(world, source, leaves, False, timeout))

    transfer.spread(world, holders, lambda rank: transfer.send(world, first, rank, timeout), take)
    paths = world.all_gather_object(_difference(first, state, "state"), timeout=timeout)
    for rank, path in enumerate(paths):
        if path:
            # Ending the job aborts the group, so first let every rank hear why.
            with contextlib.suppress(RingleaderError):
                world.barrier(timeout=timeout)
            raise MismatchError(
                f"{path} differs between rank 0 and rank {rank}: a step must return the same "
                "state on every rank"
            )
    return first


def _difference(a: Any, b: Any, path: str) -> str:
    """Return where two states first differ by more than rounding, or else nothing."""
    if a is b:
        return ""
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        found = (_difference(a[key], b[key], f"{path}[{quoted(key)}]") for key in a)
    elif isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
        found = (_difference(a[i], b[i], f"{path}[{i}]") for i in range(len(a)))
    elif isinstance(a, dict | list | tuple) or isinstance(b, dict | list | tuple):
        return path
    else:
        return "" if _is_close(np.asarray(cuda.to_host(a)), np.asarray(cuda.to_host(b))) else path
    return next(filter(None, found), "")


def _is_close(a: Any, b: Any) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if dtypes.is_bfloat16(a.dtype):
        a, b = a.astype(np.float32), b.astype(np.float32)
    if a.dtype.kind not in "fc":
        return bool(a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes())
    scale = np.abs(a, where=np.isfinite(a), out=np.zeros(a.shape)).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=_ROUNDING * scale, equal_nan=True))
