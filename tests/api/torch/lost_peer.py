"""One rank of two, with no launcher. Rank 1 dies in the middle of its third backward pass."""

import os
import signal
import sys

import torch
import torch.distributed as dist

import ringleader.torch  # noqa: F401

rank = int(sys.argv[1])
dist.init_process_group("ringleader", f"file://{sys.argv[2]}", rank=rank, world_size=2)
try:
    dist.all_reduce(torch.ones(2 + rank))
except dist.DistBackendError as error:
    print(str(error).partition(":")[0])
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
for step in range(3):
    loss = model(torch.ones(4)).sum()
    if (rank, step) == (1, 2):
        loss.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    try:
        loss.backward()
    except RuntimeError as error:
        print(f"step {step}: {error}")
for call in (dist.barrier, lambda: dist.all_reduce(torch.ones(1), async_op=True).wait()):
    try:
        call()
    except dist.DistBackendError as error:
        print(f"later: {error}")
