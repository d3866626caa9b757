"""Four ranks train in each of torch's ways, on our backend and then on Gloo."""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import ringleader.torch  # noqa: F401


def block(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(6, 10), torch.nn.Tanh(), torch.nn.Linear(10, 6))


def train(model, optimizer):
    torch.manual_seed(dist.get_rank())
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(4, 6)).square().mean().backward()
        optimizer.step()


def fsdp():
    for mesh in (None, init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))):
        model = block(0)
        for part in (model[0], model):
            fully_shard(part, mesh=mesh)
        train(model, torch.optim.Adam(model.parameters(), 0.01))
        folder = f"{sys.argv[1]}/{dist.get_backend()} {mesh is None}"
        checkpoint.save(model.state_dict(), checkpoint_id=folder)
        checkpoint.load(model.state_dict(), checkpoint_id=folder)
        yield [each.full_tensor() for each in model.parameters()]


def zero():
    model = torch.nn.parallel.DistributedDataParallel(block(0))
    train(model, optimizer := ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))
    optimizer.consolidate_state_dict()
    yield [*model.parameters()]


def dtensor():
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (4,))
    rows = distribute_tensor(torch.randn(7, 5), mesh, [Shard(0)])
    yield rows.redistribute(mesh, [Shard(1)]).to_local()
    yield (rows.T @ rows).redistribute(mesh, [Shard(0)]).to_local()
    yield rows.sum().redistribute(mesh, [Replicate()]).to_local()


def pipeline_of_tensor_parallel_stages():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("stage", "tensor"))
    place = mesh["stage"].get_local_rank()
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(block(place), mesh["tensor"], plan)
    stage = PipelineStage(model, place, 2, torch.device("cpu"), group=mesh["stage"].get_group())
    schedule, losses = Schedule1F1B(stage, 2, torch.nn.functional.mse_loss), []
    torch.manual_seed(0)
    x, y = torch.randn(2, 4, 6)
    if place == 0:
        schedule.step(x)
    else:
        schedule.step(target=y, losses=losses)
        expected = torch.nn.functional.mse_loss(block(1)(block(0)(x)), y)
        torch.testing.assert_close(sum(losses) / 2, expected)
    yield [each.grad.full_tensor() for each in model.parameters()]


results = {}
for backend in ("ringleader", "gloo"):
    store = dist.FileStore(f"{sys.argv[1]}/{backend} store")
    dist.init_process_group(backend, store=store, rank=int(os.environ["RANK"]), world_size=4)
    ways = fsdp, zero, dtensor, pipeline_of_tensor_parallel_stages
    results[backend] = {way.__name__: [*way()] for way in ways}
    dist.barrier()
    dist.destroy_process_group()
torch.testing.assert_close(*results.values())
print("the same as Gloo")
