"""Steps of DistributedDataParallel and FSDP2 that are mostly communication, against Gloo."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import zlib

from benchmarks import tables
from benchmarks.launchers import ROOT

WIDTH, LAYERS, BATCH, STEPS = 1024, 8, 4, 30
TARGETS = {"DDP": 1.6, "FSDP2": 1.5}


def run(options: argparse.Namespace) -> None:
    """Print each backend's time for a step."""
    launcher = [
        sys.executable,
        "-m",
        "ringleader",
        "run",
        "-n",
        "2",
        sys.executable,
        "-m",
        __name__,
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    runs: dict[str, list[dict[str, list[float]]]] = {"ringleader": [], "gloo": []}
    for _ in range(options.rounds):
        for backend, results in runs.items():
            command = [*launcher, backend]
            output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
            results.append(json.loads(output[output.index("{") :]))
    times = {
        way: [statistics.median(result[way][0] for result in results) for results in runs.values()]
        for way in TARGETS
    }
    tables.show(
        f"A step on 2 ranks with {LAYERS * WIDTH**2 * 4 >> 20} MiB of weights: microseconds",
        ["", "ours", "Gloo", "times faster"],
        [
            [way, *map(tables.microseconds, (ours, gloo)), tables.figures(gloo / ours)]
            for way, (ours, gloo) in times.items()
        ],
    )
    print()
    for way, (ours, gloo) in times.items():
        speedup, target = gloo / ours, TARGETS[way]
        tables.verdict(f"a step of {way}, {target}x Gloo", f"{speedup:.2f}x", speedup >= target)
        same = len({result[way][1] for results in runs.values() for result in results}) == 1
        tables.verdict(
            "the same weights as on Gloo", "bit for bit" if same else "they differ", same
        )


def _train(way: str) -> list[float]:
    """Return the median time of a step, and a checksum of the last weights."""
    import torch
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    if way == "DDP":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        for module in [*model, model]:
            fully_shard(module)
    torch.manual_seed(1 + torch.distributed.get_rank())
    optimiser, x, times = torch.optim.SGD(model.parameters(), 0.01), torch.randn(BATCH, WIDTH), []
    for _ in range(STEPS):
        began = time.perf_counter()
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()
        times.append(time.perf_counter() - began)
    weights = [each if way == "DDP" else each.full_tensor() for each in model.parameters()]
    checksum = zlib.crc32(torch.nn.utils.parameters_to_vector(weights).detach().numpy())
    return [statistics.median(times[5:]), checksum]


def _rank(backend: str) -> None:
    import torch.distributed as dist

    import ringleader.torch  # noqa: F401

    dist.init_process_group(backend)
    results = {way: _train(way) for way in TARGETS}
    if dist.get_rank() == 0:
        print(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    _rank(sys.argv[1])
