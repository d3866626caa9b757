"""Two ranks use what stands between a call and its backend, on ours and on Gloo."""

import datetime
import gc
import sys
import threading
import warnings
import weakref

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.distributed_c10d import _set_pg_timeout
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel


def observers_see_calls(group):
    with CommDebugMode() as mode:
        dist.all_reduce(x := torch.ones(2), group=group)
        dist.all_gather([torch.zeros(2), torch.zeros(2)], x, group)
    yield x, {str(op): count for op, count in mode.get_comm_counts().items()}
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(x, group=group)
        dist.broadcast(x, 0, group, async_op=True).wait()
    backend = group.name()
    yield sorted((e.name, e.input_shapes[0]) for e in profile.events() if "c10d" in e.name)
    yield sorted(e.name.removeprefix(backend) for e in profile.events() if backend in e.name)

    def total(x):
        dist.all_reduce(y := x + 1, group=group)
        return y

    graph = make_fx(total)(torch.ones(2))
    yield [str(node.target) for node in graph.graph.nodes if node.op == "call_function"]
    y = graph(torch.full((2,), 5.0))
    dist.barrier(group)  # The graph does not wait.
    yield y


def unusual_tensors(group):
    dist.all_reduce(meta := torch.ones(2, device="meta"), group=group)
    dist.broadcast(meta, 0, group)
    dist.all_reduce(parameter := torch.nn.Parameter(torch.ones(2)), group=group)
    dist.all_reduce(pending := functional.all_reduce(torch.ones(2), "sum", group), group=group)
    yield parameter.detach(), pending + 0
    receiving = dist.irecv(y := torch.zeros(2, dtype=torch.float8_e5m2), 1 - dist.get_rank(), group)
    dist.send(torch.tensor([1, dist.get_rank()]).to(y.dtype), 1 - dist.get_rank(), group)
    yield receiving.wait(), y
    with pytest.raises(RuntimeError):
        dist.all_reduce(y, group=dist.new_group(backend=group.name()))
    with torch.inference_mode():
        dist.all_reduce(x := torch.ones(2), group=group)
    yield x
    with functional.allow_inflight_collective_as_graph_input_ctx():
        dist.all_reduce(x := torch.ones(300_000), group=group, async_op=True)
        yield functional.wait_tensor(x).sum()


def compiled(group):
    def step(x):
        dist.broadcast(y := x * (dist.get_rank() + 2), 1, group)
        dist.all_reduce(y, group=group, async_op=True).wait()
        return y + 1

    def total(x):
        dist.all_reduce(y := x + 1, group=group)
        return y * 2

    torch.compiler.reset()
    yield torch.compile(step, backend="aot_eager")(torch.ones(2))
    yield torch.compile(total, backend="aot_eager", fullgraph=True)(torch.ones(2))
    torch.manual_seed(dist.get_rank())
    model = DistributedDataParallel(torch.nn.Linear(4, 2), process_group=group)
    forward = torch.compile(model, backend="aot_eager")
    for _ in range(3):
        forward(torch.randn(3, 4)).sum().backward()
    yield model.module.weight.grad


def uneven_inputs(group):
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(4, 2), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with model.join(divide_by_initial_world_size=False):
        for _ in range(2 + 2 * dist.get_rank()):
            model(torch.ones(4)).square().sum().backward()
            optimizer.step()
    yield model.module.weight.detach()


def lists_are_read_at_the_call(group):
    inputs, outputs, works = [None, None], [torch.zeros(1), torch.zeros(1)], []
    for value, output in enumerate(outputs, 1):
        inputs[:] = torch.full((1,), float(value)), torch.full((1,), float(value))
        works.append(dist.reduce_scatter(output, inputs, group=group, async_op=True))
    yield [work.wait() for work in works], outputs


def the_group_itself(group):
    backend = group._get_backend(torch.device("cpu"))
    yield backend.rank(), backend.size(), backend.supports_coalescing, group._has_hooks()
    group.get_group_store().set(f"from {dist.get_rank()}", "hello")
    yield group.get_group_store().get(f"from {1 - dist.get_rank()}")
    work = dist.all_reduce(torch.ones(2), group=group, async_op=True)
    yield work.wait(), work.is_completed(), work.result()
    before = group._get_sequence_number_for_group()
    work = dist.all_gather_single(torch.zeros(4), torch.ones(2), group, async_op=True)
    yield work.get_future().wait(), group._get_sequence_number_for_group() - before


def behind_a_callback(x):
    """Rank 0's broadcast starts in the backlog, since rank 1 is late for the barrier."""
    if dist.get_rank():
        dist.recv(torch.zeros(1), 0)
    dist.barrier(async_op=True).get_future().then(lambda _: 0)
    future = dist.broadcast(x, 0, async_op=True).get_future()
    if not dist.get_rank():
        dist.send(torch.zeros(1), 1)
    future.wait()


def tensors_are_let_go():
    for call in (
        behind_a_callback,
        lambda x: dist.all_reduce(x),
        lambda x: dist.all_reduce(x, async_op=True).wait(),
        lambda x: dist.broadcast(x, 0),
        lambda x: dist.broadcast(x, 0, async_op=True).get_future().then(lambda _: 0).wait(),
        lambda x: functional.all_reduce_inplace(x, "sum", dist.group.WORLD),
    ):
        call(x := torch.ones(2))
        weakref.finalize(x.untyped_storage(), (freed := threading.Event()).set)
        del x
        dist.barrier()
        dist.barrier(async_op=True).get_future().then(lambda _: 0).wait()
        assert freed.wait(30), call  # A callback's thread may not have returned yet.


def timeouts():
    _set_pg_timeout(datetime.timedelta(seconds=0.2), brief := dist.new_group())
    assert brief._get_backend(torch.device("cpu")).options._timeout.total_seconds() == 0.2
    (quiet := dist.new_group()).set_timeout(datetime.timedelta(seconds=0.2))
    (unheard := dist.new_group()).set_timeout(datetime.timedelta(seconds=0.3))
    if dist.get_rank() == 0:
        with pytest.raises(dist.DistBackendError, match="waited 0.2 s for rank 1"):
            dist.all_reduce(torch.ones(1), group=brief)
        work = dist.irecv(torch.ones(1), 1, quiet)
        with pytest.raises(dist.DistBackendError, match="still running after 0.01 s"):
            work.wait(datetime.timedelta(seconds=0.01))
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match="still running after 0.2 s"):
            work.wait()
        dist.isend(torch.ones(4 << 20), 1, unheard)
        with pytest.raises(dist.DistBackendError, match="nobody read.*waited 0.3 s for rank 1"):
            dist.destroy_process_group(unheard)
    dist.barrier()


if __name__ == "__main__":
    with warnings.catch_warnings(action="error"):
        import ringleader.torch  # noqa: F401

        dist.init_process_group("ringleader")
    gloo = dist.new_group(backend="gloo")
    for results in (
        observers_see_calls,
        unusual_tensors,
        compiled,
        uneven_inputs,
        lists_are_read_at_the_call,
        the_group_itself,
    ):
        ours, theirs = (repr([*results(group)]) for group in (dist.group.WORLD, gloo))
        assert ours == theirs, f"{results.__name__}:\n{ours}\n{theirs}"
    dist.all_reduce(x := torch.ones(1), group=dist.new_group(backend="cpu:gloo"))
    dist.all_reduce(x, group=dist.new_group(backend="cpu:ringleader"))
    assert x == 4
    gc.disable()
    tensors_are_let_go()
    with warnings.catch_warnings(action="error"):
        timeouts()
    rank = dist.get_rank()
    dist.destroy_process_group()

    dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
    dist.all_reduce(x := torch.ones(1), group=dist.new_group(backend="ringleader"))
    dist.all_reduce(x)
    assert x == 4
    dist.destroy_process_group()
    print("the same as Gloo")
