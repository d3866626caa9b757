"""Bugs to plant in elastic training, to show that the chaos test would find them."""

import contextlib
from unittest import mock


def _repeat_the_last_step(trainer):
    trainer.revision = trainer.revision._replace(steps=max(trainer.revision.steps - 1, 0))


def _drop_the_remainder(batches, number, world):
    each = len(batch := batches.batch(number)) // world.size
    return batch[world.rank * each :][:each]


# Each with what it replaces. torch is imported only for a bug that names it.
BUGS = {
    "step-applied-twice": (
        "ringleader.elastic.arrays._ArrayTrainer.recover",
        _repeat_the_last_step,
    ),
    "samples-dropped": ("ringleader.Batches.share", _drop_the_remainder),
    "failed-step-not-undone": (
        "ringleader.torch._elastic._ModelTrainer.recover",
        lambda trainer: trainer._unwrap(),
    ),
    "optimizer-not-restored": ("torch.optim.Optimizer.load_state_dict", lambda *_: None),
}


def planted(name):
    return mock.patch(*BUGS[name]) if name else contextlib.nullcontext()
