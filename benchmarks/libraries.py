"""The libraries under test: how to launch each, and its calls behind one interface."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

BIN = Path(sys.executable).parent
Call = Callable[[], Any]


def command(library: str, ranks: int, program: list[str]) -> list[str]:
    """Return the command that runs a Python program on `ranks` ranks of a library."""
    if not library.startswith("mpi"):
        return [str(BIN / "ringleader"), "run", "-n", str(ranks), sys.executable, *program]
    wire = {"mpi-shm": "sm,self", "mpi-tcp": "tcp,self"}[library]
    options = ["--mca", "pml", "ob1", "--mca", "btl", wire, "--mca", "btl_tcp_if_include", "lo"]
    if ranks > len(os.sched_getaffinity(0)):
        options.append("--oversubscribe")
    if os.geteuid() == 0:
        options.append("--allow-run-as-root")
    return [str(BIN / "mpirun"), *options, "-n", str(ranks), sys.executable, *program]


class Ringleader:
    """ringleader, over one transport. Calls that take no `out` pay for their result's memory."""

    def __init__(self, transport: str) -> None:
        import ringleader as rl

        self._world = rl.init(transport=transport)
        assert transport in ("auto", self._world.transport)
        self.rank, self.size = self._world.rank, self._world.size
        self.barrier, self.close = self._world.barrier, self._world.close

    def all_reduce(self, x: np.ndarray) -> Call:
        """Sum in place."""
        world = self._world
        return lambda: world.all_reduce(x, out=x)

    def mover(self, collective: str, x: np.ndarray, room: np.ndarray) -> Call:
        """Return a call that gives its result. A library that needs one may use `room` for it."""
        if collective == "broadcast":
            mine = x if self.rank == 0 else room
            return functools.partial(self._world.broadcast, mine, out=mine)
        return functools.partial(getattr(self._world, collective), x)


class Gloo:
    """Gloo, through torch.distributed."""

    def __init__(self, folder: Path) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        import torch
        import torch.distributed as dist

        self._torch, self._dist = torch, dist
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        store = (folder / "store").as_uri()
        dist.init_process_group("gloo", store, rank=self.rank, world_size=self.size)
        self.barrier, self.close = dist.barrier, dist.destroy_process_group

    def all_reduce(self, x: np.ndarray) -> Call:
        """Sum in place."""
        return functools.partial(self._dist.all_reduce, self._tensor(x))

    def mover(self, collective: str, x: np.ndarray, room: np.ndarray) -> Call:
        """See `Ringleader.mover`."""
        result = x if collective == "broadcast" and self.rank == 0 else room
        if collective == "broadcast":
            call = functools.partial(self._dist.broadcast, self._tensor(result), 0)
        else:
            single = getattr(self._dist, f"{collective}_single")
            call = functools.partial(single, self._tensor(room), self._tensor(x))
        return lambda: (call(), result)[1]

    def _tensor(self, x: np.ndarray) -> Any:
        if x.dtype.name == "bfloat16":
            return self._torch.from_numpy(x.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_numpy(x)


class OpenMpi:
    """Open MPI, through mpi4py."""

    def __init__(self) -> None:
        from mpi4py import MPI

        self._mpi, self._world = MPI, MPI.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        self.barrier, self.close = self._world.Barrier, MPI.Finalize

    def all_reduce(self, x: np.ndarray) -> Call:
        """Sum in place."""
        world, in_place = self._world, self._mpi.IN_PLACE
        return lambda: world.Allreduce(in_place, x)


def join(library: str, folder: Path) -> Any:
    """On a rank: join the others."""
    if library == "gloo":
        return Gloo(folder)
    return OpenMpi() if library.startswith("mpi") else Ringleader(library)
