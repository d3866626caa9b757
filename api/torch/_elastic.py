"""`run_elastic`, for a model that a `DistributedDataParallel` step trains in place.

A step that fails must leave no trace. Most fail in `forward` or `backward`, when only buffers and
extras can have changed. Those are small, so they are copied before every step. Copying the weights
and the optimizer as often would be too slow, so that is done only every so many steps, and a step
that fails after it has updated them goes back to that snapshot.
"""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ringleader import Checkpoint, Group, Stop
from ringleader.elastic import loop, transfer
from ringleader.elastic.trainer import MISSING, Revision, Trainer, rebuilt
from ringleader.errors import InvalidArgumentError
from ringleader.torch import _default_group

# The share of the time that goes into snapshots.
_SNAPSHOT_BUDGET = 0.005


def run_elastic(
    step: Callable[[Any, Group, int], Any],
    model: Any,
    optimizer: Any,
    *,
    steps: int,
    extras: Iterable[Any] = (),
    min_size: int = 1,
    checkpoint: Checkpoint | None = None,
    checkpoint_every: int = 100,
    ddp_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Train a model as `ringleader.run_elastic` would a state, by `step(model, world, number)`.

    The step gets the model in `DistributedDataParallel(**ddp_options)`, and `torch.distributed`
    uses `world`. It may return `ringleader.Stop()` to end early. `extras` are whatever else it
    changes, such as a scheduler: objects with `state_dict` and `load_state_dict`.
    """
    extras = list(extras)
    _check(step, model, optimizer, extras)
    _default_group.refuse_if_initialized()
    trainer = _ModelTrainer(step, model, optimizer, extras, ddp_options or {})
    with contextlib.closing(trainer):
        loop.run(trainer, steps, min_size, checkpoint, checkpoint_every, options)


def _check(step: Any, model: Any, optimizer: Any, extras: list[Any]) -> None:
    if not callable(step):
        raise InvalidArgumentError(f"step must be a function, not a {type(step).__name__}")
    if not isinstance(model, torch.nn.Module) or isinstance(model, DistributedDataParallel):
        raise InvalidArgumentError(f"model must be a plain module, not a {type(model).__name__}")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InvalidArgumentError(f"a {type(optimizer).__name__} is not an optimizer")
    for extra in extras:
        if not (hasattr(extra, "state_dict") and hasattr(extra, "load_state_dict")):
            raise InvalidArgumentError(
                f"an extra needs state_dict and load_state_dict, which {type(extra).__name__} lacks"
            )


class _ModelTrainer(Trainer):
    def __init__(
        self,
        step: Callable[[Any, Group, int], Any],
        model: Any,
        optimizer: Any,
        extras: list[Any],
        ddp_options: Mapping[str, Any],
    ) -> None:
        self._step, self._model, self._optimizer, self._extras = step, model, optimizer, extras
        # The loop has already given every rank the same weights.
        self._ddp_options = {"init_sync": False, **ddp_options}
        self._wrapped: Any = None
        held = (parameter for group in optimizer.param_groups for parameter in group["params"])
        self._parameters = list(dict.fromkeys([*model.parameters(), *held]))
        # By module and name, since a step may assign a new tensor to a buffer.
        self._buffers = {
            f"{path}.{name}".lstrip("."): (module, name)
            for path, module in model.named_modules()
            for name, _ in module.named_buffers(recurse=False)
        }
        self._updates = 0
        self._hook = optimizer.register_step_pre_hook(self._count_update)
        # While a step or a transfer is under way: `_version` and `_small_state` from before it.
        self._undo: tuple[int, Any] | None = None
        # Whether gradients are adding up over several steps. They are in no `state_dict`.
        self._is_accumulating = False
        self._snapshot: tuple[Revision, Any] | None = None
        self._snapshot_due, self._timed_from = 0, (0, 0.0)

    def close(self) -> None:
        self._hook.remove()
        self._unwrap()
        _default_group.uninstall()

    def begin(self, world: Group) -> None:
        _default_group.install(world)
        self._wrapped = DistributedDataParallel(self._model, **self._ddp_options)
        self.snapshot()
        self._schedule_snapshot(1)

    def step(self, world: Group) -> None:
        number = self.revision.steps
        if number >= self._snapshot_due and not self._is_accumulating:
            self._take_timed_snapshot(world)
        self._undo = version, _ = self._version(), self._small_state()
        result = self._step(self._wrapped, world, number)
        self._is_accumulating = self._version() == version and any(
            parameter.grad is not None for parameter in self._parameters
        )
        self._undo, self.revision = None, Revision(number + 1, world.epoch, type(result) is Stop)

    def recover(self) -> None:
        self._unwrap()
        undo, self._undo = self._undo, None
        if self._is_accumulating or (undo and undo[0] != self._version()):
            assert self._snapshot
            revision, state = self._snapshot
            # A copy, since an optimizer keeps the tensors that it is given.
            self.load(rebuilt(state, _clone), revision)
        elif undo:
            self._load_small_state(undo[1])
        self._is_accumulating = False
        for parameter in self._parameters:
            parameter.grad = None

    def finish(self, world: Group) -> None:
        # Each rank's last `forward` has moved its own batch statistics.
        self._is_accumulating = False
        self._undo = self._version(), self._small_state()
        for buffer in self._model.buffers():
            dist.broadcast(buffer, 0)
        world.barrier()
        self._undo = None

    def snapshot(self) -> Any:
        if self._is_accumulating:
            return None
        if not self._snapshot or self._snapshot[0] != self.revision:
            self._snapshot = None  # So that two are not in memory at once.
            self._snapshot = self.revision, rebuilt(self._state(), _clone)
        return self._snapshot[1]

    def load(self, state: Any, revision: Revision) -> None:
        if len(state["extras"]) != len(self._extras):
            raise InvalidArgumentError(
                f"the job has {len(state['extras'])} extras, and this rank {len(self._extras)}"
            )
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._load_small_state((state["buffers"], state["extras"], ()))
        self.revision = revision

    def send(self, world: Group, destination: int) -> None:
        transfer.send(world, self._state(), destination, loop.patience(world))

    def receive(self, world: Group, source: int, revision: Revision) -> None:
        # The tensors are overwritten in place, so if the source dies only a snapshot is left.
        if self._snapshot:
            self._undo = -1, None
        elif revision.steps > 0:
            self.revision = MISSING
        own = transfer.leaves(self._state())
        self.load(transfer.receive(world, source, own, True, loop.patience(world)), revision)
        self._undo = None

    def _count_update(self, *_: Any) -> None:
        self._updates += 1

    def _version(self) -> int:
        """Return a number that grows whenever the optimizer, or the step, writes a weight."""
        return self._updates + sum([parameter._version for parameter in self._parameters])

    def _state(self) -> dict[str, Any]:
        model = self._model.state_dict()
        return {
            "model": model,
            "optimizer": self._optimizer.state_dict(),
            "extras": [extra.state_dict() for extra in self._extras],
            # Those that are not persistent.
            "buffers": {
                path: getattr(*place) for path, place in self._buffers.items() if path not in model
            },
        }

    def _small_state(self) -> Any:
        """Copy what a step may change before it updates a weight."""
        return (
            {path: _clone(getattr(*place)) for path, place in self._buffers.items()},
            [rebuilt(extra.state_dict(), _clone) for extra in self._extras],
            [rebuilt(group | {"params": None}, _clone) for group in self._optimizer.param_groups],
        )

    def _load_small_state(self, state: Any) -> None:
        buffers, extras, settings = state
        for path, value in buffers.items():
            if getattr(buffer := getattr(*self._buffers[path]), "shape", None) == value.shape:
                buffer.detach().copy_(value)
            else:
                setattr(*self._buffers[path], value)
        for extra, saved in zip(self._extras, extras, strict=True):
            extra.load_state_dict(saved)
        for group, saved in zip(self._optimizer.param_groups, settings, strict=False):
            group |= saved | {"params": group["params"]}

    def _take_timed_snapshot(self, world: Group) -> None:
        """Ranks that copied at different steps would each hold all the others up, so they agree."""
        (first, began), now = self._timed_from, time.perf_counter()
        self.snapshot()
        cost, step_seconds = (
            time.perf_counter() - now,
            (now - began) / (self.revision.steps - first),
        )
        period = math.ceil(cost / (_SNAPSHOT_BUDGET * step_seconds))
        self._schedule_snapshot(int(world.all_reduce(period, "max")))

    def _schedule_snapshot(self, period: int) -> None:
        self._timed_from = self.revision.steps, time.perf_counter()
        self._snapshot_due = self.revision.steps + period

    def _unwrap(self) -> None:
        """A wrapper that something still refers to would go on reducing in its old group."""
        if self._wrapped is not None:
            self._wrapped._remove_autograd_hooks()
            self._wrapped = None


def _clone(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.detach() if value.requires_grad else value).clone()
    return copy.deepcopy(value)
