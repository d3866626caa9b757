"""Ranks that are given one address. Those on threads use real sockets too."""

import concurrent.futures
import contextlib
import signal
import socket

import pytest

from ringleader.cluster.bootstrap import rendezvous
from ringleader.cluster.bootstrap.rendezvous_spec import RendezvousSpec
from ringleader.cluster.config.address import Address, every_interface, hold_port
from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import handshake
from ringleader.core.deadline import Deadline
from ringleader.errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnauthenticatedError,
    UnavailableError,
)
from tests.harness.processes import finish, hear, python, started
from tests.harness.waiting import PATIENCE, eventually

PROGRAM = """
    import ringleader as rl
    with rl.init() as world:
        print(world.rank, world.all_reduce(world.rank + 1), end=" ")
        print(*{a.split(":")[0] for a in rl.ServerDef.from_env().cluster.as_dict()["worker"]})
"""


@pytest.fixture
def ports():
    with contextlib.ExitStack() as held:
        yield tuple(hold_port(held) for _ in range(2))


@pytest.fixture
def come(ports):
    """Starts a rank on a thread, and gives the future of its ServerDef."""

    def start(rank, size=2, *, timeout=PATIENCE, token="", job="j", host="127.0.0.1", choices=1):
        rendezvous_spec = RendezvousSpec(
            "HERE", host, ports[:choices], job, rank, size, one_host=False
        )
        return pool.submit(rendezvous.join, rendezvous_spec, Settings(token), Deadline(timeout))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        yield start


def listening(port, host="127.0.0.1"):
    with contextlib.suppress(ConnectionRefusedError), socket.create_connection((host, port)):
        return True
    return False


def agreed(futures):
    """Check that ranks, given in order, were told of one cluster, and return its addresses."""
    found = [future.result() for future in futures]
    assert [definition.task_index for definition in found] == list(range(len(found)))
    assert all((d.cluster, d.cluster_id) == (found[0].cluster, found[0].cluster_id) for d in found)
    return [Address.parse(text) for text in found[0].cluster.job[0].tasks.values()]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (2, 1, 0)], ids=str)
@pytest.mark.parametrize("host", ["127.0.0.2", "::1"])
def test_ranks_come_in_any_order_and_the_port_is_freed(come, ports, order, host):
    futures = {rank: come(rank, 3, host=host) for rank in order}
    assert {address.host for address in agreed([futures[rank] for rank in range(3)])} == {host}
    assert not listening(ports[0], host)


@pytest.mark.parametrize(
    ("source", "settings", "one_host", "everywhere"),
    [
        ("MASTER_ADDR", Settings("secret"), False, True),
        ("MASTER_ADDR", Settings("secret"), True, False),
        ("MASTER_ADDR", Settings(), False, False),
        ("MASTER_ADDR", Settings(insecure=True), False, False),
        ("RINGLEADER_RENDEZVOUS", Settings("secret"), False, False),
    ],
)
def test_localhost_is_left_only_for_torchs_sake_and_with_a_token(
    source, settings, one_host, everywhere
):
    rendezvous_spec = RendezvousSpec(source, "localhost", (1,), "j", 0, 2, one_host)
    interfaces = rendezvous_spec.interfaces(rendezvous_spec.server_host(settings), settings)
    assert interfaces == [every_interface() if everywhere else "127.0.0.1"]


def test_a_ranks_port_is_kept_for_it(come):
    for address in agreed([come(0), come(1)]):
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(address)


def test_a_timeout_lists_who_did_not_come(come):
    first, other = come(0, 4, timeout=1.5), come(2, 4, timeout=2)
    with pytest.raises(DeadlineExceededError, match="^HERE: .* 1.5 s: ranks 1, 3 did not come$"):
        first.result()
    with pytest.raises(DeadlineExceededError, match="ranks 1, 3 did not come"):
        other.result()


def test_a_timeout_says_why_rank_0_is_out_of_reach(come, ports):
    with pytest.raises(DeadlineExceededError, match=f"rank 0 .*{ports[0]}: connection refused"):
        come(1, timeout=0.5).result()


def test_a_wrong_size_or_token_is_refused_and_the_job_goes_on(come):
    first = come(0, token="secret")
    with pytest.raises(InvalidArgumentError, match="2 ranks according to rank 0, and 3"):
        come(1, 3, token="secret").result()
    with pytest.raises(UnauthenticatedError, match="wrong token") as raised:
        come(1, token="guess").result()
    assert "secret" not in str(raised.value) and "guess" not in str(raised.value)
    agreed([first, come(1, token="secret")])


def test_another_version_is_refused(come, monkeypatch):
    greeting = handshake.greeting
    newer = {"ringleader-version": "3", "ringleader-oldest-version": "3"}
    monkeypatch.setattr(handshake, "greeting", lambda *a: greeting(*a) | newer)
    with pytest.raises(FailedPreconditionError, match="version '3' and .* version 2"):
        come(0).result()


def test_the_second_process_with_a_rank_is_refused(come):
    first, twins = come(0, 3), [come(1, 3), come(1, 3)]
    [refused], [admitted] = concurrent.futures.wait(twins, return_when="FIRST_COMPLETED")
    with pytest.raises(AlreadyExistsError, match="already come as rank 1"):
        refused.result()
    agreed([first, admitted, come(2, 3)])


@pytest.mark.parametrize(("choices", "error"), [(1, UnavailableError), (2, AlreadyExistsError)])
def test_a_second_rank_0_is_refused(come, choices, error):
    twins = [come(0, choices=choices), come(0, choices=choices)]
    [refused], [admitted] = concurrent.futures.wait(twins, return_when="FIRST_COMPLETED")
    with pytest.raises(error, match="the port is in use|already come as rank 0"):
        refused.result()
    agreed([admitted, come(1, choices=choices)])


def test_a_rank_that_left_may_come_again(come):
    first = come(0, 3)
    with pytest.raises(DeadlineExceededError, match="rank 2 did not come"):
        come(1, 3, timeout=1).result()
    agreed([first, come(1, 3), come(2, 3)])


def test_ranks_wait_for_a_restarted_rank_0(come):
    other = come(1, 3)
    with pytest.raises(DeadlineExceededError):
        come(0, 3, timeout=0.5).result()
    agreed([come(0, 3), other, come(2, 3)])


def test_a_port_that_something_silent_holds_is_passed_over(come, ports):
    with socket.create_server(("127.0.0.1", ports[0])):
        agreed([come(0, choices=2), come(1, choices=2)])


@pytest.mark.parametrize("tokens", [("", ""), ("one user's", "another's")])
def test_two_jobs_with_the_same_ports_do_not_mix(come, tokens):
    jobs = [{"job": job, "token": token} for job, token in zip("ab", tokens, strict=True)]
    firsts = [(come(0, choices=2, **job), job) for job in jobs]
    a, b = (agreed([first, come(1, choices=2, **job)]) for first, job in firsts)
    assert not set(a) & set(b)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank_name", "variables"),
    [
        ("RANK", {"WORLD_SIZE": "2"}),
        ("JOB_COMPLETION_INDEX", {"WORLD_SIZE": "2"}),
        ("PMI_RANK", {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}),
        ("SLURM_PROCID", {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}),
    ],
)
def test_a_job_on_one_host_uses_loopback_and_no_token(ports, rank_name, variables):
    variables = variables | {"RINGLEADER_RENDEZVOUS": f"{socket.gethostname()}:{ports[0]}"}
    with (
        started(python(PROGRAM), **variables, **{rank_name: "1"}) as second,
        started(python(PROGRAM), **variables, **{rank_name: "0"}) as first,
    ):
        assert [finish(first), finish(second)] == ["0 3 127.0.0.1", "1 3 127.0.0.1"]


def test_a_process_may_call_init_again_and_connect(ports):
    source = """
        import ringleader as rl
        with rl.init(token="t") as first, rl.init(token="t") as second:
            with rl.connect(token="t") as ctx:
                print(len(ctx.tasks), second.all_reduce(1), first.all_reduce(2), end=" ")
        print(rl.init(token="t").all_reduce(3))
    """
    variables = {"WORLD_SIZE": "2", "RINGLEADER_RENDEZVOUS": f"127.0.0.1:{ports[0]}"}
    with (
        started(python(source), RANK="0", **variables) as first,
        started(python(source), RANK="1", **variables) as second,
    ):
        assert finish(first) == finish(second) == "2 2 4 6"


def test_ctrl_c_ends_the_wait_and_frees_the_port(come, ports):
    source = """
        import sys, ringleader as rl
        try:
            rl.init()
        except KeyboardInterrupt:
            print("interrupted")
            sys.stdin.read()
    """
    variables = {"RANK": "0", "WORLD_SIZE": "2", "RINGLEADER_RENDEZVOUS": f"127.0.0.1:{ports[0]}"}
    with started(python(source), **variables) as rank:
        # Being refused shows that rank 0 is waiting.
        assert isinstance(come(1, 3, job=f"{ports[0]}/").exception(), InvalidArgumentError)
        rank.send_signal(signal.SIGINT)
        assert rank.stdout.readline() == "interrupted\n"
        eventually(lambda: not listening(ports[0]))
        finish(rank)


@pytest.mark.slow
def test_a_second_job_with_one_master_port_is_refused_while_the_first_lives(ports):
    source = """
        import os, signal, ringleader as rl
        print(rl.init().all_reduce(int(os.environ["SHARE"])))
        if os.environ["RANK"] == "0" and not os.fork():
            os.close(1), os.close(2), os.read(0, 1), os._exit(0)
        signal.pause()
    """
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "localhost", "MASTER_PORT": str(ports[0])}
    with contextlib.ExitStack() as running:

        def start(rank, share):
            command = python(source)
            return running.enter_context(started(command, RANK=rank, SHARE=share, **job))

        first = [start("0", "1"), start("1", "2")]
        assert [*map(hear, first)] == ["3", "3"]
        _, errors = start("0", "10").communicate(timeout=PATIENCE)
        assert "already come as rank 0 with the same MASTER_PORT" in errors
        # Its forked child outlives it, and must not keep the next job out.
        first[0].kill(), first[0].wait()
        assert [*map(hear, [start("0", "10"), start("1", "20")])] == ["30", "30"]
