"""Ranks that die, freeze or leave, as real processes."""

import asyncio
import signal
import threading

import pytest

from ringleader.collective.transport import negotiation
from ringleader.errors import PeerLostError
from tests.harness.groups import ranks_of
from tests.harness.processes import finish, frozen, hear, rank_processes, tell
from tests.harness.waiting import PATIENCE

TRANSPORTS = ["shm", "tcp", "grpc"]
REPORT_LOSS = """
    world = rl.init()
    x = np.ones({length}, "f4")
    world.barrier()
    print("ready")
    try:
        while True:
            if world.rank == {victim} and {idle}:
                sys.stdin.readline()
            world.all_reduce(x)
    except rl.errors.PeerLostError as error:
        print(*error.tasks)
"""


def wait_until_ready(processes):
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * len(processes)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(
    ("victim", "idle", "length"),
    [pytest.param(2, True, 1, marks=pytest.mark.slow), (0, False, 2_000_000)],
)
def test_every_survivor_names_a_killed_rank(transport, victim, idle, length):
    source = REPORT_LOSS.format(victim=victim, idle=idle, length=length)
    with rank_processes(3, source, RINGLEADER_TRANSPORT=transport) as ranks:
        wait_until_ready(ranks)
        ranks.pop(victim).kill()
        assert [finish(rank) for rank in ranks] == [f"/job:worker/replica:0/task:{victim}"] * 2


@pytest.mark.parametrize("transport", ["shm", pytest.param("tcp", marks=pytest.mark.slow)])
def test_every_survivor_names_a_frozen_rank(transport):
    source = REPORT_LOSS.format(victim=1, idle=False, length=1)
    variables = {"RINGLEADER_TRANSPORT": transport, "RINGLEADER_LIVENESS_TIMEOUT": "2"}
    with rank_processes(3, source, **variables) as ranks:
        wait_until_ready(ranks)
        with frozen(ranks.pop(1).pid):
            assert [finish(rank) for rank in ranks] == ["/job:worker/replica:0/task:1"] * 2


@pytest.mark.slow
def test_a_rank_that_holds_the_gil_is_slow_and_not_dead():
    source = """
        import ctypes
        world = rl.init()
        if world.rank == 0:
            ctypes.PyDLL(None).sleep(4)
        print(world.all_reduce(1))
    """
    with rank_processes(2, source, RINGLEADER_LIVENESS_TIMEOUT="2") as ranks:
        assert [finish(rank) for rank in ranks] == ["2", "2"]


@pytest.mark.slow
@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("leave", ["sys.exit()", "os._exit(0)"])
def test_a_rank_that_has_made_its_calls_may_exit(transport, leave):
    source = f"print(rl.init().all_reduce(np.ones(1_000_000)).sum(), flush=True); {leave}"
    with rank_processes(3, source, RINGLEADER_TRANSPORT=transport) as ranks:
        assert [finish(rank) for rank in ranks] == ["3000000.0"] * 3


@pytest.mark.parametrize("transport", ["shm", "python"])
def test_a_call_past_the_last_breaks_the_group_for_a_rank_that_makes_none(transport):
    with ranks_of(3, transport) as ranks:
        ranks.results(lambda g: g.sendrecv(0, 3 - g.rank, 3 - g.rank), [1, 2])
        (waiting,) = ranks.start(lambda g: g.recv(1), [2])
        ranks.groups[0].close()
        for error in [*ranks.errors(lambda g: g.barrier(), [1]), waiting.exception(PATIENCE)]:
            assert isinstance(error, PeerLostError) and "rank 0" in str(error)


@pytest.mark.slow
def test_a_rank_that_holds_the_gil_loses_nothing_that_a_leaver_sent():
    source = """
        import ctypes
        world = rl.init()
        world.sendrecv(0, 1 - world.rank, 1 - world.rank)
        if world.rank == 0:
            sys.stdin.readline()
            for number in range(5):
                world.send(number, 1)
        else:
            print("holding")
            ctypes.PyDLL(None).sleep(4)
            print(*(world.recv(0) for _ in range(5)))
    """
    with rank_processes(2, source, RINGLEADER_TRANSPORT="grpc") as ranks:
        assert hear(ranks[1]) == "holding"
        tell(ranks[0])
        assert (finish(ranks[1]), finish(ranks[0])) == ("0 1 2 3 4", "")


@pytest.mark.slow
def test_an_exception_does_not_wait_for_a_rank_that_holds_the_gil():
    source = """
        import ctypes
        if rl.init().rank == 0:
            print("holding")
            ctypes.PyDLL(None).pause()
        sys.stdin.readline()
        raise ZeroDivisionError
    """
    with rank_processes(2, source) as ranks:
        assert hear(ranks[0]) == "holding"
        assert ranks[1].communicate("\n", PATIENCE)[1].endswith("ZeroDivisionError\n")


@pytest.mark.slow
def test_a_frozen_rank_does_not_keep_another_from_exiting():
    source = 'world = rl.init(); print("ready"); sys.stdin.readline()'
    with rank_processes(2, source, RINGLEADER_LIVENESS_TIMEOUT="2") as ranks:
        wait_until_ready(ranks)
        # Rank 0 dialled, so no pings of rank 1's own will end their stream.
        with frozen(ranks[0].pid):
            assert finish(ranks[1], "\n") == ""


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_ctrl_c_ends_a_wait_and_the_peers_are_told(transport):
    source = """
        import signal
        world = rl.init()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            if world.rank == 0:
                signal.setitimer(signal.ITIMER_REAL, 0.5)
            if world.rank == 2:
                sys.stdin.readline()
            else:
                world.barrier()
        except (KeyboardInterrupt, rl.errors.AbortedError) as error:
            print(repr(error))
    """
    with rank_processes(3, source, RINGLEADER_TRANSPORT=transport) as ranks:
        assert finish(ranks[0]) == "KeyboardInterrupt()"
        assert "task:0) was interrupted by KeyboardInterrupt" in finish(ranks[1])
        ranks[2].send_signal(signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("call", ["world.barrier()", "world.recv(1)"])
def test_a_signal_handler_may_close_the_group_during_a_call(transport, call):
    source = f"""
        import signal
        world = rl.init()
        signal.signal(signal.SIGALRM, lambda *_: (world.close(), print("closed"), sys.exit()))
        if world.rank == 0:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            {call}
        sys.stdin.readline()
    """
    with rank_processes(2, source, RINGLEADER_TRANSPORT=transport) as ranks:
        assert [finish(rank) for rank in ranks] == ["closed", ""]


def test_an_exception_does_not_wait_for_pending_calls():
    source = """
        world = rl.init()
        if world.rank == 0:
            world.barrier(async_op=True)
            raise ZeroDivisionError
        sys.stdin.readline()
    """
    with rank_processes(2, source) as ranks:
        assert ranks[0].communicate(timeout=PATIENCE)[1].endswith("ZeroDivisionError\n")


def test_without_the_native_core_tcp_serves_and_says_so():
    source = """
        from ringleader.collective.engine import native_core
        native_core.AVAILABLE, native_core.native = False, None
        world = rl.init()
        print(world.transport, world.all_reduce(np.ones(500_000, "f2")).sum(dtype="f8"))
    """
    with rank_processes(2, source) as ranks:
        for rank in ranks:
            out, err = rank.communicate()
            assert out == "tcp 1000000.0\n" and "no native core" in err


@pytest.mark.parametrize("call", ["world.barrier()", "world.sendrecv(x, other, other)"])
def test_ctrl_c_in_a_call_that_then_ends_still_breaks_the_group(call):
    """The signal comes while the rank is in the native core, and its peer then arrives at once."""
    source = f"""
        import signal, threading
        world = rl.init()
        x, other = np.ones(1), 1 - world.rank
        {call}
        if world.rank == 0:
            def interrupt():
                while not world._communicator.mesh.status().pending:
                    pass
                signal.pthread_kill(threading.get_ident(), signal.SIGINT)
                print("interrupted")
            threading.Thread(target=interrupt).start()
        else:
            sys.stdin.readline()
        try:
            {call}
            world.barrier()
        except (KeyboardInterrupt, rl.errors.AbortedError) as error:
            print(type(error).__name__)
    """
    with rank_processes(2, source) as ranks:
        assert hear(ranks[0])
        assert finish(ranks[1], "\n") == "AbortedError"


@pytest.mark.slow
def test_a_rank_that_finished_before_it_was_first_dialled_breaks_nothing():
    """Among nine ranks, 0 and 3 are not neighbours."""
    source = """
        world = rl.init()
        if world.rank == 0:
            sys.stdin.readline()
            print(world.probe(3, timeout=1), world.sendrecv(0, 1, 1))
            try:
                world.recv(3)
            except rl.errors.PeerLostError as error:
                print(*error.tasks)
        elif world.rank == 1:
            world.sendrecv(7, 0, 0)
    """
    with rank_processes(9, source) as ranks:
        finish(ranks[3])
        assert finish(ranks[0], "\n") == "None 7\n/job:worker/replica:0/task:3"


@pytest.mark.slow
def test_a_rank_that_leaves_while_it_is_being_dialled_says_so(monkeypatch):
    connect, connected = negotiation._connect, threading.Event()

    async def starved(*arguments):
        link = await connect(*arguments)
        connected.set()
        await asyncio.sleep(1)
        return link

    with ranks_of(9) as ranks:
        monkeypatch.setattr(negotiation, "_connect", starved)
        message = ranks.groups[0].recv(3, async_op=True)
        assert connected.wait(PATIENCE)
        ranks.groups[3].close()
        with pytest.raises(PeerLostError, match=r"rank 3 .* left"):
            message.result(PATIENCE)
