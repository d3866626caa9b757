"""Trains with Lightning and with accelerate, as the manual says, on ours and on Gloo."""

import os
import sys
from unittest import mock

import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning import LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy

import ringleader.torch  # noqa: F401


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 1)
        self.batches = torch.utils.data.DataLoader(torch.randn(16, 4), 2)

    def forward(self, x):
        return self.layer(x).square().mean()

    def training_step(self, x):
        assert dist.get_backend() == self.backend
        self.log("loss", loss := self(x), sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def with_lightning(backend):
    model = Model()
    model.backend = backend
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    strategy = DDPStrategy(process_group_backend=backend)
    trainer = Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=2, **quiet)
    trainer.fit(model, model.batches)
    return model.layer.weight.tolist(), trainer.callback_metrics["loss"].item()


def with_accelerate(backend):
    place = {"rank": int(os.environ["RANK"]), "world_size": 2}
    dist.init_process_group(backend, f"file://{sys.argv[1]}/{backend}", **place)
    accelerator, model = Accelerator(cpu=True), Model()
    assert dist.get_backend() == backend and accelerator.num_processes == 2
    model, optimizer, batches = accelerator.prepare(
        model, model.configure_optimizers(), model.batches
    )
    for x in batches:
        optimizer.zero_grad()
        accelerator.backward(loss := model(x))
        optimizer.step()
    return model.module.layer.weight.tolist(), accelerator.gather(loss.detach()).tolist()


for train in (with_lightning, with_accelerate):
    results = []
    for backend in ("ringleader", "gloo"):
        # Lightning removes the launcher's variables, and each run needs a store of its own.
        with mock.patch.dict(os.environ, MASTER_PORT=sys.argv[2 + len(results)]):
            results.append(train(backend))
        dist.destroy_process_group()
    assert results[0] == results[1], results
print("the same as Gloo")
