"""An ordinary DDP step, with Adam, a scheduler, BatchNorm and an all-reduce after the update."""

import functools
import time

import torch
import torch.distributed as dist

import ringleader as rl
import ringleader.torch
from tests.chaos import training
from tests.chaos.rank import report
from tests.chaos.training import BATCHES, SAMPLES

_DATA = torch.randn(SAMPLES, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
X, Y = _DATA[:, :4], _DATA[:, 0] * _DATA[:, 1] + _DATA[:, 4]


def build():
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 8, bias=False), torch.nn.BatchNorm1d(8), torch.nn.Tanh()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(8, 1)).double()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 7, 0.99)


def update(model, optimizer, number, rows, size):
    """BatchNorm sees the whole batch, so that the result does not depend on the shares."""
    batch = torch.from_numpy(BATCHES.batch(number))
    errors = (model(X[batch])[:, 0] - Y[batch])[torch.isin(batch, torch.from_numpy(rows))]
    optimizer.zero_grad()
    (errors.square().sum() * size / len(batch)).backward()
    optimizer.step()


def summary(model, optimizer, scheduler):
    tensors = dict(model.state_dict())
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"Adam's {name} {index}": value for name, value in state.items()}
    settings = {"lr": optimizer.param_groups[0]["lr"], "last_epoch": scheduler.last_epoch}
    return {name: tensor.tolist() for name, tensor in tensors.items()} | settings


def undisturbed(steps):
    model, optimizer, scheduler = build()
    for number in range(steps):
        update(model, optimizer, number, BATCHES.batch(number), 1)
        scheduler.step()
    return summary(model, optimizer, scheduler)


def step(optimizer, scheduler, model, world, number):
    began = time.monotonic()
    training.pause(world)
    update(model, optimizer, number, BATCHES.share(number, world), world.size)
    training.pause(world)
    dist.all_reduce(stopping := torch.tensor(int(training.should_stop())))
    scheduler.step()
    report("step", world, began=began, step=number + 1)
    return rl.Stop() if stopping else None


def train(**options):
    model, optimizer, scheduler = build()
    own_step = functools.partial(step, optimizer, scheduler)
    ringleader.torch.run_elastic(own_step, model, optimizer, extras=[scheduler], **options)
    return summary(model, optimizer, scheduler)


if __name__ == "__main__":
    training.run(train)
