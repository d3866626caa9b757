import asyncio

import pytest

from ringleader.cluster.config.settings import Settings
from ringleader.cluster.rpc import channels, loop
from ringleader.cluster.rpc.cluster_client import ClusterClient
from ringleader.cluster.rpc.handshake import Identity
from ringleader.core.deadline import Deadline
from ringleader.errors import DeadlineExceededError
from ringleader.proto.cluster_pb2 import TaskDescription


def test_a_question_that_the_deadline_cuts_off_does_not_erase_the_last_answer():
    answers = [TaskDescription(no_leader_reason="the Lease is taken")]

    class AnswersOnce(ClusterClient):
        async def ask(self, peer, timeout):
            return answers.pop() if answers else await asyncio.Event().wait()

    peers = [channels.Peer("127.0.0.1:1", Identity())]
    with pytest.raises(DeadlineExceededError, match="the Lease is taken$"):
        loop.run(AnswersOnce(Identity(), Settings()).find_leader(peers, Deadline(0.2)))
