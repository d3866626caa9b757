import contextlib
import signal
import socket

import pytest

from tests.harness.processes import RINGLEADER, cli, finish, is_gone, python, run_of_ports, started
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@contextlib.contextmanager
def two_launchers(source):
    with run_of_ports(3) as port, contextlib.ExitStack() as running:
        command = [*RINGLEADER, "run", "-n", 2, "--hosts", f"127.0.0.1:{port},127.0.0.2:{port}"]
        yield [
            running.enter_context(started([*command, "--host-index", index, *python(source)]))
            for index in range(2)
        ]


@pytest.mark.slow
def test_two_launchers_make_one_job():
    source = """
        import os, ringleader as rl
        world = rl.init()
        print(world.all_reduce(world.rank), os.environ["GROUP_RANK"], os.environ["LOCAL_RANK"])
    """
    with two_launchers(source) as launchers:
        lines = [sorted(finish(launcher).splitlines()) for launcher in launchers]
    assert lines == [["[0] 6 0 0", "[1] 6 0 1"], ["[2] 6 1 0", "[3] 6 1 1"]]


@pytest.mark.slow
def test_a_failure_on_one_host_ends_the_others_launcher():
    source = """
        import os, ringleader as rl
        world = rl.init()
        world.barrier()
        os._exit(7) if world.rank == 3 else world.barrier()
    """
    with two_launchers(source) as launchers:
        errors = [launcher.communicate(timeout=PATIENCE)[1] for launcher in launchers]
        assert [launcher.returncode for launcher in launchers] == [7, 7]
    assert "PeerLostError" in errors[0] and "rank 3 exited with status 7" in errors[1]


@pytest.mark.slow
def test_this_hosts_own_name_means_loopback():
    name = socket.gethostname()
    hosts = ["--hosts", f"{name}:4000,{name}:4000", "--host-index", 1]
    result = cli("run", "-n", 1, *hosts, "printenv", "RINGLEADER_CLUSTER")
    assert result.stdout == "[1] 127.0.0.1:4000,127.0.0.1:4002\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hosts", "reason"),
    [
        ("a.invalid,b.invalid", "set RINGLEADER_TOKEN"),
        ("127.0.0.1,b.invalid", "--hosts: other hosts cannot reach a loopback address"),
        ("127.0.0.1:65534", "--hosts: 127.0.0.1:65534 needs 3 ports"),
        ("127.0.0.1:4002,127.0.0.1:4000", "--hosts: 127.0.0.1:4000 and 127.0.0.1:4002 overlap"),
    ],
)
def test_bad_hosts_are_one_line(hosts, reason):
    result = cli("run", "-n", 2, "--hosts", hosts, "--host-index", 0, "true")
    assert result.returncode == 1
    assert result.stderr.startswith(f"ringleader: {reason}") and result.stderr.count("\n") == 1


def test_ranks_are_no_part_of_the_job_that_the_launcher_runs_in():
    outer = {
        "TF_CONFIG": '{"cluster": {"chief": ["127.0.0.1:1"]}, "task": {"type": "chief"}}',
        "SLURM_PROCID": "2",
        "SLURM_STEP_NUM_TASKS": "3",
        "PMI_RANK": "0",
        "PMI_SIZE": "5",
        "JOB_COMPLETION_INDEX": "7",
    }
    source = """
        import os, ringleader as rl
        print(rl.init().all_reduce(1), os.environ["SLURM_PROCID"], len(rl.connect().tasks))
        rl.init().barrier()
    """
    result = cli("run", "-n", 2, *python(source), **outer)
    assert sorted(result.stdout.splitlines()) == ["[0] 2 2 2", "[1] 2 2 2"], result.stderr
