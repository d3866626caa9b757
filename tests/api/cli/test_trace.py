import itertools
import json

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.collective.health.recorder import CAPACITY
from tests.harness.groups import ranks_of
from tests.harness.processes import cli, hear, python, rank_processes, servers, started
from tests.harness.waiting import PATIENCE, eventually

pytestmark = pytest.mark.slow


def test_one_timeline_has_every_rank_and_lines_their_calls_up(tmp_path):
    def work(group):
        receipts = [group.recv((group.rank - 1) % 3, tag, async_op=True) for tag in range(2)]
        for tag in range(2):
            group.all_reduce(np.ones(1000))
            group.send(1, (group.rank + 1) % 3, tag)
        return [receipt.result() for receipt in receipts]

    with ranks_of(3) as ranks:
        ranks.results(work)
        ranks.groups[2].close()
        ranks.regroup([0, 1])
        (waiting,) = ranks.start(lambda g: g.barrier(), [0])
        eventually(lambda: ranks.groups[0]._communicator.mesh.status().pending)
        result = cli("trace", ranks.addresses[1], "-o", tmp_path / "trace.json")
        ranks.groups[1].barrier()
        waiting.result(PATIENCE)

    assert result.returncode == 0 and "no record from /job:worker/replica:0/task:2" in result.stderr
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert names == [f"/job:worker/replica:0/task:{index}" for index in range(2)]
    slices = [event for event in events if event["ph"] == "X"]
    assert {event["name"] for event in slices} == {
        *("init", "all_reduce", "send", "recv", "regroup", "barrier (pending)")
    }
    for number in (1, 2):
        same = [e for e in slices if e["name"] == "all_reduce" and e["args"]["number"] == number]
        assert len(same) == 2 and max(e["ts"] for e in same) < min(e["ts"] + e["dur"] for e in same)
    for one, other in itertools.pairwise(slices):
        assert one["tid"] != other["tid"] or one["ts"] + one["dur"] <= other["ts"] + 0.002


def traced(address, folder):
    """Return each task's slices."""
    assert cli("trace", address, "-o", folder / "trace.json").returncode == 0
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return {
        task["args"]["name"]: [e for e in events if e["ph"] == "X" and e["pid"] == task["pid"]]
        for task in events
        if task["name"] == "process_name"
    }


def test_a_clients_latest_ops_have_their_lines_and_bytes(tmp_path, gate):
    source = """xp.asarray([0.0] * 10_000, device="/task:0").numpy()
parts = [xp.ones(1000, device=task) for task in ctx.tasks]
total, _ = ctx.all_reduce(parts)
xp.linalg.inv(xp.reshape(total, (10, 10, 10))) + 1
"""
    with servers(2) as (spec, _), rl.connect(spec) as ctx:
        for _ in range(CAPACITY):
            xp.ones(1, device="/task:1")
        ctx.wait()
        with pytest.raises(rl.errors.InvalidArgumentError):
            exec(compile(source, "train.py", "exec"), {"xp": xp, "ctx": ctx})
            ctx.wait()
        ctx.executor.clear_error()
        gate.block("/task:0")
        first, second = traced(spec.address(ctx.tasks[0]), tmp_path).values()
        gate.open()

    ops = {e["name"]: e for e in first if "op" in e["args"]}
    assert [*ops][-2:] == ["linalg.inv (failed)", "gate (pending)"]
    assert [(e["args"]["line"], e["args"]["bytes"]) for e in ops.values()][:-1] == [
        ("train.py:1", 80_000),
        *[(f"train.py:{line}", 8000) for line in (2, 3, 4)],
        ("train.py:4", 0),
    ]
    assert "Singular" in ops["linalg.inv (failed)"]["args"]["error"]
    op, (call,) = ops["all_reduce"], [e for e in first if e["args"].get("number") == 1]
    assert op["tid"] != call["tid"] and op["ts"] < call["ts"] < op["ts"] + op["dur"]
    assert sum("op" in e["args"] for e in second) == CAPACITY


def test_a_task_that_joined_is_shown(tmp_path):
    source = """
        import ringleader as rl
        world = rl.init()
        print("up")
        while world.size < 2:
            world = world.regroup() if world.should_regroup() else world
        print(world.all_reduce(1))
        input()
    """
    with rank_processes(1, source) as ranks:
        assert hear(ranks[0]) == "up"
        with started(python(source), RINGLEADER_JOIN=ranks.addresses[0]) as joiner:
            assert [hear(joiner), hear(joiner), hear(ranks[0])] == ["up", "2", "2"]
            tasks = traced(ranks.addresses[0], tmp_path)
    assert ["all_reduce" in {e["name"] for e in own} for own in tasks.values()] == [True, True]


def test_no_file_is_touched_when_there_is_no_cluster(tmp_path):
    (kept := tmp_path / "trace.json").write_text("an earlier trace")
    assert cli("trace", "99999999", "-o", kept).returncode == 1
    assert kept.read_text() == "an earlier trace"
