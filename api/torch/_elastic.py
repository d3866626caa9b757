"""`run_elastic`, for a model that a `DistributedDataParallel` step trains in place.

A step that fails must leave no trace. Most fail in `forward` or `backward`, when only buffers,
extras and settings can have changed. Those are small, so they are copied before every step. Copying
the weights and the optimizers as often would be too slow, so that is done only every so many steps,
and a step that fails after it has updated them goes back to that snapshot. So does any step of a
job for which even the small copy is too slow.
"""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ringleader import Checkpoint, Group, Stop
from ringleader.elastic import loop, transfer
from ringleader.elastic.trainer import MISSING, Revision, Trainer, rebuilder
from ringleader.errors import InvalidArgumentError
from ringleader.torch import _default_group

# The shares of the time that may go into snapshots, and into the copy before each step.
_SNAPSHOT_BUDGET, _COPY_BUDGET = 0.005, 0.01
_MIN_SNAPSHOT_SECONDS = 1.0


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
    join_timeout: float | None = None,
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
    # What comes from another rank's GPU, or from a checkpoint of one, goes to the current GPU.
    on_gpu = torch.cuda.device(trainer.gpus[0]) if trainer.gpus else contextlib.nullcontext()
    with contextlib.closing(trainer), on_gpu:
        loop.run(trainer, steps, min_size, checkpoint, checkpoint_every, join_timeout, options)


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


class _SmallState(NamedTuple):
    """What a step may change before it updates a weight."""

    buffers: dict[str, Any]
    # Whether each module is in training mode.
    training: list[bool]
    # The state of each small extra, and then the settings of each group of parameters.
    dicts: list[dict[str, Any]]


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
        self._optimizers = [optimizer, *(x for x in extras if isinstance(x, torch.optim.Optimizer))]
        self._small_extras = [x for x in extras if not isinstance(x, torch.optim.Optimizer)]
        held = (parameter for group in self._groups() for parameter in group["params"])
        self._parameters = list(dict.fromkeys([*model.parameters(), *held]))
        self.gpus = list(dict.fromkeys(each.device for each in self._parameters if each.is_cuda))
        self._modules = list(model.modules())
        # By its module's dict and its name, since a step may assign a new tensor to a buffer.
        self._places = [
            (f"{path}.{name}".lstrip("."), module._buffers, name)
            for path, module in model.named_modules()
            for name in module._buffers
        ]
        self._updates = 0
        self._hooks = [each.register_step_pre_hook(self._count_update) for each in self._optimizers]
        # While a step or a transfer is under way: `_version` from before it, and any copy.
        self._undo: tuple[int, _SmallState | None] | None = None
        self._copies_each_step = True
        # Whether gradients are adding up over several steps. They are in no `state_dict`.
        self._is_accumulating = False
        self._snapshot: tuple[Revision, Any] | None = None
        self._snapshot_due, self._timed_from = 0, (0, 0.0)

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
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
        version, updates = self._version(), self._updates
        self._undo = version, self._small_state() if self._copies_each_step else None
        result = self._step(self._wrapped, world, number)
        self._is_accumulating = (
            self._updates == updates
            and self._version() == version
            and any(parameter.grad is not None for parameter in self._parameters)
        )
        self._undo, self.revision = None, Revision(number + 1, world.epoch, type(result) is Stop)

    def recover(self) -> None:
        self._unwrap()
        version, small_state = self._undo or (None, None)
        if small_state and version == self._version() and not self._is_accumulating:
            self._load_small_state(small_state)
        elif self._undo or self._is_accumulating:
            assert self._snapshot
            revision, state = self._snapshot
            # A copy, since an optimizer keeps the tensors that it is given.
            self.load(_cloned(state), revision)
        self._undo = None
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
            self._snapshot = self.revision, _cloned(self._state())
            self._wait_for_gpus()  # The saver reads it on another stream.
        return self._snapshot[1]

    def load(self, state: Any, revision: Revision) -> None:
        if len(state["extras"]) != len(self._extras):
            raise InvalidArgumentError(
                f"the job has {len(state['extras'])} extras, and this rank {len(self._extras)}"
            )
        # First, since a buffer may have been made or resized, which `load_state_dict` refuses.
        self._load_buffers(state["model"] | state["buffers"])
        self._model.load_state_dict(state["model"])
        self._load_modes(state["training"])
        self._optimizer.load_state_dict(state["optimizer"])
        for extra, saved in zip(self._extras, state["extras"], strict=True):
            extra.load_state_dict(saved)
        self.revision = revision

    def send(self, world: Group, destination: int) -> None:
        transfer.send(world, self._state(), destination, loop.patience(world))

    def receive(self, world: Group, source: int, revision: Revision) -> None:
        # The tensors are overwritten in place, so if the source dies only a snapshot is left.
        if self._snapshot:
            self._undo = self._version(), None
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
            "buffers": {path: each for path, each in self._buffers().items() if path not in model},
            "training": [module.training for module in self._modules],
        }

    def _buffers(self) -> dict[str, Any]:
        return {path: held[name] for path, held, name in self._places if held[name] is not None}

    def _groups(self) -> list[dict[str, Any]]:
        return [group for each in self._optimizers for group in each.param_groups]

    def _small_state(self) -> _SmallState:
        if buffers := self._buffers():
            buffers = dict(zip(buffers, torch._foreach_clone([*buffers.values()]), strict=True))
        dicts = [extra.state_dict() for extra in self._small_extras]
        dicts += [group | {"params": None} for group in self._groups()]
        training = [module.training for module in self._modules]
        return _SmallState(buffers, training, _cloned(dicts))

    def _load_small_state(self, state: _SmallState) -> None:
        self._load_buffers(state.buffers)
        self._load_modes(state.training)
        dicts = iter(state.dicts)
        for extra in self._small_extras:
            extra.load_state_dict(next(dicts))
        for group, saved in zip(self._groups(), dicts, strict=False):
            group |= saved | {"params": group["params"]}

    def _load_buffers(self, values: Mapping[str, Any]) -> None:
        for path, held, name in self._places:
            own, value = held[name], values.get(path)
            if own is None or value is None:
                held[name] = value
            elif own.shape != value.shape:
                held[name] = value.to(own.device)
            else:
                own.detach().copy_(value)

    def _load_modes(self, training: list[bool]) -> None:
        for module, mode in zip(self._modules, training, strict=True):
            module.training = mode

    def _take_timed_snapshot(self, world: Group) -> None:
        """Ranks that copied at different steps would each hold all the others up, so they agree."""
        self._wait_for_gpus()  # Or the last step's work would count as the snapshot's.
        first, began = self._timed_from
        count = self.revision.steps - first
        step_seconds = (time.perf_counter() - began) / count
        if count > 1:  # A group's first step is slow, and no guide to the rest.
            self._copies_each_step = _seconds(self._small_state) < _COPY_BUDGET * step_seconds
        seconds = max(_seconds(self.snapshot) / _SNAPSHOT_BUDGET, _MIN_SNAPSHOT_SECONDS)
        self._schedule_snapshot(int(world.all_reduce(math.ceil(seconds / step_seconds), "max")))

    def _schedule_snapshot(self, period: int) -> None:
        self._timed_from = self.revision.steps, time.perf_counter()
        self._snapshot_due = self.revision.steps + period

    def _wait_for_gpus(self) -> None:
        for gpu in self.gpus:
            torch.cuda.current_stream(gpu).synchronize()

    def _unwrap(self) -> None:
        """A wrapper that something still refers to would go on reducing in its old group."""
        if self._wrapped is not None:
            self._wrapped._remove_autograd_hooks()
            self._wrapped = None


def _seconds(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def _clone(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.detach() if value.requires_grad else value).clone()
    return copy.deepcopy(value)


_cloned = rebuilder(_clone)
