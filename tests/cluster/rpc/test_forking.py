import os
import signal

import pytest

from ringleader.cluster.config.address import Address, listen
from tests.harness.processes import finish, hear, is_gone, python, rank_processes, started, tell
from tests.harness.waiting import PATIENCE, eventually

QUIET = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}


@pytest.mark.parametrize(
    "transport",
    [
        "shm",
        pytest.param("tcp", marks=pytest.mark.slow),
        pytest.param("grpc", marks=pytest.mark.slow),
    ],
)
def test_children_forked_during_all_reduces_harm_nobody(transport):
    source = """
        import subprocess
        world, x = rl.init(), np.ones(100_000)

        def child(number):
            calls = [lambda: world.all_reduce(x), world.regroup, lambda: world.recv(0), rl.init]
            try:
                calls[number]()
            except rl.errors.FailedPreconditionError as error:
                world.close()
                (sys.exit if number == turn == 0 else os._exit)("forked child" not in str(error))
            os._exit(2)

        for turn in range(50):
            assert world.all_reduce(x)[0] == 2
            pending = world.all_reduce(x, async_op=True)
            if world.rank == 0:
                for pid in [os.fork() or child(number) for number in range(4)]:
                    assert os.waitpid(pid, 0)[1] == 0
                subprocess.run("true", check=True)
            assert pending.result()[0] == 2
        print("unharmed")
    """
    with rank_processes(2, source, RINGLEADER_TRANSPORT=transport, **QUIET) as ranks:
        assert [finish(rank) for rank in ranks] == ["unharmed"] * 2


def test_a_child_cannot_use_its_parents_context_and_keeps_its_own_sockets():
    source = """
        import os, socket, sys, ringleader as rl, ringleader.array as xp
        with rl.LocalCluster(1) as cluster, rl.connect(cluster) as ctx:
            t = xp.ones(100_000, device="/task:0")
            t.numpy()
            listener = socket.create_server(("127.0.0.1", 0))
            near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
            socket.setdefaulttimeout(100)
            if not os.fork():
                for call in (t.numpy, lambda: t + 1, ctx.wait, lambda: ctx.is_alive(t)):
                    try:
                        call()
                    except rl.errors.FailedPreconditionError as error:
                        near.send(b"1" if "forked child" in str(error) else b"0")
                sys.exit()
            print(os.wait()[1], far.recv(9), os.get_blocking(near.fileno()), (t + 1).numpy()[0])
    """
    with started(python(source), **QUIET) as parent:
        assert finish(parent) == "0 b'1111' True 2.0"


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_child_does_not_keep_its_dead_parent_alive(transport, victim):
    source = f"""
        import signal
        world = rl.init()
        world.barrier()
        if world.rank == {victim}:
            if not os.fork():
                print(os.getpid())
            signal.pause()
        input()
        try:
            world.barrier()
        except rl.errors.PeerLostError as error:
            print(*error.tasks)
    """
    variables = {"RINGLEADER_TRANSPORT": transport, "RINGLEADER_LIVENESS_TIMEOUT": "1000", **QUIET}
    with rank_processes(2, source, **variables) as ranks:
        child = int(hear(ranks[victim]))
        try:
            ranks[victim].kill()
            ranks[victim].wait(PATIENCE)
            listen(*Address.parse(ranks.addresses[victim])).close()
            tell(ranks[1 - victim])
            assert finish(ranks[1 - victim]) == f"/job:worker/replica:0/task:{victim}"
        finally:
            os.kill(child, signal.SIGKILL)
            eventually(lambda: is_gone(child))
