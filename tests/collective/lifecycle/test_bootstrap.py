"""Large groups, and groups across hosts, as real processes."""

import contextlib
import sys
from pathlib import Path

import pytest

from benchmarks import namespaces
from tests.harness.processes import RINGLEADER, started

ROOT = str(Path(__file__).parents[3])
EVERY_COLLECTIVE = """
import sys, numpy as np, ringleader as rl
from tests.harness.arrays import assert_same
from tests.harness.cases import KINDS, random_case
ordered = sys.argv[1] == "ordered"
with rl.init(ordered=ordered, timeout=200) as world:
    rank, size = world.rank, world.size
    for kind in KINDS:
        for seed in range(3):
            # Loading bfloat16 takes each rank a second. float16 takes the same paths.
            case = random_case(kind, size, seed, any_order=not ordered, bfloat16=size < 32)
            result = case.call(world)
            if case.expected[rank] is not None:
                assert_same(result.astype(case.expected[rank].dtype), case.expected[rank])
    x = np.arange(size * 10_001.0)
    mine = np.array_split(x, size)[rank]
    assert_same(world.all_reduce(x + rank, "mean"), x + (size - 1) / 2)
    assert_same(world.reduce_scatter(x), mine * size)
    assert_same(world.all_gather(world.scatter(x, 1)), x)
    assert_same(world.broadcast(x + rank, 2), x + 2)
    assert_same(world.all_to_all(x), np.tile(mine, size))
    assert world.sendrecv(rank, (rank + 3) % size, (rank - 3) % size) == (rank - 3) % size
    print(world.transport, world.local_rank, world.local_size)
"""


def reports(launchers):
    lines = []
    for launcher in launchers:
        out, err = launcher.communicate(timeout=250)
        assert (launcher.returncode, err) == (0, ""), err
        lines += out.splitlines()
    return sorted(lines)


@pytest.mark.large
@pytest.mark.timeout(300)
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_thirty_two_ranks(transport):
    command = [*RINGLEADER, "run", "-n", 32, sys.executable, "-c", EVERY_COLLECTIVE, "any"]
    # Thirty-two interpreters starting on a few cores can starve each other for a long time.
    variables = {"RINGLEADER_TRANSPORT": transport, "RINGLEADER_LIVENESS_TIMEOUT": "60"}
    with started(command, PYTHONPATH=ROOT, **variables) as launcher:
        assert reports([launcher]) == sorted(f"[{r}] {transport} {r} 32" for r in range(32))


@pytest.mark.root
@pytest.mark.parametrize(
    ("count", "each", "order", "transport"),
    [(3, 1, "any", "tcp"), (2, 2, "ordered", "mixed"), (3, 3, "any", "mixed")],
)
def test_network_namespaces_as_hosts(count, each, order, transport):
    with namespaces.hosts(count) as hosts, contextlib.ExitStack() as running:
        run = [*RINGLEADER, "run", "-n", each, "--hosts", ",".join(host.ip for host in hosts)]
        program = [sys.executable, "-c", EVERY_COLLECTIVE, order]
        commands = [host.command(*run, "--host-index", i, *program) for i, host in enumerate(hosts)]
        launchers = [
            running.enter_context(started(command, PYTHONPATH=ROOT, RINGLEADER_TOKEN="secret"))
            for command in commands
        ]
        expected = [f"[{rank}] {transport} {rank % each} {each}" for rank in range(count * each)]
        assert reports(launchers) == sorted(expected)
