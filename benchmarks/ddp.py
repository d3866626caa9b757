"""A DistributedDataParallel step that is mostly communication, against Gloo."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import zlib

from benchmarks import tables

WIDTH, LAYERS, BATCH, STEPS = 1024, 8, 4, 30


def run(options: argparse.Namespace) -> None:
    """Print each backend's time for a step."""
    launcher = [sys.executable, "-m", "ringleader", "run", "-n", "2", __file__]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.getcwd()}
    runs: dict[str, list[list[float]]] = {"ringleader": [], "gloo": []}
    for _ in range(options.rounds):
        for backend, results in runs.items():
            output = subprocess.check_output([*launcher, backend], env=environment, text=True)
            results.append(json.loads(output[output.index("[[") :])[0])
    ours, gloo = (statistics.median(seconds for seconds, _ in results) for results in runs.values())
    tables.show(
        f"A DDP step on 2 ranks with {LAYERS * WIDTH**2 * 4 >> 20} MiB of weights: microseconds",
        ["ours", "Gloo", "times faster"],
        [[*map(tables.microseconds, (ours, gloo)), tables.figures(gloo / ours)]],
    )
    print()
    tables.verdict("a DDP step, 1.3x Gloo", f"{gloo / ours:.2f}x", gloo >= 1.3 * ours)
    same = len({checksum for results in runs.values() for _, checksum in results}) == 1
    tables.verdict("the same weights as on Gloo", "bit for bit" if same else "they differ", same)


def _rank(backend: str) -> None:

    import torch
    import torch.distributed as dist

    import ringleader.torch  # noqa: F401

    dist.init_process_group(backend)
    torch.manual_seed(dist.get_rank())
    layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimiser, x, times = torch.optim.SGD(model.parameters(), 0.01), torch.randn(BATCH, WIDTH), []
    for _ in range(STEPS):
        began = time.perf_counter()
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()
        times.append(time.perf_counter() - began)
    checksum = zlib.crc32(torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy())
    if dist.get_rank() == 0:
        print(json.dumps([[statistics.median(times[5:]), checksum]]))
    dist.destroy_process_group()


if __name__ == "__main__":
    _rank(sys.argv[1])
