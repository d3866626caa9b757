"""An unchanged program under real launchers."""

import contextlib
import socket
import sys
from pathlib import Path

import pytest

from ringleader.cluster.config.address import hold_port
from tests.harness.processes import RINGLEADER, started
from tests.harness.waiting import PATIENCE

pytestmark = [pytest.mark.peers, pytest.mark.usefixtures("own_temporary_folder")]

TORCHRUN = [Path(sys.executable).with_name("torchrun")]
MPIRUN = [Path(sys.executable).with_name("mpirun"), "--allow-run-as-root", "--oversubscribe"]
# MPICH and Open MPI install files of the same names, so MPICH has its own environment.
HYDRA = Path(__file__).parents[3] / "build/mpich/bin/mpiexec.hydra"
PROGRAM = """
import os, sys, ringleader as rl
NAMES = "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK"
world = rl.init(timeout=60)
hosts = {a.split(":")[0] for a in rl.ServerDef.from_env().cluster.as_dict()["worker"]}
assert hosts == {"127.0.0.1"}
assert str(world.rank) == next(filter(None, map(os.environ.get, NAMES)))
exec(sys.argv[1] if sys.argv[1:] else "")
os.write(1, f"{world.rank}/{world.size}={world.all_reduce(world.rank + 1)}\\n".encode())
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    return tmp_path / "program.py"


@pytest.fixture
def port():
    with contextlib.ExitStack() as held:
        yield hold_port(held)


def run(*commands):
    """Run launchers side by side, and return each one's status, sorted output and errors."""
    with contextlib.ExitStack() as running:
        launchers = [running.enter_context(started(command)) for command in commands]
        # Asked rather than killed, so that they end their ranks.
        for launcher in launchers:
            running.callback(launcher.wait, PATIENCE)
            running.callback(launcher.terminate)
        outputs = [launcher.communicate(timeout=3 * PATIENCE) for launcher in launchers]
    return [
        (launcher.returncode, sorted(out.split()), err)
        for launcher, (out, err) in zip(launchers, outputs, strict=True)
    ]


def printed(*commands):
    results = run(*commands)
    assert not any(status for status, _, _ in results), results
    return [lines for _, lines, _ in results]


def test_two_standalone_torchruns_on_one_host(script):
    command = [*TORCHRUN, "--standalone", "--nproc-per-node=2"]
    named = [*command, f"--local-addr={socket.gethostname()}"]
    assert printed([*command, script], [*named, script]) == [["0/2=3", "1/2=3"]] * 2


def test_torchruns_of_two_nodes_beside_torchs_own_group(script, port):
    gloo = "import torch.distributed as d; d.init_process_group('gloo'); d.barrier()"
    gloo = f"os.environ['GLOO_SOCKET_IFNAME'] = 'lo'; {gloo}; d.destroy_process_group()"
    command = [*TORCHRUN, "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [[*command, f"--node-rank={node}", script, gloo] for node in range(2)]
    assert printed(*nodes) == [["0/2=3"], ["1/2=3"]]


def test_torchrun_restarts_the_job(script, port):
    fail_once = "if world.rank and os.environ['TORCHELASTIC_RESTART_COUNT'] == '0': os._exit(1)"
    command = [*TORCHRUN, "--nproc-per-node=2", "--max-restarts=1", f"--master-port={port}"]
    assert printed([*command, script, fail_once]) == [["0/2=3", "1/2=3"]]


@pytest.mark.parametrize(
    "exports", ["-x RINGLEADER_RENDEZVOUS={0}:{1}", "-x MASTER_ADDR={0} -x MASTER_PORT={1}"]
)
def test_mpirun_with_one_address(script, port, exports):
    options = exports.format(socket.gethostname(), port).split()
    assert printed([*MPIRUN, "-n", 3, *options, sys.executable, script]) == [
        ["0/3=6", "1/3=6", "2/3=6"]
    ]


def test_mpirun_without_an_address_says_what_to_set(script):
    [(status, lines, errors)] = run([*MPIRUN, "-n", 2, sys.executable, script])
    assert status and "0/1=1" not in lines and "set RINGLEADER_RENDEZVOUS" in errors


def test_a_tf_config_with_no_cluster_hides_no_launcher(script, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"environment": "cloud"}')
    command = [*TORCHRUN, "--standalone", "--nproc-per-node=2", script]
    assert printed(command) == [["0/2=3", "1/2=3"]]


def test_torchrun_and_our_own_launcher_inside_mpirun(script, port):
    torchrun = f"{TORCHRUN[0]} --nnodes=2 --nproc-per-node=2 --node-rank=$OMPI_COMM_WORLD_RANK"
    torchrun += f" --master-addr=127.0.0.1 --master-port={port} {script}"
    assert printed([*MPIRUN, "-n", 2, "sh", "-c", torchrun]) == [[f"{r}/4=10" for r in range(4)]]
    [words] = printed([*MPIRUN, "-n", 2, *RINGLEADER, "run", "-n", 3, script])
    assert [word for word in words if "=" in word] == sorted([f"{r}/3=6" for r in range(3)] * 2)


def test_a_launcher_that_gives_no_size_needs_one(script, port, monkeypatch):
    monkeypatch.setenv("RINGLEADER_RENDEZVOUS", f"127.0.0.1:{port}")
    prterun = [MPIRUN[0].with_name("prterun"), MPIRUN[1], "--map-by", ":oversubscribe", "-n", 2]
    [(status, lines, errors)] = run([*prterun, sys.executable, script])
    assert status and "0/1=1" not in lines and "WORLD_SIZE is not" in errors
    options = ["-x", "WORLD_SIZE=2", "-x", "RINGLEADER_RENDEZVOUS"]
    assert printed([*prterun, *options, sys.executable, script]) == [["0/2=3", "1/2=3"]]


@pytest.mark.skipif(not HYDRA.exists(), reason="MPICH is not installed")
@pytest.mark.parametrize("options", ["", "-pmi-port", "-pmi-port -hosts localhost,127.0.0.1"])
def test_hydra(script, port, options, monkeypatch):
    monkeypatch.setenv("RINGLEADER_RENDEZVOUS", f"127.0.0.1:{port}")
    command = [HYDRA, "-launcher", "fork", *options.split(), "-n", 2, sys.executable, script]
    assert printed(command) == [["0/2=3", "1/2=3"]]
