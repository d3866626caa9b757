import sys

from tests.harness.processes import cli

PROGRAM = """
import resource, ringleader as rl

resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
with rl.init(timeout=30) as world:
    for number in range(40):
        cycle = [world.split(0)]
        assert cycle[0].all_reduce(1) == 2
        if number % 2:
            cycle.append(cycle)

    # Its future keeps a dropped split open.
    pair = world.split(0)
    if world.rank == 0:
        message = pair.recv(1, async_op=True)
        del pair
        world.barrier()
        assert message.result() == 7
    else:
        world.barrier()
        pair.send(7, 0)

    kept = []
    try:
        while True:
            kept.append(world.split(0))
    except rl.errors.ResourceExhaustedError as error:
        print(error)
    kept.clear()
    assert world.split(0).all_reduce(1) == 2
"""


def test_dropped_splits_are_closed_and_too_many_are_refused_plainly():
    result = cli("run", "-n", 2, sys.executable, "-c", PROGRAM)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("`ulimit -n` allows, too many for another group") == 2
