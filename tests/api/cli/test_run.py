import signal

import pytest

from tests.harness.processes import RINGLEADER, cli, is_gone, python, started
from tests.harness.waiting import PATIENCE, eventually


def test_ranks_reduce_and_their_output_is_tagged(tmp_path):
    (tmp_path / "a script.py").write_text("""
import os, sys, ringleader as rl
world = rl.init()
assert (world.rank, world.size) == (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
print(world.all_reduce(world.rank), world.transport, *sys.argv[1:])
print("no newline", end="", file=sys.stderr)
""")
    result = cli("run", "-n", 3, tmp_path / "a script.py", "-n", "$x")
    assert result.returncode == 0
    assert sorted(result.stdout.splitlines()) == [f"[{rank}] 3 shm -n $x" for rank in range(3)]
    assert sorted(result.stderr.splitlines()) == [f"[{rank}] no newline" for rank in range(3)]


@pytest.mark.parametrize(
    ("failure", "status"), [("sys.exit(7)", 7), ("os.kill(os.getpid(), 9)", 137)]
)
def test_the_first_failure_stops_all_and_gives_the_status(failure, status):
    source = f"""
        import os, signal, sys, ringleader as rl
        world = rl.init()
        [world.barrier, lambda: {failure}, signal.pause][world.rank]()
    """
    result = cli("run", "-n", 3, *python(source))
    assert result.returncode == status
    assert "ringleader: rank 1 " in result.stderr and "PeerLostError" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_rank_outlives_the_launcher(number):
    rank = python("import os, signal; print(os.getpid()); signal.pause()")
    with started([*RINGLEADER, "run", "-n", 2, *rank]) as launcher:
        pids = [int(launcher.stdout.readline().split()[1]) for _ in range(2)]
        launcher.send_signal(number)
        assert launcher.wait(PATIENCE) == (-number if number == signal.SIGKILL else 128 + number)
        eventually(lambda: all(map(is_gone, pids)))


def test_a_ranks_children_end_with_it():
    result = cli("run", "-n", 1, "sh", "-c", "sleep 1000 & echo $!")
    eventually(lambda: is_gone(int(result.stdout.split()[1])))


def test_a_missing_script_is_one_line():
    result = cli("run", "-n", 2, "absent.py")
    assert (result.returncode, result.stderr) == (
        1,
        "ringleader: 'absent.py': no such script or command\n",
    )
