"""`regroup`, `should_regroup`, and `init` in a task that comes back."""

import concurrent.futures
import contextlib

import numpy as np
import pytest

import ringleader as rl
from ringleader.errors import (
    AbortedError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    MismatchError,
    PeerLostError,
)
from tests.harness.groups import TRANSPORTS, ranks_of
from tests.harness.processes import addresses, finish, frozen, hear, rank_processes, tell
from tests.harness.waiting import PATIENCE, eventually

# Says each group that it is in, and obeys one line of input at a time.
PUPPET = """
    import ctypes
    world = rl.init()
    def show():
        indices = world.all_gather(int(os.environ["RINGLEADER_TASK"]))
        print(world.epoch, *indices)
    show()
    for line in sys.stdin:
        try:
            exec(line)
        except rl.errors.RingleaderError as error:
            print(type(error).__name__, repr(str(error)))
"""
REGROUP = "world = world.regroup(); show()"
ADMIT = "any(iter(world.should_regroup, None)); " + REGROUP


def everyone(processes, line=None):
    """Give processes an order, and return what they all answer."""
    for process in processes if line else ():
        tell(process, line)
    (answer,) = {hear(process) for process in processes}
    return answer


def members(answer):
    return answer.partition(" ")[2]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_healthy_group_regroups_and_its_pending_calls_finish(transport):
    with ranks_of(3, transport) as ranks:
        old = list(ranks.groups)
        splits = ranks.results(lambda g: g.split(0).split(g.rank % 2))
        pending = ranks.results(lambda g: g.all_reduce(np.ones(300_000), async_op=True))
        assert ranks.results(rl.Group.should_regroup) == [False] * 3
        new = ranks.regroup()
        assert [(g.rank, g.epoch, g.transport) for g in new] == [
            (r, 1, ranks.transport) for r in range(3)
        ]
        assert [future.result(0)[0] for future in pending] == [3] * 3
        assert ranks.results(lambda g: g.all_reduce(g.rank)) == [3] * 3
        for closed in (*old, *splits):
            with pytest.raises(FailedPreconditionError, match="closed"):
                closed.barrier()
        with pytest.raises(FailedPreconditionError, match="the one that regroup returned"):
            old[0].regroup()


def test_regrouping_many_times_in_a_row_keeps_the_ranks_in_step():
    def churn(group):
        for _ in range(20):
            group = group.regroup()
        with group:
            return group.epoch, int(group.all_reduce(1))

    with ranks_of(3) as ranks:
        ((epoch, total),) = set(ranks.results(churn))
        assert epoch >= 20 and total == 3


def test_an_abort_wakes_the_waiters_and_a_new_group_works():
    with ranks_of(3) as ranks:
        waiting = ranks.start(lambda g: g.all_reduce(1), [0, 1])
        ranks.groups[0].abort("stuck")
        assert all(isinstance(future.exception(PATIENCE), AbortedError) for future in waiting)
        ranks.regroup()
        assert ranks.results(lambda g: g.all_reduce(1)) == [3] * 3


def test_one_ranks_regroup_releases_those_in_a_call_or_a_split():
    with ranks_of(3) as ranks:
        splits = ranks.results(lambda g: g.split(0))

        def recover(group):
            if group.rank:
                with pytest.raises(PeerLostError, match="rank 0 .* left the group .* to regroup"):
                    (group if group.rank == 1 else splits[2]).barrier()
            with group.regroup() as new:
                return new.size

        assert ranks.results(recover) == [3] * 3


def test_a_regroup_that_runs_out_of_time_says_why_and_may_be_repeated():
    with ranks_of(3) as ranks:
        ranks.regroup()
        for error in ranks.errors(lambda g: g.regroup(timeout=1), [0, 1]):
            assert isinstance(error, DeadlineExceededError)
            assert "task:2 did not call regroup" in str(error)
        ranks.groups[2].close()
        patient = ranks.start(lambda g: g.regroup(2), [1])

        def explained():
            (error,) = ranks.errors(lambda g: g.regroup(3, timeout=0.5), [0])
            return "min_size is 3, and only 2 can join" in str(error) and "refused" in str(error)

        eventually(explained)
        ranks.regroup([0], min_size=2)
        ranks.groups[1] = patient[0].result(PATIENCE)
        assert ranks.results(lambda g: g.all_reduce(1), [0, 1]) == [2, 2]


def test_a_task_in_init_is_announced_to_every_rank_at_once_and_let_in():
    with ranks_of(3) as ranks:
        ranks.groups[0].close()
        assert [g.rank for g in ranks.regroup([1, 2])] == [0, 1]
        returning = ranks.init_again(0)

        def join_requested():
            (answer,) = set(ranks.results(rl.Group.should_regroup, [1, 2]))
            return answer

        assert eventually(join_requested) is True and not returning.done()
        assert [g.rank for g in ranks.regroup([1, 2])] == [1, 2]
        ranks.groups[0] = returning.result(PATIENCE)
        assert len({(g.epoch, *g.tasks) for g in ranks.groups}) == 1
        assert ranks.results(rl.Group.should_regroup) == [False] * 3


@pytest.mark.slow
def test_a_minority_forms_no_group_until_a_majority_is_back():
    with ranks_of(3) as ranks:
        ranks.groups[1].close()
        ranks.groups[2].close()
        with pytest.raises(DeadlineExceededError, match="needs a majority.*task:1.*task:2"):
            ranks.groups[0].regroup(timeout=2)
        returning = ranks.init_again(2)
        assert ranks.regroup([0])[0].size == 2
        ranks.groups[2] = returning.result(PATIENCE)


def test_other_jobs_vote_so_that_one_of_two_workers_may_go_on():
    with (
        addresses(3) as where,
        contextlib.ExitStack() as running,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        spec = {"worker": where[:2], "ps": where[2:]}
        running.enter_context(rl.Server(rl.ServerDef(spec, "ps")))
        first, second = pool.map(lambda i: rl.init(rl.ServerDef(spec, "worker", i)), range(2))
        first.close()
        with second.regroup(timeout=PATIENCE) as alone:
            assert alone.tasks == ["/job:worker/replica:0/task:1"]


def test_mistakes_are_refused_and_harm_nothing():
    with ranks_of(2) as ranks:
        (split, _) = ranks.results(lambda g: g.split(0))
        with pytest.raises(FailedPreconditionError, match="a split cannot regroup"):
            split.regroup()
        for options in ({"min_size": 0}, {"min_size": 1.5}, {"min_size": 2**40}, {"timeout": -1}):
            with pytest.raises(InvalidArgumentError):
                ranks.groups[0].regroup(**options)
        for error in ranks.errors(lambda g: g.barrier() if g.rank else g.should_regroup()):
            assert isinstance(error, MismatchError) and "should_regroup()" in str(error)
        ranks.regroup()


def test_a_group_of_one_regroups():
    with rl.init() as world, world.regroup() as again:
        assert (again.size, again.epoch, again.should_regroup()) == (1, 1, False)


@pytest.mark.parametrize("transport", ["shm", pytest.param("grpc", marks=pytest.mark.slow)])
def test_survivors_outlive_their_leader_and_take_it_back(transport):
    with rank_processes(3, PUPPET, RINGLEADER_TRANSPORT=transport) as ranks:
        assert everyone(ranks) == "0 0 1 2"
        for _ in range(2):
            tell(ranks[0], "print(world.leader)")
            leader = int(hear(ranks[0])[-1])
            rest = [rank for rank in range(3) if rank != leader]
            ranks[leader].kill()
            survivors = [ranks[rank] for rank in rest]
            for survivor in survivors:
                tell(survivor, "world.barrier()")
                assert "PeerLostError" in (said := hear(survivor)) and f"task:{leader}" in said
            assert members(everyone(survivors, REGROUP)) == f"{rest[0]} {rest[1]}"
            ranks.restart(leader)
            assert members(whole := everyone(survivors, ADMIT)) == "0 1 2"
            assert hear(ranks[leader]) == whole
        assert [finish(rank) for rank in ranks] == [""] * 3


@pytest.mark.slow
def test_an_evicted_rank_that_wakes_is_fenced_off_until_it_is_let_in():
    with rank_processes(3, PUPPET, RINGLEADER_LIVENESS_TIMEOUT="2") as ranks:
        everyone(ranks)
        with frozen(ranks[0].pid):
            assert members(everyone(ranks[1:], REGROUP)) == "1 2"
        assert everyone(ranks[:1], "world.barrier()").startswith("PeerLostError")
        refusal = everyone(ranks[:1], "world.regroup(timeout=2)")
        assert refusal.startswith("DeadlineExceededError") and "did not call regroup" in refusal
        assert members(everyone(ranks[1:], "show()")) == "1 2"
        tell(ranks[0], REGROUP)
        assert everyone(ranks[1:], ADMIT) == hear(ranks[0])


@pytest.mark.slow
def test_a_regroup_waits_for_a_rank_that_holds_the_gil_and_outlasts_a_death():
    with rank_processes(5, PUPPET, RINGLEADER_LIVENESS_TIMEOUT="2") as ranks:
        everyone(ranks)
        ranks.pop(4).kill()
        tell(ranks[0], "print(); ctypes.PyDLL(None).sleep(5); " + REGROUP)
        hear(ranks[0])
        for rank in ranks[1:]:
            tell(rank, "print(); " + REGROUP)
            hear(rank)
        ranks.pop(3).kill()
        assert members(everyone(ranks)) == "0 1 2"


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_a_failure_just_after_one_rank_has_its_group_does_not_deny_the_others_theirs(transport):
    def churn(group):
        for _ in range(15):
            group = group.regroup()
            if group.rank == 0:
                group.abort("at once")
            with pytest.raises(AbortedError, match="at once"):
                group.barrier()
        group.close()

    with ranks_of(4, transport) as ranks:
        ranks.results(churn)


@pytest.mark.parametrize("end", [lambda g: g.abort("enough"), rl.Group.close])
def test_another_thread_can_end_a_regroup(end):
    with ranks_of(2) as ranks:
        group = ranks.groups[0]
        regrouping = group.regroup(async_op=True)
        eventually(lambda: group._lifetime.participant._slot.requesting)
        with pytest.raises(FailedPreconditionError, match="already regrouping"):
            group.regroup()
        end(group)
        assert isinstance(regrouping.exception(PATIENCE), AbortedError)


def test_a_majority_that_has_waited_evicts_a_rank_which_is_then_fenced_off_until_it_is_let_in():
    with ranks_of(3) as ranks:
        for error in ranks.errors(lambda g: g.barrier(timeout=0.1), [1, 2]):
            assert isinstance(error, DeadlineExceededError)
        assert [g.rank for g in ranks.regroup([1, 2], evict=True)] == [0, 1]
        with pytest.raises(DeadlineExceededError):
            ranks.groups[0].barrier()
        (returning,) = ranks.start(lambda g: g.regroup(evict=True), [0])
        eventually(lambda: all(ranks.results(rl.Group.should_regroup, [1, 2])))
        assert [g.rank for g in ranks.regroup([1, 2], evict=True)] == [1, 2]
        ranks.groups[0] = returning.result(PATIENCE)
        assert ranks.results(lambda g: g.all_reduce(1)) == [3] * 3


def test_one_impatient_rank_of_three_evicts_nobody():
    with ranks_of(3) as ranks:
        with pytest.raises(DeadlineExceededError):
            ranks.groups[0].barrier(timeout=0.1)
        with pytest.raises(DeadlineExceededError, match="task:1, .*task:2 did not call regroup"):
            ranks.groups[0].regroup(evict=True, timeout=1.5)
        assert [g.size for g in ranks.regroup(evict=True)] == [3] * 3
