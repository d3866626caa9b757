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
    compare(options.rounds, "cpu", TARGETS)


def compare(rounds: int, device: str, targets: dict[str, float]) -> None:
    """Do so with both ranks' models on one device, for each way to train that has a target."""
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
    for _ in range(rounds):
        for backend, results in runs.items():
            command = [*launcher, backend, device, *targets]
            output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
            results.append(json.loads(output[output.index("{") :]))
    times = {
        way: [statistics.median(result[way][0] for result in results) for results in runs.values()]
        for way in targets
    }
    weights = f"{LAYERS * WIDTH**2 * 4 >> 20} MiB of weights on {device}"
    tables.show(
        f"A step on 2 ranks with {weights}: microseconds",
        ["", "ours", "Gloo", "times faster"],
        [
            [way, *map(tables.microseconds, (ours, gloo)), tables.figures(gloo / ours)]
            for way, (ours, gloo) in times.items()
        ],
    )
    print()
    for way, (ours, gloo) in times.items():
        speedup, target = gloo / ours, targets[way]
        tables.verdict(f"a step of {way}, {target}x Gloo", f"{speedup:.2f}x", speedup >= target)
        same = len({result[way][1] for results in runs.values() for result in results}) == 1
        tables.verdict(
            "the same weights as on Gloo", "bit for bit" if same else "they differ", same
        )


def _train(way: str, device: str) -> list[float]:
    """Return the median time of a step, and a checksum of the last weights."""
    import torch
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).to(device)
    if way == "DDP":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        for module in [*model, model]:
            fully_shard(module)
    torch.manual_seed(1 + torch.distributed.get_rank())
    optimiser, times = torch.optim.SGD(model.parameters(), 0.01), []
    x = torch.randn(BATCH, WIDTH).to(device)
    for _ in range(STEPS):
        began = time.perf_counter()
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()
        torch.get_device_module(x.device).synchronize()
        times.append(time.perf_counter() - began)
    weights = [each if way == "DDP" else each.full_tensor() for each in model.parameters()]
    checksum = zlib.crc32(torch.nn.utils.parameters_to_vector(weights).detach().cpu().numpy())
    return [statistics.median(times[5:]), checksum]


def _rank(backend: str, device: str, *ways: str) -> None:
    import torch.distributed as dist

    import ringleader.torch  # noqa: F401

    dist.init_process_group(backend)
    results = {way: _train(way, device) for way in ways}
    if dist.get_rank() == 0:
        print(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    _rank(*sys.argv[1:])
