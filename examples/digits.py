"""Trains a small network on scikit-learn's digits, with each batch split among workers.

    python examples/digits.py --workers 3

Each worker holds a shard of the data and a copy of the weights, and they all-reduce gradients.
The same steps then run as a traced function, and in this process alone, to the same weights.
"""

import argparse
from collections.abc import Callable

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ringleader as rl
import ringleader.array as xp

LAYERS = {"hidden": (64, 32), "output": (32, 10)}
RATE, MOMENTUM = 0.3, 0.9


def new_weights() -> dict[str, rl.Variable]:
    """Every device draws from the same seeds, so the copies start equal."""
    weights = {}
    for seed, (name, shape) in enumerate(LAYERS.items()):
        weights[name] = rl.Variable(xp.random.normal(shape, seed=seed) / shape[0] ** 0.5)
        weights[f"{name} bias"] = rl.Variable(xp.zeros(shape[1]))
    return weights


def scores(weights: dict[str, rl.Tensor], images: rl.Tensor) -> rl.Tensor:
    """Return how much each image looks like each digit."""
    hidden = xp.tanh(images @ weights["hidden"] + weights["hidden bias"])
    return hidden @ weights["output"] + weights["output bias"]


def total_loss(weights: dict[str, rl.Tensor], images: rl.Tensor, labels: rl.Tensor) -> rl.Tensor:
    """Return the cross-entropy, summed over the images."""
    z = scores(weights, images)
    z = z - rl.stop_gradient(xp.max(z, axis=1, keepdims=True))
    return xp.sum(xp.log(xp.sum(xp.exp(z), axis=1))) - xp.sum(
        xp.take_along_axis(z, labels[:, None])
    )


def train(
    images: rl.Tensor,
    labels: rl.Tensor,
    count: int,
    steps: int,
    all_reduce: Callable[[rl.Tensor], rl.Tensor],
    traced: bool = False,
) -> dict[str, rl.Variable]:
    """Descend with momentum. `count` is the number of images in all the shards together."""
    weights = new_weights()
    velocities = {name: rl.Variable(xp.zeros_like(weight)) for name, weight in weights.items()}

    def step(images: rl.Tensor, labels: rl.Tensor) -> None:
        with rl.GradientTape() as tape:
            loss = total_loss(weights, images, labels) / count
        for name, gradient in tape.gradient(loss, weights).items():
            velocities[name].assign(MOMENTUM * velocities[name] + all_reduce(gradient))
            weights[name].assign_sub(RATE * velocities[name])

    take_step = rl.function(step) if traced else step
    for _ in range(steps):
        take_step(images, labels)
    return weights


def main() -> None:
    """Train in each way, and compare."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    pixels, digits = load_digits(return_X_y=True)
    images, held_images, labels, held_labels = train_test_split(pixels / 16, digits, random_state=0)

    with rl.LocalCluster(options.workers) as cluster, rl.connect(cluster) as ctx:
        parallel = rl.ParallelDevice(ctx.tasks)
        shards = [parallel.pack(np.array_split(x, options.workers)) for x in (images, labels)]
        with parallel:
            copies = train(*shards, len(labels), options.steps, parallel.all_reduce)
            traced = train(*shards, len(labels), options.steps, parallel.all_reduce, traced=True)
        weights = {name: parallel.unpack(copy)[0] for name, copy in copies.items()}
        right = xp.argmax(scores(weights, held_images), axis=1) == held_labels
        print(f"held-out accuracy: {xp.mean(right):.1%}")

        alone = train(*map(xp.asarray, (images, labels)), len(labels), options.steps, lambda g: g)
        others = {"one process's": alone}
        others["the traced step's"] = {name: parallel.unpack(v)[0] for name, v in traced.items()}
        for whose, other in others.items():
            gap = max(float(xp.max(abs(weights[name] - other[name]))) for name in weights)
            print(f"the weights differ from {whose} by {gap:.1e}")


if __name__ == "__main__":
    main()
