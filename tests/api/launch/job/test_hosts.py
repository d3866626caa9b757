"""With `--hosts`, every launcher exits with the job's status."""

import pytest

from tests.api.launch.job.jobs import launcher, launchers, outcome
from tests.harness import certificates
from tests.harness.processes import hear, run_of_ports, tell

slow = pytest.mark.slow


def statuses(count, flags, source, **variables):
    with launchers(count, flags, source, **variables) as hosts:
        return [outcome(host)[0] for host in hosts]


@pytest.mark.parametrize(("lost", "last"), [(0, 0), pytest.param(2, 5, marks=slow)])
def test_a_host_that_has_lost_its_ranks_exits_with_the_jobs_status(lost, last):
    source = f"""
        world = rl.init()
        world.barrier()
        if task == {lost}:
            os._exit(9)
        outlast_a_loss(world).barrier()
        sys.exit({last} * (task == 1))
    """
    assert statuses(3, "--min-size 2", source) == [last] * 3


@slow
def test_a_restart_that_comes_too_late_is_stopped():
    source = """
        world = rl.init()
        world.barrier()
        if task == 1:
            os._exit(9)
        outlast_a_loss(world).barrier()
    """
    late = "\n        life and signal.pause()" + source
    assert statuses(3, "--min-size 2 --max-restarts 1", late) == [0] * 3


@pytest.mark.parametrize("flags", ["", pytest.param("--min-size 1", marks=slow)])
def test_a_failure_after_the_last_call_fails_every_host(flags):
    with launchers(2, flags, "rl.init().close(); sys.exit(4 * task)") as hosts:
        (status, _, errors), (other, _, _) = map(outcome, hosts)
    assert (status, other) == (4, 4)
    assert ("rank 1 exited with status 4" if flags else "the job has failed on host 1") in errors


@slow
def test_losses_on_several_hosts_add_up():
    source = "world = rl.init(); world.barrier(); os._exit(6) if task else outlast_a_loss(world)"
    assert statuses(3, "--min-size 2", source) == [6] * 3


@slow
def test_a_failure_before_the_first_group_ends_the_others_wait():
    source = "print('up'); sys.exit(int(input())) if task == 0 else rl.init()"
    with launchers(2, "--min-size 1", source) as hosts:
        assert [hear(host) for host in hosts] == ["[0] up", "[1] up"]
        tell(hosts[0], "6")
        assert [outcome(host)[0] for host in hosts] == [6, 6]


@slow
def test_an_exception_in_a_step_fails_every_host():
    source = """
        def step(world, state, number):
            world.barrier()
            return [lambda: state, lambda: 1 / 0, signal.pause][task]()
        assert not life
        rl.run_elastic(step, {}, steps=9)
    """
    with launchers(3, "--min-size 1 --max-restarts 9", source) as hosts:
        for status, _, errors in map(outcome, hosts):
            assert status == 1 and "restarting" not in errors


@slow
def test_nobody_waits_for_a_dead_host():
    source = "world = rl.init(); world.barrier(); print('up'); print(outlast_a_loss(world).size)"
    with launchers(3, "--min-size 2", source) as hosts:
        assert [hear(host) for host in hosts] == ["[0] up", "[1] up", "[2] up"]
        hosts[0].kill()
        assert [*map(outcome, hosts[1:])] == [(0, ["[1] 2"], ""), (0, ["[2] 2"], "")]


@slow
def test_launchers_talk_under_mutual_tls(tmp_path):
    variables = certificates.variables(certificates.Authority(tmp_path).issue())
    variables["RINGLEADER_TLS_NAME"] = "127.0.0.1"
    assert statuses(2, "", "rl.init().close(); sys.exit(4 * task)", **variables) == [4, 4]


@slow
def test_a_launcher_with_another_token_is_not_heard():
    with run_of_ports(2) as port:
        flags = f"-n 1 --hosts 127.0.0.1:{port},127.0.0.2:{port} --host-index"
        with (
            launcher(f"{flags} 0", "input()", RINGLEADER_TOKEN="one") as first,
            launcher(f"{flags} 1", "sys.exit(4)", RINGLEADER_TOKEN="other") as second,
        ):
            assert outcome(second)[0] == 4
            tell(first)
            assert outcome(first) == (0, [], "")
