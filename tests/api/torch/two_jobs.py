"""Two ranks under torchrun, whose TF_CONFIG would make each a group of its own."""

import json
import os
import sys

import torch
import torch.distributed as dist

import ringleader.torch  # noqa: F401

rank, jobs = int(os.environ["RANK"]), ["worker", "ps"]
cluster = {job: [f"127.0.0.1:{port}"] for job, port in zip(jobs, sys.argv[1:], strict=True)}
os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": jobs[rank], "index": 0}})
dist.init_process_group("ringleader")
dist.all_gather_single(ranks := torch.tensor([-1, -1]), torch.tensor([rank]))
print(ranks.tolist())
