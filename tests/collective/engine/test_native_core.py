"""The native core's own guards, against a peer or a caller that breaks the rules."""

import os
import random
import socket
import types

import numpy as np
import pytest

from ringleader.collective.engine import header
from ringleader.collective.engine.header import Header, Layout
from ringleader.collective.engine.lanes import Outcome, RequestKind
from ringleader.collective.engine.native_core import native
from ringleader.collective.engine.plan import Part, message_plan
from ringleader.collective.engine.python.messages import Messages
from ringleader.collective.operations.kinds import ALL_REDUCE
from ringleader.collective.transport.tcp import TcpLink
from tests.harness.groups import ranks_of
from tests.harness.waiting import PATIENCE

CAPACITY = 64 << 10
VECTOR = Layout(1, 1, (), b"uint8").encode()
OWNER = types.SimpleNamespace(connect=lambda rank: None)


def receive(lane, out):
    return lane.start(
        RequestKind.RECEIVING, Part(message_plan(out.dtype), None, out), 1, 0, 5, False, False
    )


def message(kind, rows, body=b"", tag=0):
    return Header(kind, 0, 0, tag, rows, 0, len(VECTOR), len(body)).encode() + VECTOR + body


@pytest.mark.parametrize("make", [native.Messages, Messages])
@pytest.mark.parametrize(
    "sent",
    [
        bytes(100),
        message(header.MESSAGE, 4, b"12345"),
        message(header.ANNOUNCEMENT, 4) + Header(header.FRAGMENT, body_bytes=5).encode() + b"12345",
        Header(header.FRAGMENT, body_bytes=1).encode() + b"1",
        Header(header.ACCEPTANCE).encode(),
        Header(header.CREDIT, rows=1).encode(),
        message(header.MESSAGE, 9 << 20, bytes(9 << 20), tag=1) * 2,
    ],
    ids=["zeros", "long body", "long fragment", "fragment", "acceptance", "credit", "past credit"],
)
def test_frames_that_make_no_sense_break_the_lane_and_write_nothing(make, sent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        theirs, (ours, _) = socket.create_connection(server.getsockname()), server.accept()
    lane, room = make(OWNER, 0, 2, PATIENCE), np.zeros(5, np.uint8)
    with ours, theirs:
        lane.attach(1, TcpLink(ours))
        request, rest = receive(lane, room[:4]), memoryview(sent)
        theirs.setblocking(False)
        while rest and not request.wait(0):
            try:
                rest = rest[theirs.send(rest) :]
            except BlockingIOError:
                request.wait(0.01)
        assert request.wait(PATIENCE) in (Outcome.DAMAGED, Outcome.RAISED)
        lane.close()
    assert not room.any()


@pytest.mark.parametrize("seed", range(5))
def test_a_peers_random_writes_cannot_lead_outside_a_ring(seed):
    memory, (ours, theirs) = native.ring_memory(CAPACITY), socket.socketpair()
    lane = native.Messages(OWNER, 0, 2, PATIENCE)
    with ours, theirs, open(memory, "r+b", buffering=0) as file:
        lane.attach(1, types.SimpleNamespace(native=(ours.fileno(), native.Ring(memory, True))))
        file.write(random.Random(seed).randbytes(3 * CAPACITY))
        big = np.zeros(10 * CAPACITY, np.uint8)
        lane.start(RequestKind.SENDING, Part(message_plan(big.dtype), big), 1, 0, 5, False, False)
        assert receive(lane, big).wait(PATIENCE) == Outcome.DAMAGED
        with pytest.raises(PermissionError):
            os.ftruncate(memory, 0)
        lane.close()


def test_parts_that_do_not_add_up_are_refused():
    with ranks_of(1) as alone:
        member, x = alone.groups[0]._communicator, np.ones(8, "f4")
        plan = member.planner.plan(ALL_REDUCE, x.dtype, "sum", 0)
        for part in [
            Part(plan),
            Part(plan, x[::2]),
            Part(plan, x.view("i4")),
            Part(plan, x, x.reshape(2, 4)),
            Part(plan, x, np.broadcast_to(x, 8)),
            Part(plan, x, x, b"123"),
            Part(plan, x, x, packed=(x, x)),
            Part(plan, x, x, unpacked=(x[:4],)),
        ]:
            with pytest.raises(ValueError):
                member.lane.start([part], None, False, False)
        assert member.mesh.calls == 0
    with pytest.raises(ValueError):
        native.ring_memory(CAPACITY + 1)
