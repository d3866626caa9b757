import itertools
import json

import numpy as np

from tests.harness.groups import ranks_of
from tests.harness.processes import cli
from tests.harness.waiting import PATIENCE, eventually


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


def test_no_file_is_touched_when_there_is_no_cluster(tmp_path):
    (kept := tmp_path / "trace.json").write_text("an earlier trace")
    assert cli("trace", "99999999", "-o", kept).returncode == 1
    assert kept.read_text() == "an earlier trace"
