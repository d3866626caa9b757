import json
import signal

import pytest

import ringleader as rl
import ringleader.array as xp
from tests.harness.processes import (
    RINGLEADER,
    cli,
    frozen,
    hear,
    python,
    rank_processes,
    started,
)
from tests.harness.waiting import PATIENCE, eventually

STUCK = """
    import signal, numpy as np, ringleader as rl
    world = rl.init()
    for _ in range(3):
        print(world.all_reduce(np.ones(2))[0])
    [world.barrier, world.barrier, lambda: world.recv(0, tag=4), signal.pause][world.rank]()
"""


@pytest.mark.slow
def test_it_says_who_waits_for_whom_given_the_launchers_pid():
    with started([*RINGLEADER, "run", "-n", 4, *python(STUCK)]) as launcher:
        assert all(hear(launcher).endswith("4.0") for _ in range(12))

        def both_calls():
            report = json.loads(cli("status", launcher.pid, "--json").stdout)
            return sum(len(call["waiting"]) for call in report["pending"]) == 3 and report

        report = eventually(both_calls)
        (group,) = report["groups"]
        assert (group["epoch"], group["transports"], len(group["members"])) == (0, ["shm"], 4)
        barrier, message = report["pending"]
        assert (barrier["call"], barrier["number"]) == ("barrier()", 4)
        assert [[each["rank"] for each in barrier[side]] for side in ("waiting", "missing")] == [
            [0, 1],
            [2, 3],
        ]
        assert (message["call"], message["missing"][0]["rank"]) == ("recv(src=0, tag=4)", 0)
        text = cli("status", launcher.pid).stdout
        assert "Ranks 0, 1 have been in call 4 (barrier()) of epoch 0" in text
        assert "task:2), which is in recv(src=0, tag=4), at <string>:6" in text
        assert "task:3), which is in no call, at <string>:6; call 3 (all_reduce(" in text
        launcher.terminate()
        launcher.wait(PATIENCE)


@pytest.mark.slow
def test_it_tells_busy_from_frozen_and_keeps_a_users_text_as_text():
    source = """
        import ctypes
        world = rl.init()
        if world.rank == 0:
            world.abort("[red]\\x1b[2J")
        print("ready")
        (ctypes.PyDLL if world.rank == 1 else ctypes.CDLL)(None).pause()
    """
    with rank_processes(3, source) as ranks:
        assert [hear(rank) for rank in ranks] == ["ready"] * 3
        with frozen(ranks[2].pid):
            report = json.loads(cli("status", ranks.addresses[0], "--json", "--timeout", 1).stdout)
            text = cli("status", ranks.addresses[0], "--timeout", 1).stdout
        assert [task["alive"] for task in report["tasks"]] == [True, True, False]
        assert "too busy" in report["tasks"][1]["problem"]
        assert "aborted the group: [red]\\x1b[2J" in text and "\x1b" not in text


@pytest.mark.slow
def test_watching_follows_memory_and_outlives_the_worker_that_it_was_given():
    with rl.LocalCluster(3) as cluster, rl.connect(cluster, mode="sync") as ctx:
        command = [*RINGLEADER, "status", cluster.spec.address(ctx.tasks[0]), "--json", "--watch"]
        with started(command, RINGLEADER_TOKEN=cluster.token) as watcher:

            def task(index):
                return json.loads(hear(watcher))["tasks"][index]

            assert task(1)["memory"]["resident"] > 0
            held = xp.zeros(1000, dtype=xp.uint8, device=ctx.tasks[1])
            eventually(lambda: task(1)["memory"]["current"] == held.shape[0])
            assert "3 of 3 tasks up" in cli("status", cluster.pids[1]).stdout
            cluster.kill(0)
            eventually(lambda: not task(0)["alive"])
            watcher.send_signal(signal.SIGINT)
            assert (watcher.wait(PATIENCE), watcher.stderr.read()) == (0, "")


def test_it_lists_the_largest_tensors_and_the_published_ones_as_text():
    name, file = "[red]\x1b[2J\n:smile:", "\x1b[bold].py"
    source = """
small = [xp.zeros(n, dtype=xp.uint8, device="/task:0") for n in range(20)]
ctx.publish(name, xp.ones((1000, 3), device=rl.ShardedDevice(ctx.tasks)))
ctx.publish("v", rl.Variable(xp.ones(100_000, device="/task:1")))
held = [ctx.lookup("v"), ctx.lookup(name)]
"""
    with rl.LocalCluster(2) as cluster:
        with rl.connect(cluster, mode="sync") as ctx:
            exec(compile(source, file, "exec"), names := globals() | {"ctx": ctx, "name": name})
            counts = [ctx.memory_usage(task).tensors for task in ctx.tasks]
            report = json.loads(cli("status", cluster.pids[0], "--json").stdout)
        text = cli("status", cluster.pids[0]).stdout

    assert counts == [len(names["small"]) + 1, 2]
    assert [task["memory"]["current"] for task in report["tasks"]] == [12_190, 812_000]
    largest = report["largest_tensors"]
    assert [each["bytes"] for each in largest] == [800_000, 12_000, 12_000, *range(19, 12, -1)]
    assert [each["line"] for each in largest[:4]] == [f"{file}:{n}" for n in (4, 3, 3, 2)]
    assert [each["names"] for each in largest[:4]] == [["v"], [name], [name], []]
    assert (largest[0]["variable"], largest[0]["shape"]) == (True, [100_000])
    assert [(each["name"], each["bytes"], each["state"]) for each in report["published"]] == [
        (name, 24_000, "whole"),
        ("v", 800_000, "whole"),
    ]
    assert "\n[red]\\x1b[2J\\n:smile:  24,000 B" in text and "\x1b" not in text
    assert "\\x1b[bold].py:4  variable, published as v" in text and "0.8 MiB in 2 tensors" in text


@pytest.mark.parametrize("pid", ["99999999", "self"])
def test_a_pid_that_is_no_job_is_one_line(pid):
    with started(["sleep", 1000]) as stranger:
        result = cli("status", stranger.pid if pid == "self" else pid)
    reason = "neither a `ringleader run` nor" if pid == "self" else "there is no process"
    assert result.returncode == 1 and reason in result.stderr and result.stderr.count("\n") == 1
