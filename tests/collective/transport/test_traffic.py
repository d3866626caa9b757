import gc

import numpy as np
import pytest

import ringleader as rl
import ringleader.array as xp
from ringleader.collective.transport import traffic
from tests.harness.certificates import Authority
from tests.harness.groups import ranks_of
from tests.harness.processes import servers
from tests.harness.waiting import eventually

ARRAY = np.ones(1 << 17)


def assert_sends(transport, size, work):
    """Every end is in this process. Headers add a little, and a sender may count after its peer."""
    before = traffic.sent_bytes()
    work()
    eventually(lambda: traffic.sent_bytes()[transport] - before[transport] >= size)
    sent = {name: total - before[name] for name, total in traffic.sent_bytes().items()}
    assert sent.pop(transport) < size * 1.02 + 1000 and not any(sent.values())


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc", "python"])
def test_collectives_and_messages_are_counted_on_their_transport(transport):
    def message(group):
        return group.recv(0) if group.rank else group.send(ARRAY, 1)

    name = transport.replace("python", "tcp")
    with ranks_of(2, transport) as ranks:
        for x in (ARRAY, ARRAY[:1000]):
            assert_sends(name, 2 * x.nbytes, lambda x=x: ranks.results(lambda g: g.all_reduce(x)))
        assert_sends(name, ARRAY.nbytes, lambda: ranks.results(message))


def test_the_count_outlasts_the_lanes():
    def work():
        with ranks_of(2) as ranks:
            ranks.results(lambda g: g.all_reduce(ARRAY))
        ranks.groups.clear()
        gc.collect()

    assert_sends("shm", 2 * ARRAY.nbytes, work)


def test_what_a_group_shares_on_its_board_is_counted_once():
    with ranks_of(4) as ranks:
        assert_sends("shm", ARRAY.nbytes, lambda: ranks.results(lambda g: g.broadcast(ARRAY)))
        assert_sends("shm", 4 * ARRAY.nbytes, lambda: ranks.results(lambda g: g.all_reduce(ARRAY)))


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_uploads_copies_and_downloads_are_counted(transport, monkeypatch, tmp_path):
    monkeypatch.setenv("RINGLEADER_TRANSPORT", transport)
    tls = Authority(tmp_path).issue() if transport == "tcp" else None
    with servers(2, tls=tls) as (spec, _), rl.connect(spec, tls=tls):

        def there_and_back():
            xp.asarray(ARRAY, device="/task:0").to_device("/task:1").numpy()

        assert_sends(transport, 3 * ARRAY.nbytes, there_and_back)
