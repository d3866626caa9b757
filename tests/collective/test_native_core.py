"""The native core's own guards, and its ring buffer."""

import os
import random

import numpy as np
import pytest

from ringleader.collective.native_core import native
from tests.harness.groups import ranks_of

SUM = native.find_kernel("float32", "sum")


@pytest.fixture
def memory():
    made = []
    yield lambda size: (made.append(native.shared_memory(size)), made[-1])[1]
    for fd in made:
        os.close(fd)


# In the larger ring, some copies stream past the caches, from and to any alignment.
@pytest.mark.parametrize("capacity", [100, 50_001])
def test_a_pipe_carries_bytes_in_order_round_its_ring(memory, capacity):
    fd, rng = memory(native.pipe_bytes(capacity)), random.Random(0)
    writer, reader = native.Pipe(fd, True, capacity), native.Pipe(fd, False, capacity)
    data, sent, received = rng.randbytes(200 * capacity), 0, bytearray()
    while len(received) < len(data):
        sent += writer.write(data[sent : sent + rng.randrange(capacity * 3 // 2)])
        assert sent - len(received) <= capacity
        space = memoryview(bytearray(rng.randrange(capacity * 3 // 2)))
        received += space[: reader.read_into(space)]
    assert received == data
    reader.arm()
    assert [writer.claim_wakeup(), writer.claim_wakeup()] == [True, False]


def test_a_peers_scribbles_cannot_lead_outside_the_memory(memory):
    fd = memory(native.pipe_bytes(100))
    pipe = native.Pipe(fd, True, 100)
    os.pwrite(fd, random.Random(0).randbytes(4096), 0)
    assert pipe.read_into(memoryview(bytearray(10_000))) <= 100
    assert pipe.write(bytes(10_000)) <= 100
    with pytest.raises(PermissionError):
        os.ftruncate(fd, 0)


def test_bad_arguments_are_refused(memory):
    x, fd = np.ones(8, "f4"), memory(native.arena_bytes(2, 64))
    arena = native.Arena(fd, 0, 2, 64, False)
    for call in [
        lambda: native.fold(SUM, x, [x, x[:4]], 1),
        lambda: native.fold(SUM, x[1:], [x[1:], x[:-1]], 1),
        lambda: native.fold(SUM, x, [x], 1),
        lambda: native.fold(-1, x, [x, x], 1),
        lambda: native.Arena(fd, 2, 2, 64, False),
        lambda: native.Arena(fd, 0, 3, 64, False),
        lambda: native.Pipe(fd, True, 100),
        lambda: arena.exchange(0, b"", 1, bytes(65)),
        lambda: arena.exchange(0, bytes(10_000), 1, b""),
        lambda: arena.all_reduce(0, b"", 1, SUM, x, x[:4]),
        lambda: arena.has_arrived(2),
    ]:
        with pytest.raises(ValueError):
            call()
    with pytest.raises(TimeoutError):
        arena.exchange(0, b"", 0.01, b"")
    assert [arena.has_arrived(rank) for rank in (0, 1)] == [True, False]


def test_the_shortcut_takes_only_what_has_been_checked():
    with ranks_of(2, "shm") as pair:
        x = np.ones((2, 4), "f4")
        pair.results(lambda g: g.all_reduce(x))
        again = [g._member.reduce_again for g in pair.groups]
        assert all(
            (r == 2).all() for r in pair.results(lambda g: again[g.rank](x, "sum", None, 30))
        )
        for unusual in [
            (x.reshape(4, 2), "sum", None, None),
            (x.view("i4"), "sum", None, None),
            (np.ones((4, 2), "f4").T, "sum", None, None),
            (np.ma.array(x), "sum", None, None),
            (x.tobytes(), "sum", None, None),
            (x, "max", None, None),
            (x, "sum", x.view("i4").copy(), None),
            (x, "sum", np.ones(8, "f4"), None),
            (x, "sum", [], None),
            (x, "sum", None, float("nan")),
            (x, "sum", None, 10**400),
        ]:
            assert again[0](*unusual) is None
