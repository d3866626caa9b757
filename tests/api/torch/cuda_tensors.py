"""Two ranks make torch.distributed's calls on CUDA tensors, each on its own GPU if it has one."""

import contextlib
import os
import sys
import threading

import cupy
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import ringleader.torch  # noqa: F401
from ringleader.core import cuda
from ringleader.core.arrays import cuda_arrays
from ringleader.torch import _callbacks
from tests.api.torch.every_call import every_call, numbers, plain
from tests.harness.gpus import held

RANK = int(os.environ["RANK"])
GPU = torch.device("cuda", RANK % torch.cuda.device_count())
# The fake has no Gloo for CUDA tensors.
GLOOS_DEVICE = GPU if torch.version.cuda else "cpu"


def calls_give_what_gloo_gives_on_the_cpu(gloo):
    expected = plain(list(every_call(gloo)))
    for device in (GPU, GPU if RANK else "cpu"):
        with torch.device(device):
            results = plain(list(every_call(dist.group.WORLD)))
        for number, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            assert ours == theirs, (device, number)


def unusual_tensors_are_as_on_the_cpu():
    dist.barrier(device_ids=[GPU.index])
    with GPU:
        dist.all_reduce((whole := torch.ones(3, 4))[:, 1])
        assert whole.sum(0).tolist() == [3, 6, 3, 3]
        dist.all_gather([*(columns := torch.zeros(3, 2)).T], whole[:, 1])
        assert columns.eq(2).all()
        dist.all_reduce(parameter := torch.nn.Parameter(torch.ones(2)))
        assert functional.all_reduce(parameter.detach(), "sum", dist.group.WORLD).tolist() == [4, 4]
        dist.broadcast(small := numbers(RANK, 3).to(torch.float8_e5m2), 1)
        assert small.float().tolist() == [2, 3, 1]
        dist.all_reduce(flags := torch.tensor([True, RANK == 1]), dist.ReduceOp.MIN)
        assert flags.tolist() == [True, False]


def a_tensor_need_not_be_on_the_current_gpu():
    x = torch.ones(2, device=GPU)
    with torch.cuda.device((GPU.index + 1) % torch.cuda.device_count()):
        dist.all_reduce(x)
    assert x.tolist() == [2, 2]


def callbacks_run_with_their_tensors_gpu_current():
    """Going back to a new thread's GPU 0, as torch's events do, would start a context there."""
    for rank in range(2):
        if rank != RANK:  # The other rank's future must not be done yet.
            dist.recv(torch.zeros(1), rank)
        future = dist.all_reduce(torch.ones(1, device=GPU), async_op=True).get_future()
        seen = [future.then(lambda _: torch.cuda.current_device())]
        # It now takes callbacks as it does from C++, on the thread that completes it.
        del _callbacks.ordered[future]
        seen.append(future.then(lambda _: torch.cuda.current_device()))
        if rank == RANK:
            dist.send(torch.zeros(1), 1 - rank)
        assert [each.wait() for each in seen] == [GPU.index] * 2


def a_rank_without_cupy_is_told_of_the_extra():
    x = torch.ones(2, device=GPU)
    with pytest.MonkeyPatch.context() as patch:
        if RANK:
            patch.setitem(sys.modules, "cupy", None)
            patch.setattr(cuda, "cupy", cuda.cupy.__wrapped__)
        with pytest.raises(dist.DistBackendError, match="the `cuda` extra"):
            dist.all_reduce(x)


def one_ranks_mistake_is_every_ranks_error():
    with GPU:
        x, y = torch.ones(2), torch.zeros(2)
        for wrong in (
            lambda: dist.all_reduce(torch.ones(2 + RANK)),
            lambda: dist.all_reduce(y.double() if RANK else y),
            lambda: dist.all_reduce(y, dist.ReduceOp.BAND),
            lambda: dist.all_reduce(y.to(torch.float8_e5m2)),
            lambda: dist.all_reduce(torch._neg_view(y) if RANK else y),
            lambda: dist.all_gather([y] * (2 + RANK), x),
            lambda: dist.all_gather_single(torch.zeros(1).expand(4) if RANK else torch.zeros(4), x),
            lambda: dist.all_to_all_single(y, x, [1, 1 + RANK], [1, 1]),
        ):
            with pytest.raises(dist.DistBackendError):
                wrong()
            dist.all_reduce(count := torch.ones(1))
            assert count == 2 and not y.any()


def fill_late(tensor, value, release):
    """Put a write on torch's current stream, behind what stands for a long kernel."""
    gpu, stream = cuda_arrays.current_stream(tensor)
    with cupy.cuda.Device(gpu), stream:
        array = cuda_arrays.view(tensor)
        stream.launch_host_func(release.wait, 30)
        array.fill(value)


@contextlib.contextmanager
def soon():
    """An event that comes late enough for a call that ignores a stream to get ahead of it."""
    timer = threading.Timer(0.2, (event := threading.Event()).set)
    timer.start()
    yield event
    timer.join()


def calls_and_callbacks_follow_their_streams():
    x, y = torch.zeros(5, device=GPU), torch.zeros(5, device=GPU)
    # Compile the kernel now. Filling with 0 would need none.
    cuda_arrays.view(torch.empty_like(x)).fill(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        with soon() as release:
            fill_late(x, 1, release)
            dist.all_reduce(x)
            assert x.tolist() == [2] * 5

        # This call waits for a callback, and so starts on another thread.
        with soon() as release:
            if RANK:  # Rank 0's future must not be done yet, or its callback would run at once.
                dist.recv(torch.zeros(1), 0)
            future = dist.all_reduce(x, async_op=True).get_future()
            future.then(lambda _: None)
            fill_late(y, 3, release)
            work = dist.all_reduce(y, async_op=True)
            if not RANK:
                dist.send(torch.zeros(1), 1)
            assert work.wait() and y.tolist() == [6] * 5

    with soon() as release:
        first = future.then(lambda done: fill_late(*done.value(), 7, release) or done.value())
        second = first.then(lambda done: done.value()[0] + 1)
        assert second.wait().tolist() == [8] * 5

    with soon() as release:
        last = future.then(lambda done: fill_late(*done.value(), 9, release) or done.value())
        with torch.cuda.stream(torch.cuda.Stream()):
            assert last.wait()[0].tolist() == [9] * 5


def a_groups_own_calls_follow_torchs_stream(world):
    with torch.cuda.stream(side := torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as own:
        x = torch.ones(3, device=GPU).add_(1)
        _, stream = cuda_arrays.current_stream(x)
        assert stream.ptr == side.cuda_stream != own.ptr
        # A new result waits for CuPy's stream too, where its memory may still be in use.
        for busy in (stream, own):
            with held(busy), pytest.raises(TimeoutError):
                (future := world.all_reduce(x, async_op=True)).result(0.05)
            assert type(future.result()) is cupy.ndarray
        with held(own):
            world.all_reduce(x, out=x, timeout=10)
        world.all_reduce(future.result() * 2, out=x)
        assert x.tolist() == [16] * 3
        with pytest.raises(TypeError, match="detach"):
            world.all_reduce(torch.ones(1, device=GPU, requires_grad=True))


def weights_after_training(device, wrap):
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Tanh(), torch.nn.Linear(8, 1)
    model = wrap(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
    torch.manual_seed(1 + RANK)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(6, 4).to(device)).square().mean().backward()
        optimizer.step()
    weights = [getattr(each, "full_tensor", each.detach)() for each in model.parameters()]
    return torch.cat([each.cpu().ravel() for each in weights])


def ddp(group, hook=None, **options):
    def wrap(model):
        model = DistributedDataParallel(model, process_group=group, **options)
        if hook:
            model.register_comm_hook(group, hook)
        return model

    return wrap


def training_gives_gloos_weights(gloo):
    for options in (
        {"hook": default_hooks.fp16_compress_hook, "bucket_cap_mb": 1e-4},
        {"find_unused_parameters": True, "gradient_as_bucket_view": True},
        {},
    ):
        expected = weights_after_training(GLOOS_DEVICE, ddp(gloo, **options))
        assert torch.equal(weights_after_training(GPU, ddp(None, **options)), expected), options
    mesh = init_device_mesh("cuda", (2,))
    sharded = weights_after_training(GPU, lambda model: fully_shard(model, mesh=mesh))
    torch.testing.assert_close(sharded, expected)


if __name__ == "__main__":
    torch.cuda.set_device(GPU)
    dist.init_process_group("ringleader", device_id=GPU)
    assert dist.distributed_c10d._get_object_coll_device() == "cpu"
    gloo = dist.new_group(backend="gloo")
    calls_give_what_gloo_gives_on_the_cpu(gloo)
    unusual_tensors_are_as_on_the_cpu()
    a_tensor_need_not_be_on_the_current_gpu()
    callbacks_run_with_their_tensors_gpu_current()
    a_rank_without_cupy_is_told_of_the_extra()
    one_ranks_mistake_is_every_ranks_error()
    calls_and_callbacks_follow_their_streams()
    a_groups_own_calls_follow_torchs_stream(dist.group.WORLD.group)
    training_gives_gloos_weights(gloo)
    dist.destroy_process_group()
    print("the same as Gloo")
