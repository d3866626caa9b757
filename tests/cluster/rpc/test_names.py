"""Host names that are late, that move, or that mean loopback. Each host is a set of namespaces."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.processes import RINGLEADER, finish, python, started
from tests.harness.waiting import PATIENCE

pytestmark = pytest.mark.root

TOKEN = {"RINGLEADER_TOKEN": "secret"}
RANK = """
    import ringleader as rl
    with rl.init(timeout=20) as world:
        hosts = [a.rpartition(":")[0] for a in rl.ServerDef.from_env().cluster.as_dict()["worker"]]
        print(world.all_reduce(1), *hosts)
"""


class Host:
    """Its own network, host name, /etc/hosts and DNS server."""

    def __init__(self, name, etc_hosts, folder, running):
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{etc_hosts}\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        (folder / "nsswitch.conf").write_text("hosts: files dns\n")
        setup = (
            'ip link set lo up && hostname "$1" && mount --bind "$2/hosts" /etc/hosts && '
            'mount --bind "$2/nsswitch.conf" /etc/nsswitch.conf && '
            'mount --bind "$2/resolv.conf" /etc/resolv.conf && exec "$3" "$4"'
        )
        arguments = [name, folder, sys.executable, Path(__file__).with_name("name_server.py")]
        command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", setup, "sh", *arguments]
        self.folder, self._running = folder, running
        self._name_server = running.enter_context(started(command))
        self.pid = self._name_server.pid
        self._enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]
        self.resolve({})

    def resolve(self, zone):
        assert ask(self._name_server, json.dumps(zone)) == "ready"

    def start(self, command, **variables):
        return self._running.enter_context(started([*self._enter, *command], **variables))

    def ip(self, arguments):
        subprocess.run([*self._enter, "ip", *arguments.split()], check=True, timeout=PATIENCE)


@pytest.fixture
def new_host(tmp_path_factory):
    assert os.geteuid() == 0, "making namespaces needs root"
    with contextlib.ExitStack() as running:
        yield lambda name, etc_hosts="": Host(
            name, etc_hosts, tmp_path_factory.mktemp(name), running
        )


def ask(process, line=""):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def connect(one, other, subnet, suffix):
    one.ip(f"link add wire type veth peer name wire netns {other.pid}")
    for number, host in enumerate([one, other], 1):
        host.ip(f"address add {subnet}{number}{suffix} dev wire")
        host.ip("link set wire up")


@pytest.mark.parametrize(
    "variables",
    [{"RINGLEADER_CLUSTER": "pod-{index}.test:200{index}"}, {"MASTER_ADDR": "pod-0.test"}],
    ids=["listed", "one address"],
)
def test_init_outlasts_names_that_come_and_go(new_host, variables):
    host = new_host("a")
    zone = {"pod-0.test": "127.0.0.2", "pod-1.test": "127.0.0.3"}
    variables = variables | TOKEN | {"WORLD_SIZE": "2", "MASTER_PORT": "29500"}
    impatient = """
        import sys, ringleader as rl
        for _ in sys.stdin:
            try:
                rl.init(timeout=1)
            except TimeoutError as error:
                print(error)
    """
    # A rank of another job shows what the patient one is going through.
    other = {name: value.replace(":200", ":300") for name, value in variables.items()}
    witness = host.start(python(impatient), RANK="1", **other | {"MASTER_PORT": "29501"})
    patient = host.start(python(RANK), RANK="1", **variables)
    assert "its name does not resolve" in ask(witness)
    host.resolve(zone)
    assert "connection refused" in ask(witness)
    host.resolve({})
    assert "its name does not resolve" in ask(witness)
    first = host.start(python(RANK), RANK="0", **variables)
    host.resolve(zone)
    assert finish(first).split()[0] == finish(patient).split()[0] == "2"


def test_a_worker_is_found_again_when_its_name_moves(new_host):
    host = new_host("a")
    client = """
        import sys, ringleader as rl, ringleader.array as xp
        ctx = rl.connect({"worker": ["pod.test:2222"]}, mode="sync")
        for _ in sys.stdin:
            try:
                print(xp.ones(1, device=ctx.tasks[0]).numpy())
            except rl.errors.UnavailableError:
                print("lost")
    """
    definition = "rl.ServerDef({'worker': ['%s:2222']}, cluster_id='c')"
    serve = f"import ringleader as rl; s = rl.Server({definition}).start(); print('up'); s.join()"
    asker = host.start(python(client))
    for ip in ["127.0.0.2", "127.0.0.3"]:
        worker = host.start(python(serve % ip))
        assert worker.stdout.readline() == "up\n"
        host.resolve({"pod.test": ip})
        assert ask(asker) == "[1.]"
        worker.kill()
        worker.wait(PATIENCE)
        assert ask(asker) == "lost"


@pytest.mark.parametrize("etc_hosts", ["127.0.1.1 a", ""], ids=["127.0.1.1", "unresolved"])
@pytest.mark.parametrize(
    ("subnet", "suffix", "shown"),
    [("10.7.0.", "/24", "10.7.0.{}"), ("fd00::", "/64 nodad", "[fd00::{}]")],
    ids=["IPv4", "IPv6"],
)
def test_other_hosts_are_told_only_addresses_that_work(new_host, etc_hosts, subnet, suffix, shown):
    a, b = new_host("a", etc_hosts), new_host("b", f"127.0.1.1 b\n{subnet}1 a")
    connect(a, b, subnet, suffix)
    variables = TOKEN | {"WORLD_SIZE": "3", "MASTER_ADDR": "a", "MASTER_PORT": "29500"}
    ranks = [
        host.start(python(RANK), RANK=str(rank), **variables) for rank, host in enumerate([a, b, a])
    ]
    expected = " ".join(["3", *map(shown.format, [1, 2, 1])])
    assert [finish(rank) for rank in ranks] == [expected] * 3


def test_listed_addresses_are_used_as_written(new_host):
    a, b = new_host("a", "127.0.1.1 a\n10.7.0.2 b"), new_host("b", "10.7.0.1 a")
    connect(a, b, "10.7.0.", "/24")
    command = [*RINGLEADER, "run", "-n", 1, "--hosts", "a,10.7.0.2", "--host-index"]
    launchers = [host.start([*command, i, *python(RANK)], **TOKEN) for i, host in enumerate([a, b])]
    assert [finish(one) for one in launchers] == ["[0] 2 a 10.7.0.2", "[1] 2 a 10.7.0.2"]


def test_a_slurm_step_spans_hosts(new_host):
    a, b = new_host("n01", "127.0.1.1 n01\n10.7.0.2 n02"), new_host("n02", "10.7.0.1 n01")
    connect(a, b, "10.7.0.", "/24")
    step = TOKEN | {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3"}
    step |= {"SLURM_STEP_NODELIST": "n[01-02]", "SLURM_STEP_TASKS_PER_NODE": "2,1"}
    ranks = [h.start(python(RANK), SLURM_PROCID=str(i), **step) for i, h in enumerate([a, a, b])]
    assert [finish(rank) for rank in ranks] == ["3 n01 n01 n02"] * 3


def test_names_mean_what_they_mean_to_the_system(new_host):
    host = new_host("a", "127.0.0.2 pod.test")
    # Only NSS itself follows such a rule.
    (host.folder / "nsswitch.conf").write_text("hosts: dns [SUCCESS=continue] files\n")
    host.resolve({"pod.test": "127.0.0.9"})
    source = """
        import ringleader as rl
        with rl.Server(rl.ServerDef({"worker": ["127.0.0.2:2222"]})):
            print(len(rl.connect("pod.test:2222", timeout=5).tasks))
    """
    assert finish(host.start(python(source))) == "1"


@pytest.mark.parametrize("local", ["localhost", "127.0.0.1"])
def test_rank_0_alone_may_be_told_localhost(new_host, local):
    a, b = new_host("a"), new_host("b", "10.7.0.1 a")
    connect(a, b, "10.7.0.", "/24")
    job = TOKEN | {"WORLD_SIZE": "3", "MASTER_PORT": "29500"}
    ranks = [
        host.start(python(RANK), RANK=str(rank), MASTER_ADDR=master, **job)
        for rank, (host, master) in enumerate([(a, local), (b, "a"), (a, local)])
    ]
    assert [finish(rank) for rank in ranks] == ["3 10.7.0.1 10.7.0.2 10.7.0.1"] * 3


def test_meeting_another_host_needs_a_token(new_host):
    host = new_host("b", "10.7.0.1 a")
    rank = host.start(python(RANK), RANK="1", WORLD_SIZE="2", RINGLEADER_RENDEZVOUS="a:2222")
    assert "there is no token: set RINGLEADER_TOKEN" in rank.communicate(timeout=PATIENCE)[1]


def test_a_full_name_for_this_host_means_loopback(new_host):
    host = new_host("a", "127.0.1.1 a.test")
    variables = {"WORLD_SIZE": "2", "MASTER_ADDR": "a.test", "MASTER_PORT": "29500"}
    ranks = [host.start(python(RANK), RANK=str(rank), **variables) for rank in range(2)]
    assert [finish(rank) for rank in ranks] == ["2 127.0.0.1 127.0.0.1"] * 2
