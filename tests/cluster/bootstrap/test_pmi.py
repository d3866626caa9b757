import concurrent.futures
import socket

import pytest

from ringleader.cluster.bootstrap import launchers
from ringleader.errors import UnavailableError
from tests.harness.waiting import PATIENCE

# As Hydra of MPICH 5 answers.
WELCOME = "cmd=initack rc=0\ncmd=set size=3\ncmd=set rank=1\ncmd=set debug=0\n"


@pytest.fixture
def launcher(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        monkeypatch.setenv("PMI_ID", "1")
        monkeypatch.setenv("PMI_PORT", f"{socket.gethostname()}:{listener.getsockname()[1]}")
        monkeypatch.setenv("RINGLEADER_RENDEZVOUS", "127.0.0.1:2222")
        yield listener


def test_the_launcher_is_asked_for_the_size_once(launcher):
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        asking = thread.submit(launchers.describe)
        with launcher.accept()[0] as connection, connection.makefile("rw") as lines:
            for expected, answer in [("initack pmiid=1", WELCOME), ("finalize", "cmd=ack\n")]:
                assert lines.readline() == f"cmd={expected}\n"
                lines.write(answer), lines.flush()
    assert (asking.result().rank, asking.result().size) == (1, 3)
    assert launchers.describe() == asking.result()


def test_a_launcher_that_hangs_up_is_an_error(launcher):
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        asking = thread.submit(launchers.describe)
        launcher.accept()[0].close()
    with pytest.raises(UnavailableError, match="^PMI_PORT: cannot get .* set PMI_SIZE"):
        asking.result()
