import concurrent.futures
import contextlib

import pytest

import ringleader as rl
from ringleader.collective.engine.native_core import native
from ringleader.collective.engine.python.collectives import Collectives
from ringleader.collective.engine.python.messages import Messages
from tests.harness.processes import addresses
from tests.harness.waiting import PATIENCE

TRANSPORTS = ["shm", "tcp", "grpc", "mixed", "python"]


class Ranks:
    """Every rank of a group, each on a thread. Their sockets and shared memory are real."""

    def __init__(self, join, where, pool, forming, transport):
        self.size, self.addresses, self._join, self._pool = len(where), where, join, pool
        self.transport, self._forming = transport, forming
        with forming():
            self.groups = list(pool.map(join, range(self.size)))

    def init_again(self, rank):
        """Close a rank's group, and start another `init` for it, as if it had restarted."""
        self.groups[rank].close()
        return self._pool.submit(self._join, rank)

    def regroup(self, ranks=None, **options):
        """Have some ranks regroup, and return their new groups."""
        ranks = range(self.size) if ranks is None else ranks
        with self._forming():
            groups = self.results(lambda g: g.regroup(**options), ranks)
        for rank, group in zip(ranks, groups, strict=True):
            self.groups[rank] = group
        return groups

    def start(self, function, ranks=None):
        groups = self.groups if ranks is None else [self.groups[rank] for rank in ranks]
        return [self._pool.submit(function, group) for group in groups]

    def results(self, function, ranks=None):
        futures = self.start(function, ranks)
        concurrent.futures.wait(futures, PATIENCE)
        return [future.result(0) for future in futures]

    def errors(self, function, ranks=None):
        return [future.exception(PATIENCE) for future in self.start(function, ranks)]


@contextlib.contextmanager
def ranks_of(size, transport="auto", in_python=(), **options):
    """With "mixed", the last rank insists on TCP and the others share memory.

    The ranks that are `in_python` get the lanes of an install without a compiler. With "python" as
    the transport, they are the even ones.
    """
    if transport == "python":
        transport, in_python = "tcp", range(0, size, 2)

    def either(native, python):
        return lambda owner, rank, *rest: (python if rank in in_python else native)(
            owner, rank, *rest
        )

    def join(rank):
        mine = transport if transport != "mixed" else "tcp" if rank == size - 1 else "auto"
        definition = rl.ServerDef({"worker": where}, "worker", rank)
        return rl.init(definition, transport=mine, **{"timeout": PATIENCE, **options})

    @contextlib.contextmanager
    def forming():
        with pytest.MonkeyPatch.context() as patch:
            for lane in (Collectives, Messages) if in_python else ():
                patch.setattr(native, lane.__name__, either(getattr(native, lane.__name__), lane))
            yield

    with addresses(size) as where, concurrent.futures.ThreadPoolExecutor(2 * size) as pool:
        ranks = Ranks(join, where, pool, forming, transport)
        try:
            yield ranks
        finally:
            ranks.results(rl.Group.close)
