"""Makes each of torch.distributed's calls on a backend, and returns what each left behind."""

import tracemalloc
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.complex64)


def numbers(rank, *shape, dtype=torch.float32):
    count = torch.Size(shape).numel()
    return ((torch.arange(count) + rank) % 3 + 1).reshape(shape).to(dtype)


def every_call(group):
    rank, size, ranks = (
        dist.get_rank(group),
        dist.get_world_size(group),
        dist.get_process_group_ranks(group),
    )
    root = ranks[-1]

    def done(call, outputs, *arguments, **options):
        call(*arguments, group=group, **options)
        return outputs

    for dtype in DTYPES:
        yield done(dist.all_reduce, x := numbers(rank, 4, 3, dtype=dtype), x)
        yield done(dist.broadcast, x := numbers(rank, 5, dtype=dtype), x, root)
        parts = [torch.zeros(2, 2, dtype=dtype) for _ in ranks]
        yield done(dist.all_gather, parts, parts, numbers(rank, 2, 2, dtype=dtype))
    for op in (
        ReduceOp.PRODUCT,
        ReduceOp.MIN,
        ReduceOp.MAX,
        ReduceOp.BAND,
        ReduceOp.BOR,
        ReduceOp.BXOR,
    ):
        yield done(dist.all_reduce, x := numbers(rank, 7, dtype=torch.int32), x, op)
        done(dist.reduce, x := numbers(rank, 7, dtype=torch.int32), x, root, op)
        yield x if ranks[rank] == root else None
    for shape in [(), (0,), (300_000,)]:
        yield done(dist.all_reduce, x := numbers(rank, *shape), x)
    yield done(dist.all_gather_single, x := torch.zeros(size), x, torch._neg_view(numbers(rank, 1)))
    yield done(dist.all_reduce, x := numbers(rank, 6) * size, x, ReduceOp.AVG)
    yield done(dist.all_reduce, x := (numbers(rank, 4, 2) - 1).to_sparse(), x).to_dense()
    yield done(dist.all_gather_single, x := torch.zeros(size * 2, 3), x, numbers(rank, 2, 3))
    yield done(dist.reduce_scatter_single, x := torch.zeros(2), x, numbers(rank, size * 2))
    yield done(dist.reduce_scatter, x := torch.zeros(2), x, [numbers(rank + r, 2) for r in ranks])
    yield done(dist.all_to_all_single, x := torch.zeros(size * 2), x, numbers(rank, size * 2))
    yield done(dist.all_to_all_single, x := torch.zeros(size * 4), x, numbers(rank, size * 2, 2))
    sent = list(range(1, size + 1))
    x = torch.zeros((rank + 1) * size, 2)
    yield done(dist.all_to_all_single, x, x, numbers(rank, sum(sent), 2), [rank + 1] * size, sent)
    parts = [torch.zeros(2) for _ in ranks]
    yield done(dist.all_to_all, parts, parts, [numbers(rank + r, 2) for r in ranks])
    parts = [torch.zeros(3) for _ in ranks] if ranks[rank] == root else None
    yield done(dist.gather, parts, numbers(rank, 3), parts, root)
    yield done(dist.scatter, x := torch.zeros(3), x, parts, root)
    with warnings.catch_warnings(action="ignore"):
        yield done(dist.all_reduce_coalesced, xs := [numbers(rank, 2), numbers(rank, 3, 1)], xs)
        parts = [[torch.zeros(2), torch.zeros(3, 1)] for _ in ranks]
        yield done(dist.all_gather_coalesced, parts, parts, [numbers(rank, 2), numbers(rank, 3, 1)])
    yield done(dist.all_gather_object, objects := [None] * size, objects, {"rank": "x" * rank})
    yield done(dist.broadcast_object_list, objects := [rank, "a"], objects, root)

    xs = [numbers(rank, n) for n in (5, 100_000, 1)]
    works = [dist.all_reduce(x, group=group, async_op=True) for x in xs]
    dist.barrier(group)
    yield (
        [work.get_future().wait() for work in works],
        [work.wait() and work.is_completed() for work in works],
    )

    after, before = ranks[(rank + 1) % size], ranks[rank - 1]
    ring = [
        dist.P2POp(dist.isend, numbers(rank, 4), after, group),
        dist.P2POp(dist.irecv, x := torch.zeros(4), before, group),
    ]
    yield [work.wait() for work in dist.batch_isend_irecv(ring)], x
    if rank:
        for tag in (1, 1, 2):
            dist.send(torch.tensor([ranks[rank], tag]), ranks[0], group, tag)
    else:
        heard = [
            (dist.recv(x := torch.zeros(2, dtype=torch.int64), None, group, 1), x.tolist())
            for _ in ranks[1:] * 2
        ]
        yield sorted(heard), [(dist.recv(x, r, group, 2), x.tolist()) for r in ranks[1:]]
    dist.barrier(group)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(10, 4, sparse=True)
        self.norm, self.used, self.unused = (
            torch.nn.BatchNorm1d(4),
            torch.nn.Linear(4, 1),
            torch.nn.Linear(4, 1),
        )

    def forward(self, words):
        return self.used(self.norm(self.words(words)))


def train(group):
    """Return the state after DDP with buffers, unused parameters and forked loaders."""
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(
        Model().double(), process_group=group, find_unused_parameters=True
    )
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    loader = torch.utils.data.DataLoader(
        torch.randint(10, (24,)), 8, num_workers=1, multiprocessing_context="fork"
    )
    for words in loader:
        optimiser.zero_grad()
        model(words).square().mean().backward()
        optimiser.step()
    return model.state_dict()


def what_gloo_is_not_asked():
    def total():
        return dist.all_reduce(torch.ones(100_000), async_op=True).get_future()

    rank = dist.get_rank()
    assert total().then(lambda _: total().wait()).wait()[0][0] == 3
    for wrong in (
        lambda: dist.all_gather([torch.zeros(2)] * 3, torch.zeros(rank + 1)),
        lambda: dist.all_to_all_single(torch.zeros(6), torch.zeros(6), [3, 2, 1], [2, 2, 2]),
    ):
        with pytest.raises(RuntimeError):
            wrong()
    # One rank's mistake is every rank's error, and the next calls pair up.
    x, y, odd = torch.ones(3), torch.zeros(3), rank == 1
    for wrong in (
        lambda: dist.scatter(torch.zeros(3 + odd), [x] * 3 if rank == 0 else None),
        lambda: dist.scatter(y, [x] * 2 if rank == 0 else None),
        lambda: dist.all_to_all([y] * 3, [x] * (3 + odd)),
        lambda: dist.all_to_all_single(y, torch.ones(() if odd else 3)),
        lambda: dist.all_gather([y] * (3 + odd), x),
        lambda: dist.all_gather_single(torch.zeros(1).expand(9) if odd else torch.zeros(9), x),
        lambda: dist.reduce_scatter_single(y.double() if odd else y, torch.ones(9)),
        lambda: dist.all_to_all_single(y, x, [1, 1, 1 + odd], [1, 1, 1]),
        lambda: dist.all_reduce(y.int(), ReduceOp.BOR if odd else ReduceOp.BAND),
        lambda: dist.all_reduce(torch.ones(2 + odd, dtype=torch.int32), ReduceOp.BXOR),
        lambda: dist.all_reduce(y, ReduceOp.BAND),
        lambda: dist.all_reduce(y, dist._make_nccl_premul_sum(2.0) if odd else ReduceOp.SUM),
        lambda: dist.all_reduce(torch._neg_view(y) if odd else y),
        lambda: dist.all_reduce(torch.ones(3 + odd).to_sparse()),
        lambda: dist.all_reduce(x.to_sparse() if odd else y),
        lambda: dist.all_reduce(x.to_sparse(), ReduceOp.MAX),
    ):
        with pytest.raises(dist.DistBackendError):
            wrong()
        dist.all_reduce(count := torch.ones(1))
        assert count == 3 and not y.any()
    # Rank 2 sends only after rank 1 has left.
    leaving = dist.new_group()
    if rank == 0:
        assert dist.recv(torch.zeros(1), group=leaving) == 1
        pending = dist.irecv(torch.zeros(1), group=leaving)
    if rank == 1:
        dist.send(torch.ones(1), 0, leaving)
        dist.destroy_process_group(leaving)
    dist.barrier()
    if rank == 2:
        dist.send(torch.ones(1), 0, leaving)
    assert rank or pending.wait()


def in_their_own_memory(group):
    """Large contiguous tensors, and one that is both a call's input and its output."""
    rank, n = dist.get_rank(), 3 << 20
    x, y = numbers(rank, n), torch.zeros(n)
    after, before = (rank + 1) % 3, (rank - 1) % 3

    def ring():
        receiving = dist.irecv(y, before, group)
        dist.barrier(group)
        dist.send(x, after, group)
        receiving.wait()

    for call in (
        lambda: dist.all_gather_single(y, x[: n // 3], group),
        lambda: dist.all_gather_single(y, y[rank * n // 3 :][: n // 3], group),
        lambda: dist.reduce_scatter_single(y[: n // 3], x, group=group),
        lambda: dist.all_to_all_single(y, x, group=group),
        lambda: dist.all_reduce(y, group=group),
        lambda: dist.broadcast(y, 1, group),
        ring,
    ):
        tracemalloc.start()
        call()
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert allocated < n // 2, (call, allocated)
        yield y.clone()
    dist.reduce_scatter_single(x[: n // 3], x, group=group)
    yield x[: n // 3]


def lists_in_their_own_memory():
    """A copy of a list would raise the peak of resident memory by the list's size."""
    rank, n = dist.get_rank(), 4 << 20
    xs, ys = ([torch.full((n,), float(rank + r)) for r in range(3)] for _ in range(2))
    for call, expected in (
        (lambda: dist.all_gather(ys, xs[1]), [1, 2, 3]),
        (lambda: dist.all_gather(ys, ys[rank]), [1, 2, 3]),
        (lambda: dist.all_to_all(ys, xs), [rank, rank + 1, rank + 2]),
        (lambda: dist.gather(xs[2], None if rank else ys), None if rank else [2, 3, 4]),
        (lambda: dist.scatter(ys[0], None if rank else xs), [rank]),
        (lambda: dist.reduce_scatter(ys[0], xs), [3 + 3 * rank]),
    ):
        Path("/proc/self/clear_refs").write_text("5")
        before = peak_kib()
        call()
        assert peak_kib() - before < 2 * xs[0].nbytes >> 10, (call, peak_kib() - before)
        assert all((y == value).all() for y, value in zip(ys, expected or (), strict=False))


def peak_kib():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def compare(ours, theirs):
    for number, (a, b) in enumerate(
        zip(list(every_call(ours)), list(every_call(theirs)), strict=True)
    ):
        assert plain(a) == plain(b), (number, a, b)


def plain(result):
    if isinstance(result, torch.Tensor):
        return result.dtype, result.tolist()
    return [*map(plain, result)] if isinstance(result, list | tuple) else result


if __name__ == "__main__":
    import ringleader.torch  # noqa: F401

    dist.init_process_group("ringleader")
    gloo = dist.new_group(backend="gloo")
    compare(dist.group.WORLD, gloo)
    pairs = [dist.new_group([0, 2], backend=backend) for backend in (None, "gloo")]
    if dist.get_rank() != 1:
        compare(*pairs)
    torch.testing.assert_close(train(None), train(gloo), rtol=1e-12, atol=1e-12)
    ours, theirs = (list(in_their_own_memory(group)) for group in (None, gloo))
    assert all(map(torch.equal, ours, theirs))
    # Gloo would reduce this one's memory, and not its elements.
    dist.all_reduce((whole := torch.ones(3, 4))[:, 1])
    assert whole.sum(0).tolist() == [3, 9, 3, 3]
    dist.all_gather([*(columns := torch.zeros(2, 3)).T], whole[:2, 1])
    dist.all_to_all_single((table := torch.zeros(2, 3)).T, whole[:, :2])
    assert columns.eq(3).all() and table.tolist() == [[1] * 3, [3] * 3]
    dist.all_reduce(resizable := torch.ones(3))
    assert resizable.resize_(100)[:3].tolist() == [3] * 3
    sparse = torch.ones(2).to_sparse()
    for work in [dist.all_reduce(sparse, async_op=True) for _ in range(2)]:
        work.wait()
    assert sparse.to_dense().tolist() == [9, 9]
    with torch.inference_mode():
        dist.all_reduce(sparse := torch.eye(2, dtype=torch.bfloat16).to_sparse())
        dist.all_reduce(nothing := torch.zeros(2).to_sparse())
    assert sparse.to_dense().tolist() == [[3, 0], [0, 3]] and nothing._nnz() == 0
    lists_in_their_own_memory()
    what_gloo_is_not_asked()
    dist.destroy_process_group()
    print("the same as Gloo")
