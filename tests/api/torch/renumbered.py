"""Two ranks under torchrun, whose TF_CONFIG lists them the other way round."""

import json
import os
import sys

import torch
import torch.distributed as dist

import ringleader.torch  # noqa: F401

rank = int(os.environ["RANK"])
cluster = {"worker": [f"127.0.0.1:{port}" for port in sys.argv[1:]]}
os.environ["TF_CONFIG"] = json.dumps(
    {"cluster": cluster, "task": {"type": "worker", "index": 1 - rank}}
)
dist.init_process_group("ringleader")
dist.all_gather_single(ranks := torch.tensor([-1, -1]), torch.tensor([rank]))
print(ranks.tolist())
