"""The libraries under test: how a rank joins each, and how a user writes each call.

A call is a statement, which `compile_loop` puts straight into a `for` loop, as `timeit` does. A
lambda or a partial around it would cost a tenth of the fastest calls, and more with keywords.
`workloads.py` gives the statements their names.
"""

import os
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Loop = Callable[[Sequence[Any]], Any]

RINGLEADER = {
    "all-reduce": "world.all_reduce(out, out=out)",
    "reduce": "world.reduce(x, 'sum', root, out=out_at[root])",
    "broadcast": "mine = x_or_out[root]; world.broadcast(mine, root, out=mine)",
    "all-gather": "world.all_gather(x, out=out)",
    "gather": "world.gather(x, root, out=out_at[root])",
    "scatter": "world.scatter(x_at[root], root, out=out)",
    "reduce-scatter": "world.reduce_scatter(x, out=out)",
    "all-to-all": "world.all_to_all(x, out=out)",
    "barrier": "world.barrier()",
    "message": """
        if leads: world.send(x, partner); world.recv(partner, out=out)
        else: world.recv(partner, out=out); world.send(out, partner)""",
    "halo": """
        world.sendrecv(xs[0], right, left, out=outs[0])
        world.sendrecv(xs[1], left, right, out=outs[1])""",
}
MPI = {
    "all-reduce": "world.Allreduce(IN_PLACE, out)",
    "reduce": "world.Reduce(x, out_at[root], SUM, root)",
    "broadcast": "mine = x_or_out[root]; world.Bcast(mine, root)",
    "all-gather": "world.Allgather(x, out)",
    "gather": "world.Gather(x, out_at[root], root)",
    "scatter": "world.Scatter(x_at[root], out, root)",
    "reduce-scatter": "world.Reduce_scatter_block(x, out)",
    "all-to-all": "world.Alltoall(x, out)",
    "barrier": "world.Barrier()",
    "message": """
        if leads: world.Send(x, partner); world.Recv(out, partner)
        else: world.Recv(out, partner); world.Send(out, partner)""",
    "halo": """
        world.Sendrecv(xs[0], right, 0, outs[0], left)
        world.Sendrecv(xs[1], left, 0, outs[1], right)""",
}
TORCH = {
    "all-reduce": "dist.all_reduce(out)",
    # It works only in place, and overwrites the input off the root too, so it needs a copy.
    "reduce": "dist.reduce((out if root == rank else spare).copy_(x), root)",
    "broadcast": "mine = x_or_out[root]; dist.broadcast(mine, root)",
    "all-gather": "dist.all_gather_single(out, x)",
    "gather": "dist.gather(x, outs if root == rank else None, root)",
    "scatter": "dist.scatter(out, xs if root == rank else None, root)",
    "reduce-scatter": "dist.reduce_scatter_single(out, x)",
    "all-to-all": "dist.all_to_all_single(out, x)",
    "barrier": "dist.barrier()",
    "message": """
        if leads: dist.send(x, partner); dist.recv(out, partner)
        else: dist.recv(out, partner); dist.send(out, partner)""",
    "halo": """
        sent = dist.isend(xs[0], right); dist.recv(outs[0], left); sent.wait()
        sent = dist.isend(xs[1], left); dist.recv(outs[1], right); sent.wait()""",
}
CALLS = list(RINGLEADER)


class Library(NamedTuple):
    """One rank's hold on a library."""

    rank: int
    size: int
    statements: dict[str, str]
    names: dict[str, Any]
    close: Callable[[], object]
    # Gives the library's kind of array over the same memory.
    wrap: Callable[[np.ndarray], Any] = np.asarray

    def compile_loop(self, statement: str, step: str = "root", **names: Any) -> Loop:
        """Return a function that runs `statement` for each step, and gives its last `result`."""
        body = textwrap.indent(textwrap.dedent(statement), "  ")
        scope = self.names | names | {"result": None}
        exec(f"def loop(steps):\n for {step} in steps:\n{body}\n return result", scope)
        return scope["loop"]


def join(name: str, folder: Path) -> Library:
    """On a rank: join the others. Only the named library is imported."""
    if name == "gloo":
        return join_torch("gloo", (folder / "store").as_uri())
    return _join_mpi() if name.startswith("mpi") else _join_ringleader(name)


def join_torch(backend: str, store: str = "env://") -> Library:
    """Join through torch.distributed."""
    import torch
    import torch.distributed as dist

    def wrap(x: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name))

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, store, rank=rank, world_size=size)
    return Library(rank, size, TORCH, {"dist": dist}, dist.destroy_process_group, wrap)


def _join_ringleader(transport: str) -> Library:
    import ringleader as rl

    world = rl.init(transport=transport)
    assert world.transport == ("shm" if transport == "auto" else transport)
    return Library(world.rank, world.size, RINGLEADER, {"world": world}, world.close)


def _join_mpi() -> Library:
    from mpi4py.MPI import COMM_WORLD, IN_PLACE, SUM, Finalize

    names = {"world": COMM_WORLD, "IN_PLACE": IN_PLACE, "SUM": SUM}
    return Library(COMM_WORLD.rank, COMM_WORLD.size, MPI, names, Finalize)
