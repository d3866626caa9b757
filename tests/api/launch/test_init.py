import concurrent.futures
import contextlib
import json
import socket

import pytest

import ringleader as rl
from ringleader.cluster.config.address import Address, hold_port
from tests.harness.processes import addresses, finish, python, started
from tests.harness.waiting import PATIENCE


def test_groups_share_a_worker_that_stops_with_the_last():
    with addresses(1) as [address]:
        definition = rl.ServerDef({"worker": [address]})
        with rl.init(definition) as first, rl.init(definition) as second:
            with pytest.raises(rl.errors.FailedPreconditionError, match="another token"):
                rl.init(definition, token="other")
            first.close()
            assert second.all_reduce(2) == 2
            rl.connect(address).close()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(Address.parse(address))


@pytest.mark.slow
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_ranks_wait_for_one_that_starts_after_their_election(host):
    def rank(index):
        with rl.init(rl.ServerDef(cluster, task_index=index), timeout=PATIENCE) as world:
            return world.all_reduce(index)

    with contextlib.ExitStack() as held, concurrent.futures.ThreadPoolExecutor() as pool:
        cluster = {"worker": [f"{host}:{hold_port(held)}" for _ in range(3)]}
        early = [pool.submit(rank, index) for index in (1, 2)]
        with rl.connect(cluster, min_tasks=2) as ctx:
            assert ctx.leader in ctx.tasks[1:]
        assert [rank(0), *(future.result() for future in early)] == [3, 3, 3]


def test_ranks_may_report_different_releases_of_python_and_numpy():
    source = """
        import os, platform, sys, numpy, ringleader as rl
        if os.environ["RINGLEADER_TASK"] == "1":
            sys.version, numpy.__version__ = "3.99.1", "2.99.0"
            platform.python_version = lambda: "3.99.1"
        print(rl.init().all_reduce(1))
    """
    with addresses(2) as where:
        variables = {"RINGLEADER_CLUSTER": ",".join(where)}
        with (
            started(python(source), RINGLEADER_TASK="0", **variables) as one,
            started(python(source), RINGLEADER_TASK="1", **variables) as other,
        ):
            assert finish(one) == finish(other) == "2"


def test_a_master_is_the_chief():
    source = """
        import ringleader as rl
        with rl.init() as world:
            print(world.rank, world.all_reduce(1), rl.ServerDef.from_env().group_leader)
    """
    with addresses(3) as where, contextlib.ExitStack() as running:
        cluster = {"evaluator": where[:1], "master": where[1:2], "worker": where[2:]}
        configs = [{"cluster": cluster, "task": {"type": job}} for job in ("master", "worker")]
        ranks = [
            running.enter_context(started(python(source), TF_CONFIG=json.dumps(config)))
            for config in configs
        ]
        assert [*map(finish, ranks)] == [f"{r} 2 /job:master/replica:0/task:0" for r in range(2)]
