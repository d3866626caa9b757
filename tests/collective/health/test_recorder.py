import logging

import numpy as np
import pytest

from ringleader.cluster.rpc import loop
from ringleader.collective.health.recorder import CAPACITY
from ringleader.proto.recorder_pb2 import InspectRequest
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE, eventually


def history(group):
    plane = group._communicator.mesh.plane
    return loop.run(plane._inspect(InspectRequest(history=True), None, None)).history


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_it_keeps_the_latest_calls_in_order_and_no_more(transport):
    def work(group):
        x = np.ones(1)
        for number in range(1, CAPACITY + 501):
            group.all_reduce(x) if number % 100 else group.barrier()

    with ranks_of(2, transport) as ranks:
        ranks.results(work)
        calls = history(ranks.groups[0])
        assert [call.number for call in calls] == list(range(501, CAPACITY + 501))
        assert {c.signature for c in calls if c.number % 100} == {"all_reduce(float64[1], op=sum)"}
        assert all(call.began <= call.ended for call in calls)


def test_a_failed_call_is_kept_with_its_error_after_a_regroup():
    with ranks_of(2) as ranks:
        ranks.results(lambda g: [g.all_reduce(np.ones(n)) for n in (2, *[1] * CAPACITY, 1)])
        ranks.errors(lambda g: g.all_reduce(np.ones(1 + g.rank)))
        calls = history(ranks.regroup()[0])
        assert [(call.label, call.number, call.error[:13]) for call in calls[-4:]] == [
            ("epoch 0", CAPACITY + 2, ""),
            ("epoch 0", CAPACITY + 3, "MismatchError"),
            ("membership", 0, ""),
            ("epoch 1", 0, ""),
        ]


@pytest.mark.slow
def test_a_long_wait_is_logged_for_those_who_ask(caplog, monkeypatch):
    monkeypatch.setenv("RINGLEADER_LIVENESS_TIMEOUT", "2")
    caplog.set_level(logging.INFO, "ringleader")
    with ranks_of(2) as ranks:
        (waiting,) = ranks.start(lambda g: g.barrier(), [0])
        eventually(lambda: "in barrier() for rank 1 (/job:worker/replica:0/task:1)" in caplog.text)
        ranks.groups[1].barrier()
        waiting.result(PATIENCE)
