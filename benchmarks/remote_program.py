"""Times remote ops with ringleader or TensorFlow, and prints the seconds as JSON.

It imports nothing from this folder, so that it runs in TensorFlow's environment too. Each library
is in its fastest mode for each measurement.
"""

import contextlib
import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

CHAIN = 5000

# Gives a function that puts an array on the worker, and a scope for each executor mode.
Library = tuple[Callable[[np.ndarray], Any], list[Callable[[], Any]]]


@contextlib.contextmanager
def ringleader() -> Iterator[Library]:
    """One worker process, and a client whose ops go there."""
    import ringleader as rl
    import ringleader.array as xp

    with rl.LocalCluster(1) as cluster, rl.connect(cluster) as ctx, ctx.device(ctx.tasks[0]):
        yield xp.asarray, [contextlib.nullcontext]


@contextlib.contextmanager
def tensorflow() -> Iterator[Library]:
    """The same. Its servers listen on every interface, so run it on a trusted machine."""
    import tensorflow as tf

    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = {"worker": [f"127.0.0.1:{probe.getsockname()[1]}"]}
    serve = f"import tensorflow as tf; tf.distribute.Server({cluster}).join()"
    with subprocess.Popen([sys.executable, "-c", serve]) as worker:
        try:
            tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(cluster))
            with tf.device("/job:worker/task:0/device:CPU:0"):
                yield tf.identity, [contextlib.nullcontext, tf.experimental.async_scope]
        finally:
            worker.kill()


def median_seconds(call: Callable[[], Any], expected: np.ndarray, repeats: int) -> float:
    """Time a call, checking each result outside the timing."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - began)
        assert np.array_equal(result, expected)
    return statistics.median(times[1:])


def measure(put: Callable[[np.ndarray], Any]) -> list[float]:
    """Return the seconds for an op in a chain, an op with its result, and a large round trip."""
    small, large = np.ones((2, 2), np.float32), np.arange(16 << 20, dtype=np.float32)
    one = put(small)

    def chain() -> np.ndarray:
        total = one
        for _ in range(CHAIN):
            total = total + one
        return total.numpy()

    return [
        median_seconds(chain, small + CHAIN, 5) / CHAIN,
        median_seconds(lambda: (one + one).numpy(), small * 2, 1000),
        median_seconds(lambda: put(large).numpy(), large, 9),
    ]


if __name__ == "__main__":
    with {"ringleader": ringleader, "tf": tensorflow}[sys.argv[1]]() as (put, modes):
        results = []
        for mode in modes:
            with mode():
                results.append(measure(put))
    print(json.dumps(np.min(results, axis=0).tolist()))
