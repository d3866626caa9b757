"""Under torchrun, rank 1 dies before the rendezvous, then after it, and then not at all."""

import os

import torch
import torch.distributed as dist

import ringleader.torch  # noqa: F401

attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])
if (attempt, rank) == (0, 1):
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    while not any("ringleader" in key for key in store.list_keys()):
        pass
    os._exit(1)
dist.init_process_group("ringleader")
if (attempt, rank) == (1, 1):
    os._exit(1)
dist.all_reduce(x := torch.ones(1))
print(f"try {attempt} gives {x.item():g}")
