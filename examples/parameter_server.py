"""Fits a linear model whose weights live on a `ps` task, from a thread for each worker.

    python examples/parameter_server.py

The workers never wait for each other. Each reads the weights as they are, and its update is atomic.
"""

import concurrent.futures

import ringleader as rl
import ringleader.array as xp

FEATURES, BATCH, STEPS, RATE = 20, 64, 150, 0.05


def main() -> None:
    """Train, and say how close the weights came."""
    with rl.LocalCluster({"ps": 1, "worker": 2}) as cluster, rl.connect(cluster) as ctx:
        with ctx.device("/job:ps"):
            weights, updates = rl.Variable(xp.zeros(FEATURES)), rl.Variable(0)

        def work(index: int, task: str) -> None:
            with ctx.device(task):
                truth = xp.linspace(-1, 1, FEATURES)
                for step in range(STEPS):
                    x = xp.random.normal((BATCH, FEATURES), seed=(index, step))
                    with rl.GradientTape() as tape:
                        loss = xp.mean(xp.square(x @ weights - x @ truth))
                    weights.assign_sub(RATE * tape.gradient(loss, weights))
                    updates.assign_add(1)

        workers = ctx.job_tasks("worker")
        with concurrent.futures.ThreadPoolExecutor(len(workers)) as threads:
            list(threads.map(work, range(len(workers)), workers))
        ctx.wait()
        error = xp.max(abs(weights - xp.linspace(-1, 1, FEATURES)))
        print(f"after {int(updates)} updates on {weights.device}, off by {error:.1e}")


if __name__ == "__main__":
    main()
