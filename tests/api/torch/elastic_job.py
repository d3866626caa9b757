"""A DDP job under `run_elastic`, which compares its end with one process's plain loop.

Its argument is JSON: `faults`, each of which is a task, a step's number, a place in the step and a
statement, and options. A fault strikes only once. With ON_GPU set, each rank trains on its own GPU.
"""

import contextlib
import json
import os
import signal  # noqa: F401 (for the faults)
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist

import ringleader as rl
import ringleader.torch
from ringleader.torch import _elastic

torch.set_default_dtype(torch.float64)
BATCHES, STEPS = rl.Batches(23, 7), 24
DEVICE = torch.device("cpu")
if "ON_GPU" in os.environ:
    STEPS = 6
    DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
X = torch.randn(23, 4, generator=torch.Generator().manual_seed(1)).to(DEVICE)


class Model(torch.nn.Module):
    """Its BatchNorm sees all the data, so that the result does not depend on the shares."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = torch.nn.Linear(4, 8, bias=False), torch.nn.BatchNorm1d(8)
        self.last = torch.nn.Linear(8, 1)
        self.register_buffer("calls", torch.zeros(1), persistent=False)
        self.register_buffer("history", None)

    def forward(self, rows):
        self.calls = self.calls + 1
        self.history = torch.arange(self.calls.item(), device=DEVICE)
        return self.last(self.norm(self.first(X)).tanh())[rows, 0]


class Log:
    def __init__(self):
        self.begun, self.losses, self.total = [], [], 0

    def state_dict(self):
        return vars(self)

    def load_state_dict(self, state):
        vars(self).update(state)


def training(seed, accumulate, strike):
    torch.manual_seed(seed)
    model, log = Model().to(DEVICE), Log()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.9)

    def step(model, world, number):
        log.begun.append(number)
        was_training = model.training
        model.eval()
        strike(world, number, "validation")
        if dist.is_initialized():
            dist.barrier()
        # From this step on, the batch statistics are frozen.
        model.train(was_training and number < 8)
        rows = torch.from_numpy(BATCHES.share(number, world))
        loss = (model(rows) - X[rows, 0]).square().sum() / len(BATCHES.batch(number))
        strike(world, number, "forward")
        (loss * world.size).backward()
        if is_due := (number + 1) % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
        strike(world, number, "update")
        if dist.is_initialized():
            dist.all_reduce(loss := loss.detach())
        log.losses.append(loss.item())
        log.total = log.total + loss.detach()[None]
        if is_due:
            scheduler.step()

    def state():
        parts = [model.state_dict(), model.calls, optimizer.state_dict()["state"]]
        return [*parts, optimizer.param_groups[0]["lr"], scheduler.last_epoch, vars(log)]

    return step, model, optimizer, [scheduler, log], state


def main(folder, faults=(), copies=True, accumulate=1, size_at=None, saves=False, **options):
    def strike(world, number, when):
        task = int(world.tasks[world.rank].rpartition(":")[2])
        for index, (*place, statement) in enumerate(faults):
            if place == [task, number, when]:
                with contextlib.suppress(FileExistsError):
                    Path(folder, f"fault-{index}").touch(exist_ok=False)
                    exec(statement)
        if size_at and [number, when] == [size_at[0], "update"] and world.size < size_at[1]:
            any(iter(world.should_regroup, None))

    step, model, _, _, expected = training(0, accumulate, lambda *_: None)
    for number in range(STEPS):
        step(model, SimpleNamespace(rank=0, size=1), number)

    if not copies:
        _elastic._COPY_BUDGET, _elastic._MIN_SNAPSHOT_SECONDS = 0, 0
        _elastic._seconds = lambda function: (function(), 1e-4)[1]
    is_first = (os.environ["RANK"], os.environ["RINGLEADER_RESTART_COUNT"]) == ("0", "0")
    step, model, optimizer, extras, state = training(0 if is_first else 9, accumulate, strike)
    checkpoint = rl.Checkpoint(Path(folder, "run")) if saves else None
    ringleader.torch.run_elastic(
        step, model, optimizer, steps=STEPS, extras=extras, checkpoint=checkpoint, **options
    )
    torch.testing.assert_close(state(), expected())
    assert not dist.is_initialized()
    model([0]).sum().backward()  # The wrapper's hooks are gone.
    print("same")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
